import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from scipy.spatial.distance import cdist, pdist

from datamodules.nuscenes import NuScenesDataModule
from placerec.datasets import nuscenes
from placerec.datasets.synthetic.layouts.nuscenes import write
from placerec.datasets.synthetic.options import Options
from placerec.errors import DataError
from placerec.retrieval.matching import MatchRule, TrainingLabels
from tests.datasets.alignment import T_next_this, assert_cameras_line_up, assert_scans_line_up

CONFIG = Path(__file__).parents[2] / "configs/overlap_transformer_nuscenes.yaml"
BOSTON, ONE_NORTH, QUEENSTOWN = (nuscenes.MAPS[name] for name in ("BS", "SON", "SQ"))


@pytest.fixture(scope="module")
def simulated(tmp_path_factory):
    root = tmp_path_factory.mktemp("nuscenes")
    write(root, Options(spacing=7, columns=200, image_scale=0.06))
    return root


@pytest.fixture
def copy(simulated, tmp_path):
    """Without images."""
    return shutil.copytree(simulated, tmp_path / "copy", ignore=shutil.ignore_patterns("CAM_*"))


@pytest.fixture(params=[BOSTON, QUEENSTOWN])
def real(shared, request):
    return nuscenes.read_drive(shared / "nuscenes", request.param)


def test_real_tables_give_the_published_mounting(shared):
    assert nuscenes.list_drives(shared / "nuscenes") == [BOSTON, QUEENSTOWN]
    boston, queenstown = (nuscenes.read_drive(shared / "nuscenes", name) for name in (BOSTON, QUEENSTOWN))
    assert [(len(drive), drive.skipped) for drive in (boston, queenstown)] == [(4, 36), (4, 37)]
    assert boston.times[0] == 1535639716.699138
    assert boston.names[0] == "n008-2018-08-30-10-33-52-0400__LIDAR_TOP__1535639716699138"
    np.testing.assert_allclose([boston.positions[0, 2], queenstown.positions[0, 2]], 1.84, atol=0.05)


def test_real_scans_have_the_ground_below_and_travel_along_x(real):
    x, y, z, intensity = real[0].points.T
    assert np.median(z[(np.hypot(x, y) < 5) & (z < -1)]) == pytest.approx(-1.84, abs=0.1)
    assert np.maximum(np.abs(x), np.abs(y)).min() >= 2 and 0.9 < intensity.max() <= 1
    for index in range(3):
        forward, left, _ = np.linalg.inv(T_next_this(real, index))[:3, 3]
        assert forward > 1.5 and abs(left) < 0.2 * forward


def test_real_neighbours_overlap_under_their_poses(real):
    for index in range(3):
        assert_scans_line_up(real, index)


def test_real_images_line_up_with_the_scans(real):
    cameras = real[1].cameras()
    forward = np.array([camera.T_camera_lidar[2, :3] for camera in cameras])
    azimuths = np.degrees(np.arctan2(-forward[:, 1], forward[:, 0]) + 0.1) % 360 - np.degrees(0.1)
    np.testing.assert_allclose(azimuths, [0, 55, 110, 180, 250, 305], atol=4)
    assert cameras[0].image().shape == (900, 1600, 3)
    assert_cameras_line_up(real, 1)


def test_real_cameras_use_the_ego_pose_of_their_own_moment(shared):
    drive = nuscenes.read_drive(shared / "nuscenes", BOSTON)
    ahead_of_the_lidar = np.linalg.inv(drive[0].cameras()[0].T_camera_lidar)[0, 3]
    # CAM_FRONT is mounted 0.74 m ahead of the LiDAR, and fires 36 ms earlier, at about 6.4 m/s.
    assert ahead_of_the_lidar == pytest.approx(0.74 - 0.036 * 6.4, abs=0.04)


def test_simulated_nuscenes_images_line_up_with_the_scans(simulated):
    assert_cameras_line_up(nuscenes.read_drive(simulated, BOSTON), 2)


