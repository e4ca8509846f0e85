"""Scan files as real tools write them, and as accidents leave them."""

import struct
import tracemalloc
from io import BytesIO

import lzf
import numpy as np
import pytest

from lidarkd_edu import LidarKDError, read_scan
from lidarkd_edu.data.tree import find_frames

PLY_TYPES = {"f4": "float", "f8": "double", "u1": "uchar", "u2": "ushort"}


@pytest.fixture(scope="module")
def points(sample):
    """500 points of a sweep, with whole-number intensities."""
    scan = read_scan(find_frames(sample, [8])[0].scan)
    scan = scan[np.random.default_rng(0).permutation(len(scan))[:500]]
    scan[:, 3] = np.round(255 * scan[:, 3])
    return scan


def records(points, layout="x:f4 y:f4 z:f4 intensity:f4"):
    table = np.zeros(len(points), [tuple(field.split(":")) for field in layout.split()])
    for name in table.dtype.names:
        column = {"x": 0, "y": 1, "z": 2, "ring": None, "_": None}.get(name.lower(), 3)
        table[name] = 7 if column is None else points[:, column]
    return table


def as_text(table, gap=" ", end="\n"):
    return "".join(gap.join(map(repr, row)) + end for row in table.tolist()).encode()


def pcd(table, data="binary", height=1, n=None, version="0.7", **text):
    n, types = n or len(table), [table.dtype[name] for name in table.dtype.names]
    header = [
        f"# .PCD v{version} - saved by Zoë",
        f"VERSION {version}",
        "FIELDS " + " ".join(table.dtype.names),
        "SIZE " + " ".join(str(t.itemsize) for t in types),
        "TYPE " + " ".join(t.kind.upper() for t in types),
        "COUNT" + " 1" * len(types),
        f"WIDTH {n // height}\nHEIGHT {height}\nVIEWPOINT 0 0 0 1 0 0 0\nPOINTS {n}\nDATA {data}\n",
    ]
    body = as_text(table, **text) if data == "ascii" else table.tobytes()
    if data == "binary_compressed":
        packed = lzf.compress(b"".join(table[name].tobytes() for name in table.dtype.names), 10**6)
        body = struct.pack("<II", len(packed), table.nbytes) + packed
    return "\n".join(header).encode("latin-1") + body


def ply(table, data="binary_little_endian", n=None, after="", tail=b"", **text):
    header = [f"ply\nformat {data} 1.0\ncomment Zoë's scan\nelement vertex {n or len(table)}"]
    header += [f"property {PLY_TYPES[table.dtype[f].str[1:]]} {f}" for f in table.dtype.names]
    order = table.dtype.newbyteorder(">" if "big" in data else "<")
    body = as_text(table, **text) if data == "ascii" else table.astype(order).tobytes()
    header = "\n".join(header) + f"\n{after}end_header\n"
    return header.replace("\n", text.get("end", "\n")).encode("latin-1") + body + tail


def npy(array):
    np.save(file := BytesIO(), array)
    return file.getvalue()


def with_ring(points):
    return np.c_[points, np.arange(len(points)) % 32].astype("<f4")


MIXED = "Intensity:u1 z:f8 ring:u2 x:f4 y:f8"
PCL_EXTRAS = (
    "element face 0\nproperty list uchar int vertex_indices\nelement camera 1\nproperty float f\n"
)
FILES = {
    "kitti.bin": lambda p: p.tobytes(),
    "KITTI.BIN": lambda p: p.tobytes(),
    "nuscenes.pcd.bin": lambda p: with_ring(p).tobytes(),
    "five columns.bin": lambda p: with_ring(p).tobytes(),  # Its size fits four columns too.
    "four.pcd.bin": lambda p: p.tobytes(),
    "renamed.pcd": lambda p: pcd(records(p, "X:f4 Y:f4 Z:f4 Scalar_field:f4 Scalar_field_#2:u1")),
    "capitals.ply": lambda p: ply(records(p, "X:f4 Y:f4 Z:f4 scalar_Scalar_field:f4")),
    "plain.npy": npy,
    "double.NPY": lambda p: npy(np.asfortranarray(p.astype(">f8"))),
    "organised.npy": lambda p: npy(with_ring(p).reshape(10, 50, 5)),
    "fields.npy": lambda p: npy(records(p, MIXED)),
    "binary.pcd": lambda p: pcd(records(p)) + bytes(3000),
    "padded.PCD": lambda p: pcd(records(p, "x:f4 y:f4 z:f4 _:u1 reflectivity:u2"), height=10),
    "compressed.pcd": lambda p: pcd(records(p, MIXED), "binary_compressed"),
    "text.pcd": lambda p: pcd(records(p, MIXED), "ascii", version=".5"),
    "windows.pcd": lambda p: pcd(records(p), "ascii", gap="\t ", end=" \r\n") + b"\r\n",
    "cloudcompare.ply": lambda p: ply(records(p, "x:f4 y:f4 z:f4 scalar_Intensity:f4")),
    "big.PLY": lambda p: ply(records(p, MIXED), "binary_big_endian"),
    "pcl.ply": lambda p: ply(records(p), after=PCL_EXTRAS, tail=bytes(4)),
    "text.ply": lambda p: ply(records(p, MIXED), "ascii"),
    "windows.ply": lambda p: ply(records(p), "ascii", end="\r\n"),
}
WITHOUT_INTENSITY = {
    "three.bin": lambda p: p[:, :3].tobytes(),
    "three.npy": lambda p: npy(p[:, :3]),
    "three.pcd": lambda p: pcd(records(p, "x:f4 y:f4 z:f4 ring:u2")),
    "three.ply": lambda p: ply(records(p, "x:f8 y:f8 z:f8"), "ascii"),
}


