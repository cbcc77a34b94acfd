from dataclasses import replace

import numpy as np
import pytest
from scipy.spatial.transform import Rotation

from placerec.datasets import nuscenes
from placerec.datasets.alignment.verdict import check_alignment, require_aligned
from placerec.datasets.recording import read_recording
from placerec.errors import DataError
from placerec.geometry.transforms import pose, rotation_from_rpy
from placerec.simulation.town import BOX, SOLID

PAIRS = 20


def rigid(degrees=(0, 0, 0), position=(0, 0, 0)):
    return pose(rotation_from_rpy(np.radians(degrees)), np.array(position, float))


def rolled_quaternions(T, roll):
    quaternions = np.roll(Rotation.from_matrix(T[:, :3, :3]).as_quat(), roll, axis=1)
    return pose(Rotation.from_quat(quaternions).as_matrix(), T[:, :3, 3])


def noisy(T, metres, degrees):
    noise = np.random.default_rng(3).normal(size=(2, len(T), 3))
    return T @ pose(rotation_from_rpy(np.radians(degrees) * noise[0]), metres * noise[1])


def glitching(T):
    return np.where((np.arange(len(T)) % 30 == 15)[:, None, None], T @ rigid((0, 5, 60), (3, 3, 0)), T)


def posed(drive, change):
    return replace(drive, T_world_lidar=change(drive.T_world_lidar))


@pytest.mark.parametrize(
    ("mistake", "cause"),
    [
        (lambda T: rolled_quaternions(T, 1), "w x y z was read as x y z w"),
        (lambda T: rolled_quaternions(T, -1), "x y z w was read as w x y z"),
        (np.linalg.inv, "inverted"),
        (lambda T: pose(T[:, :3, :3].mT, T[:, :3, 3]), "transposed"),
        (lambda T: T @ rigid((-90, 0, -90)), "a camera's"),
        (lambda T: T @ rigid((0, 0, -46)), "yawed by about 45°"),
        (lambda T: T @ rigid((0, -90, 0)), "lie along -z, y, x"),
        (lambda T: pose(T[:, :3, :3], 1000 * T[:, :3, 3]), "positions are in millimetres"),
        (lambda T: pose(T[:, :3, :3], T[:, :3, 3] / 1000), "kilometres"),
        (lambda T: np.roll(T, 4, axis=0), "scan i+4"),
        (lambda T: T[::-1], "reverse order"),
        (lambda T: T[[0] * len(T)], "the poses do not move"),
    ],
)
def test_the_alignment_check_names_a_mistake_in_the_poses(drive, mistake, cause):
    alignment = check_alignment(posed(drive, mistake), PAIRS)
    assert alignment.verdict == "misaligned"
    assert cause in alignment.causes[0].description


@pytest.mark.parametrize("axis", "xy")
def test_the_alignment_check_names_mirrored_points(drive, with_points, axis):
    mirror = 1 - 2 * np.eye(4)["xyz".index(axis)]
    alignment = check_alignment(with_points(drive, lambda points: points * mirror), PAIRS)
    assert alignment.causes[0].description == f"the points are mirrored in {axis}"


@pytest.mark.slow
def test_a_mirror_in_z_shows_once_the_sensor_tilts(town, drive, drive_among, with_points):
    swaying = drive_among(town.solids(0), noisy(drive.T_world_lidar[:60], 0, 4))
    assert check_alignment(swaying, PAIRS).verdict == "aligned"
    alignment = check_alignment(with_points(swaying, lambda points: points * [1, 1, -1, 1]), PAIRS)
    assert alignment.causes[0].description == "the points are mirrored in z"


def test_the_alignment_check_names_one_scan_saved_many_times(drive):
    alignment = check_alignment(replace(drive, rows=np.zeros_like(drive.rows)), PAIRS)
    assert "the scans do not move" in alignment.causes[0].description


@pytest.mark.slow
@pytest.mark.parametrize("mistake", [np.random.default_rng(0).permutation, lambda T: noisy(T, 2, 10)])
def test_the_alignment_check_notices_poses_that_fit_under_no_convention(drive, mistake):
    alignment = check_alignment(posed(drive, mistake))
    assert (alignment.verdict, alignment.causes) == ("misaligned", ())


