"""The error that a user can mend."""


class LidarKDError(Exception):
    """Bad input or settings. The message names the file, the cause and the cure."""
