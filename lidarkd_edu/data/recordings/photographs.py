"""The pixels of an Image or CompressedImage message."""

import re
from typing import Any

import cv2
import numpy as np

from lidarkd_edu.data.formats.images import to_8_bits
from lidarkd_edu.support.errors import LidarKDError

LAYOUTS = {
    "mono|8uc1": (1, cv2.COLOR_GRAY2RGB),
    "rgb": (3, None),
    "bgr|8uc3": (3, cv2.COLOR_BGR2RGB),
    "rgba": (4, cv2.COLOR_RGBA2RGB),
    "bgra|8uc4": (4, cv2.COLOR_BGRA2RGB),
    "bayer_rggb": (1, cv2.COLOR_BayerRGGB2RGB),
    "bayer_bggr": (1, cv2.COLOR_BayerBGGR2RGB),
    "bayer_gbrg": (1, cv2.COLOR_BayerGBRG2RGB),
    "bayer_grbg": (1, cv2.COLOR_BayerGRBG2RGB),
    "yuv422|uyvy": (2, cv2.COLOR_YUV2RGB_UYVY),
    "yuv422_yuy2|yuyv": (2, cv2.COLOR_YUV2RGB_YUY2),
    "nv12": (1, cv2.COLOR_YUV2RGB_NV12),
    "nv21": (1, cv2.COLOR_YUV2RGB_NV21),
}
"""For ROS's encodings, less their 8 or 16: the values for each pixel, and the way to RGB."""


def decode_photograph(message: Any, source: str) -> np.ndarray:
    """Return uint8 RGB values (H, W, 3)."""
    try:
        values, encoding = _unpacked(message) if hasattr(message, "format") else _raw(message)
        values = values if values.dtype == np.uint8 else to_8_bits(values)
        conversion = _layout(encoding)[1]
        return values if conversion is None else cv2.cvtColor(values, conversion)
    except (ValueError, cv2.error) as error:
        raise LidarKDError(
            f"{source} cannot be read: {str(error).strip()}. Choose another --camera, or record "
            "it as RGB, BGR, mono, Bayer or YUV, raw or as JPEG or PNG."
        ) from None


def _layout(encoding: str) -> tuple[int, int | None]:
    for names, layout in LAYOUTS.items():
        if re.fullmatch(f"({names})(8|16)?", encoding):
            return layout
    raise ValueError(f"its encoding {encoding} is not a photograph's")


def _raw(image: Any) -> tuple[np.ndarray, str]:
    """Return the values (H, W, C) as they are stored, less the padding of rows."""
    encoding = image.encoding.lower()
    channels = _layout(encoding)[0]
    dtype = np.dtype("<>"[bool(image.is_bigendian)] + ("u2" if encoding.endswith("16") else "u1"))
    rows = image.height * 3 // 2 if encoding.startswith("nv") else image.height
    row = image.width * channels * dtype.itemsize
    if not 0 < rows * row <= len(image.data) or len(image.data) % rows:
        raise ValueError(f"its bytes are not {image.width} x {image.height} pixels of {encoding}")
    values = np.ascontiguousarray(image.data.reshape(rows, -1)[:, :row]).view(dtype)
    return values.reshape(rows, image.width, channels), encoding


def _unpacked(image: Any) -> tuple[np.ndarray, str]:
    """Like `_raw`. The format reads as in "bayer_rggb8; jpeg compressed", or just "jpeg"."""
    values = cv2.imdecode(image.data, cv2.IMREAD_UNCHANGED) if len(image.data) else None
    if values is None:
        raise ValueError(f"its format is '{image.format}', and it is no whole JPEG or PNG")
    if values.ndim == 3:
        return values, "bgr" if values.shape[2] == 3 else "bgra"
    mosaic = re.match(r"bayer_[rgb]{4}", image.format)
    return values, mosaic[0] if mosaic else "mono"
