"""The errors that a user can fix."""


class LidarKDError(Exception):
    """Bad input or settings. The message names the file, the cause and the fix."""

    def _render_traceback_(self) -> list[str]:
        """Jupyter shows this in place of a traceback."""
        return [f"Error: {self}"]


def is_out_of_memory(error: Exception) -> bool:
    """Torch's CPU allocator and spconv say so only in words."""
    words = ("out of memory", "can't allocate memory", "not enough memory")
    return "MemoryError" in type(error).__name__ or any(word in str(error) for word in words)
