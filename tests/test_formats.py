"""Scan files as real tools write them, and as accidents leave them."""

import re
import struct
import tracemalloc
from io import BytesIO

import lzf
import numpy as np
import pytest

from lidarkd_edu import LidarKDError, read_scan
from lidarkd_edu.data.formats.pcd import read_viewpoint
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


def edited(content, **lines):
    """Give a PCD's header other lines, by keyword. None leaves one out."""
    for key, value in lines.items():
        line = b"" if value is None else f"{key} {value}\n".encode()
        content, found = re.subn(rb"(?m)^%b .*\n" % key.encode(), line, content, count=1)
        assert found
    return content


def with_gap(content, count):
    """Declare a gap before the intensity, and store nothing for it."""
    lines = {"FIELDS": "x y z _ intensity", "SIZE": "4 4 4 1 4", "TYPE": "F F F U F"}
    return edited(content, COUNT=f"1 1 1 {count} 1", **lines)


def with_list(points, data):
    """As PCL writes a gap into a PLY: a list of four bytes in each vertex."""
    table = records(points, "x:f4 y:f4 z:f4 n:u1 a:u1 b:u1 c:u1 d:u1 intensity:f4")
    table["n"] = 4
    return re.sub(rb"(property uchar \w\n)+", b"property list uchar uchar _\n", ply(table, data))


def camera_first(points, data, camera):
    head, body = ply(records(points), data).split(b"end_header\n")
    head = head.replace(b"element vertex", b"element camera 1\nproperty float f\nelement vertex")
    return head + b"end_header\n" + camera + body


FACES = "element face 2\nproperty list uchar int vertex_indices\n"
BARE = dict.fromkeys(["VERSION", "SIZE", "TYPE", "COUNT", "WIDTH", "HEIGHT", "VIEWPOINT"])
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
    "organised.npy": lambda p: npy(with_ring(p).reshape(10, -1, 5)),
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
    "empty gap.pcd": lambda p: with_gap(pcd(records(p)), 0),
    "empty gap in text.pcd": lambda p: with_gap(pcd(records(p), "ascii"), 0),
    "gap left out.pcd": lambda p: with_gap(pcd(records(p), "binary_compressed"), 4),
    "two gaps.pcd": lambda p: edited(
        pcd(records(p, "x:f4 y:f4 z:f4 a:f4 intensity:f4 b:f8")),
        FIELDS="x y z _ intensity _",
        SIZE="4 4 4 1 4 1",
        TYPE="F F F U F U",
        COUNT="1 1 1 4 1 8",
    ),
    "no count.pcd": lambda p: edited(pcd(records(p, MIXED)), COUNT=None),
    "no total.pcd": lambda p: edited(pcd(records(p), "binary_compressed", 10), POINTS=None),
    "bare.pcd": lambda p: edited(pcd(records(p), "ascii"), **BARE).replace(b"FIELDS", b"COLUMNS"),
    "floats for integers.pcd": lambda p: edited(pcd(records(p), "ascii"), TYPE="F F F U"),
    "decimal comma.ply": lambda p: ply(records(p), "ascii").replace(b".", b","),
    "final newline.ply": lambda p: ply(records(p), tail=b"\n"),
    "final windows newline.ply": lambda p: ply(records(p), end="\r\n", tail=b"\r\n"),
    "blank lines.ply": lambda p: b"\xef\xbb\xbf" + ply(records(p), "ascii", end=" \n\n"),
    "mesh.ply": lambda p: ply(records(p), after=FACES, tail=b"\3" + bytes(12) + b"\4" + bytes(16)),
    "text mesh.ply": lambda p: ply(records(p), "ascii", after=FACES, tail=b"3 0 1 2\n4 0 1 2 3\n"),
    "list.ply": lambda p: with_list(p, "binary_little_endian"),
    "text list.ply": lambda p: with_list(p, "ascii"),
    "camera first.ply": lambda p: camera_first(p, "binary_big_endian", bytes(4)),
    "text camera first.ply": lambda p: camera_first(p, "ascii", b"0.5\n"),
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


@pytest.mark.parametrize("name", ["text.pcd", "text.ply"])
@pytest.mark.parametrize(
    ("word", "value"),
    [
        *((nan, np.nan) for nan in ["-nan(ind)", "nan(snan)", "NaN", "1.#QNAN0", "-1.#IND00"]),
        ("-1.#INF", -np.inf),
    ],
)
def test_windows_spellings_of_no_return(points, tmp_path, name, word, value):
    points = points.copy()
    points[::3, :3] = value
    content = FILES[name](points).replace(repr(value).encode(), word.encode())
    assert np.array_equal(read(tmp_path, name, content), points, equal_nan=True)


