import io
import struct

import laspy
import lzf
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from scipy.io import savemat

from placerec.datasets import boreas, ford, nclt, nuscenes
from placerec.errors import DataError
from placerec.io.broken import BrokenFile
from placerec.io.images import read_image
from placerec.io.scans import read_scan
from tests.support.seeded import damaged, rngs, scans, seeded

FIELDS = "x", "y", "z", "intensity"
pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")


def in_memory(write):
    write(buffer := io.BytesIO())
    return buffer.getvalue()


def as_text(points):
    return in_memory(lambda file: np.savetxt(file, points, "%.9g"))


def pcd(encoding):
    def write(points):
        header = f"FIELDS {' '.join(FIELDS)}\nSIZE 4 4 4 4\nTYPE F F F F\nPOINTS {len(points)}\nDATA {encoding}\n"
        packed = lzf.compress(points.T.tobytes(), 2 * points.nbytes + 16) if len(points) else b""
        compressed = struct.pack("<II", len(packed), points.nbytes) + packed
        bodies = {"ascii": as_text(points), "binary": points.tobytes(), "binary_compressed": compressed}
        return header.encode() + bodies[encoding]

    return write


def ply(encoding, dtype=None):
    def write(points):
        properties = "".join(f"property {'double' if dtype == '>f8' else 'float'} {name}\n" for name in FIELDS)
        header = f"ply\nformat {encoding} 1.0\nelement vertex {len(points)}\n{properties}end_header\n"
        return header.encode() + (points.astype(dtype).tobytes() if dtype else as_text(points))

    return write


def las(compressed):
    def write(points):
        cloud = laspy.create(point_format=1)
        cloud.header.scales = [0.001] * 3
        cloud.x, cloud.y, cloud.z = points[:, :3].T.astype(float)
        cloud.intensity = np.where(points[:, 3] > 0.02, np.rint(points[:, 3] * 255), 0)
        content = in_memory(lambda file: cloud.write(file, compressed, laspy.LazBackend.Lazrs))
        return content[:90] + struct.pack("<HH", 1, 2020) + content[94:]  # or the header would hold today's date

    return write


def nclt_bin(points):
    records = np.zeros(len(points), nclt.POINT)
    records["xyz"] = np.rint((points[:, :3] * [1, -1, -1] + [0.002, -0.004, -0.957] + 100) / 0.005)
    records["intensity"] = np.rint(points[:, 3] * 255)
    return records.tobytes()


def nuscenes_bin(points):
    x, y, z, intensity = points.T
    return np.column_stack([-y, x, z, intensity * 255, np.zeros_like(x)]).tobytes()


def boreas_bin(points):
    return np.pad(points * np.float32([1, 1, 1, 255]), ((0, 0), (0, 2))).tobytes()


def read_boreas(path):
    (path.parent / "lidar").mkdir(exist_ok=True)
    at_rest = boreas.SensorPoses(np.zeros(1), np.eye(4)[None], np.zeros((1, 6)))
    return boreas._Sequence(path.parent, np.array([f"../{path.stem}"]), at_rest, np.eye(4)).points(0)


def ford_mat(points, compressed=False):
    x, y, z, intensity = points.T
    scan = {"XYZ": np.stack([-y, x, z]), "reflectivity": intensity * 255, "X_wv": np.zeros(6), "timestamp_laser": 1.0}
    return (
        b"MATLAB 5.0".ljust(116)
        + in_memory(lambda file: savemat(file, {"SCAN": scan}, do_compression=compressed))[116:]
    )


# By file name: the writer, the reader, and the error that the format's rounding allows.
FORMATS = {
    "kitti.bin": (np.ndarray.tobytes, read_scan, 0),
    "plain.npy": (lambda points: in_memory(lambda file: np.save(file, points)), read_scan, 0),
    "fields.npy": (lambda p: in_memory(lambda file: np.save(file, np.rec.fromarrays(p.T, names=FIELDS))), read_scan, 0),
    **{f"{encoding}.pcd": (pcd(encoding), read_scan, 0) for encoding in ("ascii", "binary", "binary_compressed")},
    "ascii.ply": (ply("ascii"), read_scan, 0),
    "little.ply": (ply("binary_little_endian", "<f4"), read_scan, 0),
    "big.ply": (ply("binary_big_endian", ">f8"), read_scan, 0),
    "plain.las": (las(False), read_scan, [1e-3, 1e-3, 1e-3, 0.021]),
    "packed.laz": (las(True), read_scan, [1e-3, 1e-3, 1e-3, 0.021]),
    "nclt.bin": (nclt_bin, nclt.read_scan, 3e-3),
    "nuscenes.bin": (nuscenes_bin, nuscenes.read_scan, 1e-6),
    "boreas.bin": (boreas_bin, read_boreas, 1e-6),
    "packed.mat": (lambda points: ford_mat(points, compressed=True), ford.read_ford_scan, 1e-6),
    "ford.mat": (ford_mat, ford.read_ford_scan, 1e-6),
}


