"""A map's cloud and poses, and what all its exports share."""

import subprocess
import sys
import tracemalloc
from pathlib import Path

import numpy as np
import pytest
from pypcd4 import PointCloud
from scipy.spatial import KDTree

from placerec.exporting.cloud import write_cloud
from placerec.io.poses import read_poses
from placerec.io.scan_formats import read_ply
from tests.localization.worlds import at, first_lap, map_of, poses_of

UTM = at(512_345.678, 5_412_345.678, 30, z=250)


def saved(T_map_world, path="town.map"):
    scans = [(points, T_map_world @ T) for points, T in first_lap()[:12:2]]
    map_of(scans).save(path)
    return scans


@pytest.mark.parametrize(("T_map_world", "dtype"), [(at(), np.float32), (UTM, np.float64)], ids=["local", "UTM"])
def test_the_cloud_lies_on_the_scans_with_one_point_a_voxel(run, T_map_world, dtype):
    scans = saved(T_map_world)
    printed = run("export", "town.map", "--out", "cloud.pcd")
    cloud = PointCloud.from_path("cloud.pcd").numpy(("x", "y", "z"))
    assert cloud.dtype == dtype and f"{len(cloud):,} points" in printed
    truth = np.concatenate([points[:, :3] @ T[:3, :3].T + T[:3, 3] for points, T in scans])
    assert np.median(KDTree(truth).query(cloud)[0]) < 0.1 and np.median(KDTree(cloud).query(truth[::20])[0]) < 0.4
    assert len(np.unique(np.floor(cloud / 0.4), axis=0)) > 0.999 * len(cloud)

    run("export", "town.map", "--out", "cloud.PLY")
    assert (np.column_stack(list(read_ply(Path("cloud.PLY")).values())) == cloud).all()
    run("export", "town.map", "--out", "coarse.pcd", "--resolution", 2)
    assert PointCloud.from_path("coarse.pcd").points < len(cloud) / 4


def test_tiles_and_batches_do_not_change_the_cloud(tmp_path, monkeypatch):
    places, clouds = map_of([(points, UTM @ T) for points, T in first_lap()[:5]]).places, []
    for tile, batch in ((10_000, 100), (17, 2)):
        monkeypatch.setattr("placerec.exporting.cloud._TILE", tile)
        monkeypatch.setattr("placerec.exporting.cloud._BATCH", batch)
        write_cloud(tmp_path / "a.pcd", places, ".pcd")
        clouds.append(PointCloud.from_path(tmp_path / "a.pcd").numpy())
    assert len(clouds[0]) == len(clouds[1]) and KDTree(clouds[0]).query(clouds[1])[0].max() < 1e-6


@pytest.mark.slow
def test_memory_does_not_grow_with_the_length_of_the_map(tmp_path):
    def peak(count):
        places = map_of([(first_lap()[0][0], at(320 * row)) for row in range(count)]).places
        tracemalloc.start()
        write_cloud(tmp_path / "a.pcd", places, ".pcd")
        _, most = tracemalloc.get_traced_memory()
        tracemalloc.stop()
        return most

    assert peak(40) < 1.5 * peak(4)


@pytest.mark.parametrize(("name", "width"), [("poses.txt", 12), ("poses.tum", 8)])
def test_poses_are_one_a_place(run, name, width):
    scans = saved(UTM)
    run("export", "town.map", "--out", name)
    assert np.loadtxt(name).shape == (len(scans), width)
    assert np.abs(read_poses(Path(name)).T_world_sensor - poses_of(scans)).max() < 1e-6


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("town.map --out mine.txt", "mine.txt: already exists"),
        ("town.map --out mine.yaml", "mine.pgm: already exists"),
        ("town.map --out a.onnx", "one of .pcd"),
        ("town.map --out link.pcd --overwrite", "the map itself"),
        ("town.map --out link.yaml --overwrite", "link.pgm: is the map itself"),
        ("town.map --out a.pcd --resolution 0", "from 0.02 to 10"),
        ("town.map --out a.yaml --resolution nan", "from 0.02 to 10"),
        ("town.map --out a.yaml --max-height 0", "--max-height must be at least"),
        ("town.map --out a.txt --resolution 1", "--resolution is only for"),
        ("town.map --out a.pcd --z-range 0 1", "--z-range is only for"),
        ("mine.txt --out a.pcd", "not a placerec map"),
        ("none.map --out a.pcd", "no such map"),
    ],
)
def test_slips_are_refused_and_no_file_is_touched(refusal, arguments, message):
    map_of(first_lap()[:1]).save("town.map")
    for suffix in ("txt", "pgm"):
        Path(f"mine.{suffix}").write_text("mine")
    for suffix in ("pcd", "pgm"):
        Path(f"link.{suffix}").symlink_to("town.map")
    before = {path: path.read_bytes() for path in Path().iterdir()}
    assert message in refusal("export", *arguments.split())
    assert {path: path.read_bytes() for path in Path().iterdir()} == before


@pytest.mark.slow
def test_a_full_disk_leaves_the_old_files_and_nothing_heavy_is_imported(run):
    """A limit on the size of files makes the real writes fail partway, as a full disk does."""
    saved(at())
    for name in ("a.pcd", "a.txt", "a.yaml"):
        run("export", "town.map", "--out", name)
    before = {path: path.read_bytes() for path in Path().iterdir()}
    saved(UTM)
    before[Path("town.map")] = Path("town.map").read_bytes()
    script = """
import resource, sys, placerec.cli
placerec.cli.main(["info", "town.map"])
resource.setrlimit(resource.RLIMIT_FSIZE, (500, 500))
for name in "a.pcd", "a.txt", "a.yaml":
    try:
        placerec.cli.main(["export", "town.map", "--out", name, "--overwrite"])
    except SystemExit as error:
        print(error)
assert not {"torch", "lightning", "onnx", "faiss"} & set(sys.modules)
"""
    result = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert (result.returncode, result.stdout.count("not written")) == (0, 3), result.stderr
    assert {path: path.read_bytes() for path in Path().iterdir()} == before
