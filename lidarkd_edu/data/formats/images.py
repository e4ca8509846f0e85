"""Photographs as cameras save them: grey or in colour, of 8 to 16 bits, and turned by a tag."""

from pathlib import Path

import numpy as np
import png
from PIL import Image, ImageOps

SENSOR_BITS = (8, 10, 12, 14, 16)
"""A camera may use only the low bits of a 16-bit file, which does not say how many."""


def decode_image(path: Path) -> np.ndarray:
    """Return uint8 RGB values (H, W, 3), turned as the file's EXIF orientation says."""
    with Image.open(path) as stored:
        stored.load()
        # Pillow's own conversion cuts deep grey off at 255, which makes it white.
        is_deep_grey = stored.mode.startswith(("I", "F"))
        deep = np.array(stored) if is_deep_grey else _dark_deep_colour(stored, path)
        image: Image.Image = stored
        if deep is not None:
            image = Image.fromarray(to_8_bits(deep))
            image.getexif().update(stored.getexif())
        ImageOps.exif_transpose(image, in_place=True)
        return np.array(image if image.mode == "RGB" else image.convert("RGB"))


def _dark_deep_colour(image: Image.Image, path: Path) -> np.ndarray | None:
    """The values (H, W, 3) of a 16-bit PNG whose top bits are unused. Others give None.

    Pillow keeps only the high byte, which leaves such an image black. PyPNG keeps both, slowly.
    """
    if image.format != "PNG" or np.atleast_3d(np.asarray(image))[..., :3].max() >= 64:
        return None
    with path.open("rb") as file:
        width, height, rows, info = png.Reader(file=file).read()
        if info["bitdepth"] != 16:
            return None
        values = np.array(list(rows), dtype=np.uint16).reshape(height, width, -1)
    return values[..., [0, 0, 0] if info["greyscale"] else [0, 1, 2]]


def to_8_bits(values: np.ndarray) -> np.ndarray:
    """Scale by the fewest bits that hold the brightest value."""
    if values.dtype.kind == "f" and values.max() <= 1:
        values = (255 * values).round()
    values = values.clip(0, 0xFFFF).astype(np.uint16)
    bits = next(bits for bits in SENSOR_BITS if int(values.max()) < 2**bits)
    # An 8-bit image that was widened, as 257 v, fills all 16 bits however dark it is.
    widened = not (values % 257).any() or not (values % 256).any()
    return (values >> (8 if widened else bits - 8)).astype(np.uint8)