def test_frames_of_different_maps_never_match(simulated):
    drives = [nuscenes.read_drive(simulated, name) for name in (BOSTON, ONE_NORTH)]
    rule = MatchRule(radius=1000, negative_radius=2000)
    assert cdist(drives[0].positions, drives[1].positions).max() < rule.radius
    assert rule.matches(*drives).nnz == 0
    positive, negative = TrainingLabels(drives, rule).between(np.array([0]), len(drives[0]) + np.arange(len(drives[1])))
    assert not positive.any() and negative.all()


def test_nuscenes_is_split_as_in_lcpr(simulated):
    data = NuScenesDataModule(simulated)
    (training,), (validation,), (bs, son, sq) = (
        data.training_drives(),
        data.validation_protocols(),
        data.test_protocols(),
    )
    boston = nuscenes.read_drive(simulated, BOSTON)
    assert sorted([*training.names, *validation.queries.names, *bs.queries.names]) == sorted(boston.names)
    assert set(bs.database.names) < set(training.names)
    late = np.append(validation.queries.times, bs.queries.times)
    assert late.min() - boston.times[0] > 105 * 86400 and len(validation.queries) == len(late) // 4
    assert len(son.database) + len(son.queries) == len(nuscenes.read_drive(simulated, ONE_NORTH))
    spare = len(nuscenes.read_drive(simulated, QUEENSTOWN)) - len(sq.database)
    assert spare >= 10 and len(sq.queries) == spare - spare // 10
    assert pdist(bs.database.positions).min() > 1 > cdist(bs.queries.positions, bs.database.positions).min(axis=1).max()


def test_partial_download_keeps_the_roles_and_new_scans_are_noticed(simulated, copy):
    complete = NuScenesDataModule(simulated).test_protocols()[0]
    absent = [*complete.database.names[::2], complete.queries.names[0]]
    for name in absent:
        (copy / f"samples/LIDAR_TOP/{name}.pcd.bin").unlink()
    partial = NuScenesDataModule(copy).test_protocols()[0]
    assert partial.partial and partial.queries.skipped == len(absent)
    assert partial.queries.names.tolist() == complete.queries.names[1:].tolist()
    assert partial.queries[0].cameras() == []
    shutil.copytree(simulated / "samples/LIDAR_TOP", copy / "v1.0-trainval01_blobs/samples/LIDAR_TOP")
    assert not NuScenesDataModule(copy).test_protocols()[0].partial


def test_nuscenes_is_read_across_versions_and_archive_folders(copy):
    expected = nuscenes.read_drive(copy, BOSTON).names.tolist()
    shutil.copytree(copy / "v1.0-trainval", copy / "v1.0-mini")
    shutil.move(copy / "v1.0-test", copy / "v1.0-test_meta/v1.0-test")
    assert nuscenes.read_drive(copy, BOSTON).names.tolist() == expected
    shutil.rmtree(copy / "v1.0-test_meta")
    data = NuScenesDataModule(copy)
    data.test_protocols()
    assert data.lacks_test_data


def test_sweeps_are_not_frames_and_changed_tables_are_read_again(copy):
    before = nuscenes.read_drive(copy, BOSTON)
    path = copy / "v1.0-trainval/sample_data.json"
    rows = json.loads(path.read_text())
    rows[0]["is_key_frame"] = False
    path.write_text(json.dumps(rows))
    assert nuscenes.read_drive(copy, BOSTON).names.tolist() == before.names[1:].tolist()


@pytest.mark.parametrize(
    ("table", "size", "cause"),
    [("sample_data", 999, "not a nuScenes table"), ("log", 9, "not a nuScenes table"), ("ego_pose", 2**33, "limit")],
)
def test_broken_tables_are_refused(copy, table, size, cause):
    with (copy / f"v1.0-trainval/{table}.json").open("r+b") as file:
        file.truncate(size)
    assert BOSTON in nuscenes.list_drives(copy)
    with pytest.raises(DataError, match=rf"{table}\.json: .*{cause}"):
        nuscenes.read_drive(copy, BOSTON)


@pytest.mark.slow
def test_the_nuscenes_config_scores_each_map(simulated, fit_and_test):
    metrics = fit_and_test(CONFIG, simulated)
    assert all(metrics[f"{name}/queries"] for name in ("BS", "SON", "SQ")) and not metrics["partial"]