WRITERS = {"a.pcd": pcd, "a.ply": ply, "a.npy": npy}


@pytest.mark.parametrize("name", WRITERS)
@pytest.mark.parametrize(
    "field", ["intensities", "Remissions", "laser_intensity", "refl", "Amplitude", "scalar_I"]
)
def test_intensity_under_other_names(points, tmp_path, name, field):
    table = records(points, f"x:f4 y:f4 z:f4 intensity_variance:f4 ring:u2 {field}:f4")
    table["intensity_variance"] = 1
    assert np.array_equal(read(tmp_path, name, WRITERS[name](table)), points)


@pytest.mark.parametrize("name", WRITERS)
@pytest.mark.parametrize(
    ("useless", "fill"),
    [
        *(("intensity", fill) for fill in (0, "fading")),
        ("signal", "fading"),
        *(("reflectivity", fill) for fill in (0, 255, np.nan)),
    ],
)
def test_of_two_fields_the_one_that_shows_the_surface_is_used(
    points, tmp_path, name, useless, fill
):
    points = points.copy()
    points[::5] = 0
    other = "intensity" if useless == "reflectivity" else "reflectivity"
    table = records(points, f"x:f4 y:f4 z:f4 {useless}:f4 {other}:u2")
    fading = 1000 * points[:, 3] / (1 + (points[:, :3] ** 2).sum(1))
    table[useless] = np.where(points.any(1), fading if fill == "fading" else fill, 0)
    assert np.array_equal(read(tmp_path, name, WRITERS[name](table)), points)


@pytest.mark.parametrize(
    ("lines", "cause"),
    [
        ({"FIELDS": "x y z intensity ring"}, "5 FIELDS but 4 values of SIZE"),
        ({"TYPE": "F F F"}, "4 FIELDS but 3 values of TYPE"),
        ({"COUNT": "1 1 1 1 1"}, "4 FIELDS but 5 values of COUNT"),
        ({"SIZE": "4 4 4 3"}, "SIZE 3, TYPE F, COUNT 1 for intensity"),
        ({"COUNT": "1 1 1 999999999"}, "COUNT of over"),
        ({"FIELDS": None}, "no FIELDS"),
        ({"HEIGHT": 2}, "WIDTH 500, HEIGHT 2, POINTS 500"),
        ({"POINTS": "many"}, "POINTS many"),
        ({"POINTS": None, "WIDTH": None}, "neither POINTS nor WIDTH"),
        ({"DATA": "zip"}, "DATA zip"),
    ],
)
def test_a_header_that_contradicts_itself_is_refused_by_its_line(points, tmp_path, lines, cause):
    with pytest.raises(LidarKDError, match=rf"a\.pcd has .*{cause}"):
        read(tmp_path, "a.pcd", edited(pcd(records(points)), **lines))


@pytest.mark.parametrize("name", ["a.pcd", "a.ply"])
@pytest.mark.parametrize("row", ["1.5 2 3", "1.5 2 3 4 5", "1.5 2 three 4"])
def test_a_bad_row_of_text_is_shown(points, tmp_path, name, row):
    table = records(points)
    content = WRITERS[name](table, "ascii").replace(as_text(table[6:7]), row.encode() + b"\n")
    with pytest.raises(LidarKDError, match=f"'{row}' for point 7,"):
        read(tmp_path, name, content)


def test_the_viewpoint_is_given(points, tmp_path):
    for line, pose in [("1e+01 0 -2 0 0 0 1", [10, 0, -2, 0, 0, 0, 1]), (None, np.eye(7)[3])]:
        content = edited(pcd(records(points)), VIEWPOINT=line)
        assert np.array_equal(read(tmp_path, "a.pcd", content), points)
        assert np.array_equal(read_viewpoint(tmp_path / "a.pcd"), pose)


def test_a_real_scan_is_the_same_in_every_form(real, tmp_path):
    scan = read_scan(find_frames(real, [8])[0].scan)[::20][:6000]
    scan[:, 3] = np.round(255 * scan[:, 3])
    for name, write in FILES.items():
        assert np.array_equal(read(tmp_path, name, write(scan)), scan), name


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