def read(tmp_path, name, content, **options):
    (tmp_path / name).write_bytes(content)
    return read_scan(tmp_path / name, **options)


@pytest.mark.parametrize("name", [*FILES, *WITHOUT_INTENSITY])
def test_every_form_gives_the_same_points(points, tmp_path, name):
    expected = points if name in FILES else points * np.float32([1, 1, 1, 0])
    actual = read(tmp_path, name, (FILES | WITHOUT_INTENSITY)[name](points))
    assert actual.dtype == np.float32 and np.array_equal(actual, expected)


@pytest.mark.parametrize("name", ["kitti.bin", "five columns.bin", "text.pcd", "text.ply"])
def test_points_with_no_return_keep_their_places(points, tmp_path, name):
    points = points.copy()
    points[::3, :3], points[1::6] = np.nan, 0
    assert np.array_equal(read(tmp_path, name, FILES[name](points)), points, equal_nan=True)


@pytest.mark.parametrize("name", FILES)
def test_a_cut_off_file_is_refused_or_read_right(points, tmp_path, name):
    whole, rng = FILES[name](points), np.random.default_rng(1)
    ends = [0, 1, *rng.integers(300, size=15), *rng.integers(len(whole), size=30)]
    for end in [*ends, *range(len(whole) - 40, len(whole))]:
        try:
            actual = read(tmp_path, name, whole[:end])
        except LidarKDError as error:
            assert name in str(error)
            continue
        # A .bin has no header, and a text's last number no end, to show that something is missing.
        assert len(actual) == len(points) or name.lower().endswith(".bin")
        if end > 400:
            assert np.array_equal(actual[:-1], points[: len(actual) - 1]), end


@pytest.mark.parametrize("name", FILES)
def test_a_garbled_header_never_ends_in_a_traceback(points, tmp_path, name):
    whole, rng = FILES[name](points), np.random.default_rng(2)
    for _ in range(40):
        garbled = np.frombuffer(whole, np.uint8).copy()
        garbled[rng.integers(250, size=2)] = rng.choice(list(b"09 \n-xF\0\xff"), 2)
        try:
            assert read(tmp_path, name, garbled.tobytes()).shape[1] == 4
        except LidarKDError as error:
            assert name in str(error) and "\n" not in str(error)


@pytest.mark.parametrize("suffix", [".bin", ".pcd", ".ply", ".npy"])
@pytest.mark.parametrize(
    "name", ["kitti.bin", "text.pcd", "compressed.pcd", "text.ply", "plain.npy"]
)
def test_a_file_under_another_formats_suffix_is_refused(points, tmp_path, name, suffix):
    if name.endswith(suffix):
        assert len(read(tmp_path, "scan" + suffix, FILES[name](points))) == len(points)
        return
    with pytest.raises(LidarKDError, match="scan"):
        read(tmp_path, "scan" + suffix, FILES[name](points))


@pytest.mark.parametrize("n", [499, 501, 4_999_999, 10**11])
@pytest.mark.parametrize("data", ["ascii", "binary", "binary_compressed", "ply", "text ply"])
def test_a_false_count_is_refused_quickly_and_in_little_memory(points, tmp_path, n, data):
    table = records(points)
    name = "a.ply" if "ply" in data else "a.pcd"
    write = {"ply": ply, "text ply": lambda t, n: ply(t, "ascii", n)}.get(data)
    content = write(table, n=n) if write else pcd(table, data, n=n)
    read(tmp_path, name, (ply if write else pcd)(table))  # Imports the reader.
    tracemalloc.start()
    with pytest.raises(LidarKDError, match="limit is 5,000,000" if n > 5e6 else "cut short"):
        read(tmp_path, name, content)
    assert tracemalloc.get_traced_memory()[1] < 5e6
    tracemalloc.stop()


@pytest.mark.parametrize("size", [16 * 5_000_001, 10**9 + 16])
def test_a_file_past_the_limit_is_not_read(tmp_path, size):
    with (tmp_path / "map.bin").open("wb") as file:
        file.truncate(size)
    with pytest.raises(LidarKDError, match="the limit is"):
        read_scan(tmp_path / "map.bin")


def test_what_is_ambiguous_is_refused_with_its_cause(points, sample, tmp_path):
    six = np.c_[with_ring(points), np.full(len(points), 0.01)].astype("<f4")
    for name, content, cause in [
        ("six.bin", six.tobytes(), "--columns 6"),
        ("pcl.bin", np.insert(points, [3, 4, 4, 4], [1, 0, 0, 0], axis=1).tobytes(), "--columns 8"),
        ("matlab.bin", read_scan(find_frames(sample, [8])[0].scan).T.tobytes(), "column by column"),
        ("six.npy", npy(six), "--columns 6"),
        ("double.bin", points.astype("<f8").tobytes(), "float64"),
        ("turned.npy", npy(points.T), r"shape \(4, 500\)"),
        ("flat.ply", ply(records(points, "x:f4 y:f4")), "x"),
        ("flat.pcd", pcd(records(points, "x:f4 y:f4")), "Export x, y and z"),
        ("none.npy", npy(points[:0]), "no points"),
        ("scan.las", b"LASF", r"\.pcd, \.ply or \.npy"),
    ]:
        with pytest.raises(LidarKDError, match=cause):
            read(tmp_path, name, content)
    for name in ("six.bin", "six.npy"):
        assert np.array_equal(read_scan(tmp_path / name, columns=6), points)


def test_a_pickle_is_never_run(tmp_path):
    class Trap:
        def __reduce__(self):
            return (tmp_path / "sprung").touch, ()

    with pytest.raises(LidarKDError):
        read(tmp_path, "trap.npy", npy(np.array([Trap()])))
    assert not (tmp_path / "sprung").exists()
