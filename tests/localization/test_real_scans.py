"""Real scans. benchmarks/bench_locate.py scores every NCLT query; these take a share, to stay quick."""

import numpy as np
import pytest

import placerec
from placerec.datasets import bev_images, kitti
from placerec.datasets.recording import read_recording
from placerec.geometry.transforms import transform_points
from placerec.geometry.voxels import voxel_downsample, voxel_labels
from placerec.geometry.weather_filter import is_weather_noise
from placerec.localization.drives import find_loops, map_drive, poses_of_all_scans
from placerec.localization.scoring import Verifier
from placerec.methods.training_free_module import FootprintReranker
from placerec.simulation.weather import apply_weather
from tests.localization.worlds import at, map_of
from tests.support.drift import score_loops
from tests.support.sensors import pose_error

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def nclt(shared):
    return read_recording(shared / "nclt_drive")


@pytest.fixture(scope="module")
def kitti_map(shared):
    map_drive(built := placerec.Map(), read_recording(shared / "kitti_drive"))
    return built


def kitti_scan(shared, sequence, number):
    return placerec.read_scan(shared / f"kitti/sequences/{sequence}/velodyne/{number:06d}.bin")


def test_nclt_revisits_are_found_and_nothing_wrongly(nclt):
    map_drive(built := placerec.Map(), nclt.select(slice(440)))
    right = []
    for index in range(480, len(nclt), 4):
        match, distances = (
            built.locate(nclt[index].points),
            np.hypot(*(nclt.positions[:440] - nclt.positions[index]).T[:2]),
        )
        assert not match.found or (pose_error(nclt.T_world_lidar[index], match.pose) < (2, 5)).all()
        if distances.min() < 5:
            right.append(match.found and distances[int(match.place)] < 5)
    assert len(right) > 30 and np.mean(right) >= 0.97


def test_nclt_loops_undo_20_m_of_drift(nclt):
    score = score_loops(nclt.select(slice(260, 640, 2)), 0.055)
    assert score["revisits"] > 60 and score["closed"] >= 0.9 * score["revisits"]
    assert score["worst loop, m"] < 2 and score["worst loop, degrees"] < 5
    assert score["worst gap before, m"] > 20 and score["worst gap after, m"] < 1


def test_kitti_finds_its_revisit_even_in_snow_and_no_other_street(shared, kitti_map):
    drive = kitti.read_drive(shared / "kitti", "00")
    T = dict(zip(drive.numbers, drive.T_world_lidar, strict=True))
    T_map_52 = kitti_map.places.T_map_lidar[0] @ np.linalg.inv(T[15]) @ T[52]
    expected, scan = T_map_52 @ np.loadtxt(shared / "expected/kitti00_T_52_4501.txt"), kitti_scan(shared, "00", 4501)
    assert pose_error(expected, kitti_map.locate(scan).pose)[0] < 0.3
    snowy = apply_weather(scan, "snow", "heavy", np.random.default_rng(0))
    assert pose_error(expected, kitti_map.locate(snowy).pose)[0] < 0.5
    others = [*shared.glob("kitti/sequences/08/velodyne/*"), *shared.glob("wads_snow/*.bin"), *shared.glob("sensors/*")]
    assert len(others) == 7 and not any(kitti_map.locate(placerec.read_scan(path)).found for path in others)


def test_kitti_without_poses_keeps_the_corner_that_kiss_icp_misses(run, shared, kitti_map):
    pytest.importorskip("kiss_icp")
    run("map", shared / "kitti_drive/scans", "--out", "town.map")
    built, truth = placerec.Map.open("town.map").places.T_map_lidar, kitti_map.places.T_map_lidar
    assert (pose_error(np.linalg.inv(truth[0]) @ truth[-1], np.linalg.inv(built[0]) @ built[-1]) < (2, 5)).all()


def test_kitti_cut_to_a_70_degree_view_is_still_found(shared):
    scans = [
        (frame.points[np.abs(np.arctan2(frame.points[:, 1], frame.points[:, 0])) < np.radians(35)], frame.T_world_lidar)
        for frame in read_recording(shared / "kitti_drive")
    ]
    built = map_of(scans[::2])
    errors = [pose_error(T, match.pose)[0] for points, T in scans[1::2] if (match := built.locate(points)).found]
    assert len(errors) >= 8 and max(errors) < 1


@pytest.mark.parametrize(("sequence", "first", "second"), [("00", 52, 4501), ("08", 720, 1500)])
def test_real_pairs_register_at_any_yaw(shared, sequence, first, second):
    expected = np.loadtxt(shared / f"expected/kitti{sequence}_T_{first}_{second}.txt")
    target, source = kitti_scan(shared, sequence, first), kitti_scan(shared, sequence, second)
    for yaw in range(0, 360, 67):
        result = placerec.register(target, transform_points(at(yaw=yaw), source))
        assert result.trusted and (pose_error(expected, result.T_target_source @ at(yaw=yaw)) < (0.1, 0.5)).all()


def test_real_snow_is_mostly_removed_and_does_not_hide_a_place(shared):
    points = np.fromfile(shared / "wads_snow/sample.bin", "<f4").reshape(-1, 4)
    is_snow = np.fromfile(shared / "wads_snow/sample.label", "<u4") == 110
    centroids, counts = voxel_downsample(points, 0.4)
    of_snow = np.bincount(voxel_labels(points, 0.4)[0], is_snow) > counts / 2
    kept = ~is_weather_noise(centroids, counts, 0.4)
    assert kept[of_snow].mean() < 0.25 and kept[~of_snow].mean() > 0.9
    match = map_of([(points[~is_snow], np.eye(4))]).locate(transform_points(at(yaw=75), points))
    assert pose_error(at(yaw=-75), match.pose)[0] < 0.1


def test_ready_made_bevs_are_reranked_but_not_verified(shared):
    drive, candidates = bev_images.read_drive(shared / "kitti_bev", "00", random_yaw=True), np.array([900, 70, 60, 55])
    assert FootprintReranker()(drive[4501], drive, candidates, np.zeros(4)).scores.argmax() == 3
    with pytest.raises(placerec.ConfigError, match="needs points"):
        Verifier(by_signature=True)(drive[4501], drive, candidates, np.zeros(4))


def test_sparse_scans_of_a_small_room_do_not_spoil_real_odometry(shared):
    truth = read_recording(folder := shared / "site/corridor")
    odometry = read_recording(folder, folder / "odometry.txt")
    poses = poses_of_all_scans(find_loops(placerec.LoopCloser(), odometry.thinned(2)), odometry)
    first, last = np.arange(5), np.arange(-5, 0)  # the room in which the drive starts and ends
    true, found = (np.linalg.inv(T[first]) @ T[last] for T in (truth.T_world_lidar, poses))
    assert np.linalg.norm((true - found)[:, :3, 3], axis=1).max() < 1


def test_orchard_rows_that_are_not_mapped_get_no_wrong_pose_and_mapped_ones_are_found(shared):
    orchard = read_recording(shared / "orchard")
    map_drive(built := placerec.Map(), orchard.select(slice(0, 330, 2)))
    found = {}
    for name, frames in {"mapped": slice(1, 330, 10), "other rows": slice(335, 624, 8)}.items():
        matches = [(built.locate(frame.points), frame.T_world_lidar) for frame in orchard.select(frames)]
        assert all((pose_error(T, match.pose) < (2, 5)).all() for match, T in matches if match.found)
        found[name] = np.mean([match.found for match, _ in matches])
    assert found["mapped"] >= 0.7