@pytest.mark.parametrize("name", FORMATS)
@seeded(20)
@given(points=scans())
def test_a_scan_comes_back_as_it_was_written(name, tmp_path, points):
    write, read, tolerance = FORMATS[name]
    points = points[np.abs(points[:, :2]).max(axis=1) >= 2]  # nuScenes drops the car's own roof
    (tmp_path / name).write_bytes(write(points))
    found = read(tmp_path / name)
    assert (found.shape, found.dtype) == (points.shape, np.float32)
    assert (np.abs(found - points) <= tolerance).all()


@pytest.mark.parametrize("name", ["kitti.bin", "plain.npy", "ascii.pcd", "binary_compressed.pcd", "big.ply"])
@seeded(10)
@given(points=scans(least=1), rng=rngs, marker=st.sampled_from([np.nan, np.inf, 0]))
def test_points_without_a_return_change_nothing(name, tmp_path, points, rng, marker):
    padded = np.insert(points, rng.integers(len(points), size=len(points) // 3), [marker] * 3 + [0], axis=0)
    (tmp_path / name).write_bytes(FORMATS[name][0](padded))
    np.testing.assert_array_equal(read_scan(tmp_path / name), points)


@pytest.mark.slow
@pytest.mark.parametrize("name", FORMATS)
@seeded(80)
@given(points=scans(most=60), data=st.data())
def test_a_damaged_scan_gives_valid_points_or_one_message(name, tmp_path, points, data):
    write, read, _ = FORMATS[name]
    (path := tmp_path / name).write_bytes(data.draw(damaged(write(points))))
    try:
        found = read(path)
    except DataError as error:
        assert str(error).partition(": ")[0].endswith(name)
        return
    assert (found.ndim, found.shape[1], found.dtype) == (2, 4, np.float32)
    assert np.isfinite(found).all() and ((found[:, 3] >= 0) & (found[:, 3] <= 1)).all()


@pytest.mark.parametrize("name", [name for name in FORMATS if not name.endswith(".bin")])
@seeded(15)
@given(points=scans(least=2, most=60), data=st.data())
def test_a_format_with_a_header_never_loses_points_silently(name, tmp_path, points, data):
    write, read, _ = FORMATS[name]
    content = write(points)
    (tmp_path / name).write_bytes(content[: data.draw(st.integers(0, len(content)))])
    try:
        assert len(read(tmp_path / name)) == len(points)
    except DataError as error:
        assert name in str(error)


def test_damage_that_would_crash_a_native_parser_gives_a_message(tmp_path):
    points = np.float32([[5, 1, 0, 0.5], [6, 2, 1, 0.5]])
    packed = bytearray(las(True)(points))
    (table,) = struct.unpack_from("<q", packed, struct.unpack_from("<I", packed, 96)[0])
    packed[table + 4 : table + 8] = b"\xff" * 4
    (tmp_path / "chunks.laz").write_bytes(packed)
    with pytest.raises(DataError, match="more chunks than bytes"):
        read_scan(tmp_path / "chunks.laz")

    six_singles = struct.pack("<II", 7, 24)
    (tmp_path / "type.mat").write_bytes(ford_mat(points).replace(six_singles, struct.pack("<II", 11, 24)))
    with pytest.raises(DataError, match="without its numbers"):
        ford.read_ford_scan(tmp_path / "type.mat")


@pytest.mark.parametrize("suffix", ["png", "jpeg", "tiff"])
@pytest.mark.filterwarnings("ignore::UserWarning", "ignore::PIL.Image.DecompressionBombWarning")
@seeded(40)
@given(rng=rngs, data=st.data())
def test_a_damaged_image_gives_pixels_or_is_broken(suffix, tmp_path, rng, data):
    content = in_memory(lambda file: Image.fromarray(rng.integers(256, size=(9, 12, 3), dtype="u1")).save(file, suffix))
    (path := tmp_path / f"image.{suffix}").write_bytes(data.draw(damaged(content)))
    try:
        image = read_image(path)
    except BrokenFile as error:
        assert str(error).startswith(str(path))
    else:
        assert (image.ndim, image.shape[2], image.dtype) == (3, 3, np.uint8)