@pytest.mark.parametrize(
    "change",
    [lambda T: T, lambda T: rigid((0, 0, 70), (623_425, 4_848_821, 154)) @ T, lambda T: noisy(T, 0.15, 0.5), glitching],
    ids=["exact", "UTM", "noisy", "glitching"],
)
def test_the_alignment_check_passes_good_poses(drive, change):
    assert check_alignment(posed(drive, change), PAIRS).verdict == "aligned"


def test_the_alignment_check_passes_a_drive_of_many_short_scenes(drive):
    order = np.random.default_rng(0).permutation(np.arange(160).reshape(-1, 8)).ravel()
    scenes = replace(drive.select(order), numbers=np.arange(160))
    assert check_alignment(scenes, PAIRS).verdict == "aligned"


def test_the_vehicles_body_does_not_make_the_scans_stand_still(drive, with_points):
    body = np.random.default_rng(0).uniform(-1.5, 1.5, (8000, 4))
    assert check_alignment(with_points(drive, lambda points: np.vstack([points, body])), PAIRS).verdict == "aligned"


@pytest.mark.slow
def test_the_alignment_check_works_on_a_straight_road_of_dense_scans(town, drive, drive_among):
    straight = np.stack([drive.T_world_lidar[2] @ rigid(position=(4 * step, 0, 0)) for step in range(9)])
    dense = drive_among(town.solids(0), straight, replace(drive.sensor.projection, height=128, width=2400))
    assert len(dense[0].points) > 200_000
    assert check_alignment(dense).verdict == "aligned"
    backwards = check_alignment(posed(dense, lambda T: T @ rigid((0, 0, 180))))
    assert {"mirrored", "extrinsic"} <= {cause.kind for cause in backwards.causes}  # only a turn tells them apart


@pytest.mark.parametrize("walls", [(-500, 500), (-6, 7)], ids=["open field", "tunnel"])
def test_alignment_is_undecided_where_every_scan_looks_the_same(drive_among, walls):
    solids = np.zeros(2, SOLID)
    solids["shape"], solids["centre"], solids["half_size"] = BOX, [(0, y, 3) for y in walls], (1000, 0.2, 3)
    straight = np.stack([rigid(position=(2 * step, 0, 1.7)) for step in range(60)])
    assert check_alignment(drive_among(solids, straight), PAIRS).verdict == "unsure"


def test_alignment_is_undecided_for_a_parked_sensor(town, drive, drive_among):
    parked = drive_among(town.solids(0), drive.T_world_lidar[[5] * 8])
    assert "barely moves" in check_alignment(parked).explanation


@pytest.mark.parametrize("step", [10, 17, 25])
def test_scans_far_apart_raise_no_alarm(drive, step):
    assert check_alignment(drive.select(slice(0, None, step))).verdict != "misaligned"


@pytest.mark.slow
def test_require_aligned_is_silent_on_good_poses_and_names_the_cause_on_bad(drive, caplog):
    require_aligned(drive)
    assert not caplog.records
    with pytest.raises(DataError, match=r"town, with poses from truth: .*Likely cause: the poses are inverted"):
        require_aligned(posed(drive, np.linalg.inv))


@pytest.mark.parametrize("frames", [0, 1, 2])
def test_require_aligned_only_warns_of_a_tiny_drive(drive, frames, caplog):
    require_aligned(drive.select(slice(frames)))
    assert "cannot tell" in caplog.text


def test_empty_scans_are_passed_over(drive, with_points):
    rng = np.random.default_rng(0)
    some_empty = with_points(drive, lambda points: points[: 0 if rng.random() < 0.2 else None])
    assert check_alignment(some_empty, PAIRS).verdict == "aligned"
    assert check_alignment(with_points(drive, lambda points: points[:0])).verdict == "unsure"


@pytest.mark.slow
def test_real_kitti_scans_are_aligned_and_camera_poses_are_named(shared):
    drive = read_recording(shared / "kitti_drive")
    assert check_alignment(drive).verdict == "aligned"
    assert check_alignment(posed(drive, lambda T: T @ rigid((-90, 0, -90)))).causes[0].kind == "camera"


def test_real_nuscenes_scans_are_aligned(shared):
    root = shared / "nuscenes"
    verdicts = [check_alignment(nuscenes.read_drive(root, name)).verdict for name in nuscenes.list_drives(root)]
    assert verdicts == ["aligned", "aligned"]
