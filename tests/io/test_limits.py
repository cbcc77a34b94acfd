import os
import struct
import tracemalloc

import laspy
import numpy as np
import pytest
import zstandard

from placerec import DataError, read_scan
from placerec.io.bag_storage import decompress
from placerec.io.limits import MAX_POINTS, MAX_SCAN_BYTES, MAX_TABLE_BYTES
from placerec.io.poses import read_poses
from placerec.io.scans import SCAN_SUFFIXES

PCD = "FIELDS x y z\nSIZE 4 4 4\nTYPE F F F\nCOUNT 1 1 {}\nPOINTS {}\nDATA {}\n"


def assert_refused_unread(read, path, message="limit"):
    tracemalloc.start()
    try:
        with pytest.raises(DataError, match=message):
            read(path)
        assert tracemalloc.get_traced_memory()[1] < 10 * 2**20
    finally:
        tracemalloc.stop()


def sparse_file(path, size):
    path.touch()
    os.truncate(path, size)
    return path


@pytest.mark.parametrize("suffix", SCAN_SUFFIXES)
def test_a_huge_scan_file_is_refused_unread(tmp_path, suffix):
    assert_refused_unread(read_scan, sparse_file(tmp_path / f"a{suffix}", MAX_SCAN_BYTES + 16))


def test_a_huge_pose_file_is_refused_unread(tmp_path):
    assert_refused_unread(read_poses, sparse_file(tmp_path / "poses.txt", MAX_TABLE_BYTES + 1))


def test_too_many_points_in_a_file_of_allowed_size_are_refused(tmp_path):
    assert_refused_unread(read_scan, sparse_file(tmp_path / "a.bin", 16 * (MAX_POINTS + 1)))
    np.lib.format.open_memmap(tmp_path / "a.npy", "w+", np.float32, (MAX_POINTS + 1, 3))
    assert_refused_unread(read_scan, tmp_path / "a.npy")


@pytest.mark.parametrize("encoding", ["ascii", "binary", "binary_compressed"])
@pytest.mark.parametrize(("width", "count"), [(1, 10**12), (10**6, 10**4)])
def test_a_pcd_header_that_claims_too_much_is_refused(tmp_path, encoding, width, count):
    (tmp_path / "a.pcd").write_text(PCD.format(width, count, encoding))
    assert_refused_unread(read_scan, tmp_path / "a.pcd")


def test_a_compressed_pcd_larger_than_its_header_says_is_refused(tmp_path):
    (tmp_path / "a.pcd").write_bytes(PCD.format(1, 5, "binary_compressed").encode() + struct.pack("<II", 0, 2**31))
    assert_refused_unread(read_scan, tmp_path / "a.pcd", "damaged")


def test_a_ply_header_that_claims_too_much_is_refused(tmp_path):
    (tmp_path / "a.ply").write_text("ply\nformat ascii 1.0\nelement vertex 9999999999\nproperty float x\nend_header\n")
    assert_refused_unread(read_scan, tmp_path / "a.ply")


@pytest.mark.parametrize("name", ["a.las", "a.laz"])
@pytest.mark.parametrize(("offset", "message"), [(96, "damaged"), (100, "damaged"), (107, "limit")])
def test_a_las_header_that_claims_too_much_is_refused(tmp_path, name, offset, message):
    laspy.create(point_format=1, file_version="1.2").write(tmp_path / name, laz_backend=laspy.LazBackend.Lazrs)
    content = bytearray((tmp_path / name).read_bytes())
    struct.pack_into("<I", content, offset, 2**31)  # the header's size, its count of records, or of points
    (tmp_path / name).write_bytes(content)
    assert_refused_unread(read_scan, tmp_path / name, message)


@pytest.mark.slow
def test_decompressing_a_bag_block_stops_at_the_limit(tmp_path):
    with pytest.raises(DataError, match=f"holds {MAX_SCAN_BYTES + 2**22:,} bytes"):
        decompress(tmp_path, "zstd", zstandard.compress(bytes(2**22)) * 10_000)
