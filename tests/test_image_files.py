"""Photographs as cameras save them give the picture that a viewer shows."""

import numpy as np
import png
import pytest
from PIL import ExifTags, Image

from lidarkd_edu import LidarKDError
from lidarkd_edu.data.scan_files import read_image
from lidarkd_edu.data.tree import find_frames

STORED = {
    1: lambda a: a,
    2: np.fliplr,
    3: lambda a: np.rot90(a, 2),
    4: np.flipud,
    5: lambda a: a.swapaxes(0, 1),
    6: np.rot90,
    7: lambda a: np.rot90(a, 2).swapaxes(0, 1),
    8: lambda a: np.rot90(a, -1),
}
"""How an upright picture is stored under each EXIF orientation."""


@pytest.fixture(params=["sample", "real"])
def photo(request):
    frame = find_frames(request.getfixturevalue(request.param), [8])[0]
    photo = np.array(Image.open(frame.image).convert("RGB"))[::8, ::8].copy()
    photo[0, 0] = 255
    return photo


def write_16_bits(path, values):
    height, width, channels = values.shape
    writer = png.Writer(width, height, greyscale=channels < 3, alpha=channels % 2 == 0, bitdepth=16)
    with path.open("wb") as file:
        writer.write(file, values.reshape(height, -1).tolist())


@pytest.mark.parametrize("alpha", [False, True])
@pytest.mark.parametrize("channels", [[0, 0, 0], [0, 1, 2]])
@pytest.mark.parametrize("bits", [8, 10, 12, 14, 16])
def test_a_16_bit_file_of_any_depth(photo, tmp_path, bits, channels, alpha):
    values = photo[..., sorted(set(channels))].astype(int) << bits - 8
    values += np.random.default_rng(0).integers(2 ** (bits - 8), size=values.shape)
    opaque = [np.full(photo.shape[:2], 0xFFFF)] * alpha
    write_16_bits(tmp_path / "a.png", np.dstack([values, *opaque]))
    image = read_image(tmp_path / "a.png")
    assert image.dtype == np.uint8 and np.array_equal(image, photo[..., channels])


@pytest.mark.parametrize("scale", [256, 257])
def test_a_dark_photo_stays_dark(photo, tmp_path, scale):
    write_16_bits(tmp_path / "deep.png", (photo // 8).astype(int) * scale)
    Image.fromarray(photo // 8).save(tmp_path / "plain.png")
    for name in ("deep.png", "plain.png"):
        assert np.array_equal(read_image(tmp_path / name), photo // 8)


@pytest.mark.parametrize("orientation", STORED)
@pytest.mark.parametrize("form", ["png", "deep png", "jpeg", "tiff"])
def test_an_exif_orientation_is_undone(photo, tmp_path, orientation, form):
    stored = STORED[orientation](photo)
    if form == "deep png":
        stored, photo = stored[..., 0].astype(np.uint16) * 257, photo[..., [0, 0, 0]]
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = orientation
    options = {"quality": 100, "subsampling": 0} if form == "jpeg" else {}
    Image.fromarray(stored).save(tmp_path / "a.png", form.split()[-1], exif=exif, **options)
    error = np.abs(read_image(tmp_path / "a.png").astype(int) - photo)
    assert error.max() <= (5 if form == "jpeg" else 0)


def test_a_cut_off_deep_image_is_named(photo, tmp_path):
    write_16_bits(path := tmp_path / "a.png", photo.astype(int) << 4)
    path.write_bytes(path.read_bytes()[:500])
    with pytest.raises(LidarKDError, match=r"a\.png is not a readable image"):
        read_image(path)
