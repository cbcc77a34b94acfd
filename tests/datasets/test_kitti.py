import json
import pickle
import shutil
from dataclasses import replace

import numpy as np
import pytest
import yaml
from scipy.spatial import KDTree

from datamodules.kitti import KittiDataModule
from placerec.cli import main
from placerec.datasets import kitti
from placerec.datasets.pooled import parts_of, worlds_of
from placerec.errors import ConfigError, DataError
from placerec.geometry.transforms import pose, rotation_from_rpy
from placerec.retrieval.evaluation import random_recall
from placerec.retrieval.matching import MatchRule, pair_overlaps
from placerec.training.configs import find_config

TR = "Tr: 0 -1 0 0 0 0 -1 0 1 0 0 0\n"


def write(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content.encode() if isinstance(content, str) else content)


def forward_poses(count, step=1):
    return "".join(f"1 0 0 0 0 1 0 0 0 0 1 {step * frame}\n" for frame in range(count))


def write_sequence(root, scans="", calib="", poses="", frames=range(4)):
    """Four frames, a metre apart. Each part goes into its own subfolder of `root`."""
    for frame in frames:
        write(root / scans / f"sequences/00/velodyne/{frame:06d}.bin", np.float32([frame + 1, 0, 0, 0.5]).tobytes())
    write(root / calib / "sequences/00/calib.txt", TR)
    write(root / poses / "poses/00.txt", forward_poses(4))
    return root / scans / "sequences/00"


@pytest.fixture(scope="module")
def real(shared):
    return kitti.read_drive(shared / "kitti", "00")


def test_real_sample_is_a_partial_download(shared, real):
    assert kitti.list_drives(shared / "kitti") == ["00", "08"]
    assert "10 frames found, 4531 skipped" in real.summary()
    assert real.times[1] == pytest.approx(0.5, abs=0.03)


def test_real_scan_has_the_published_values(real):
    points = real[0].points
    ranges = np.linalg.norm(points[:, :3], axis=1)
    assert points.shape == (124_668, 4)
    assert (ranges.min(), ranges.max()) == pytest.approx((1.35, 79.7), abs=0.05)
    assert (points[:, 3].min(), points[:, 3].max()) == pytest.approx((0, 0.99))
    road_ahead = points[(np.abs(points[:, 1]) < 1) & (points[:, 0] > 4) & (points[:, 0] < 8)]
    assert np.median(road_ahead[:, 2]) == pytest.approx(-1.73, abs=0.1)


def test_real_vehicle_travels_along_x_with_z_up(real):
    for frame in (0, 5, 7):
        step = (np.linalg.inv(real.T_world_lidar[frame]) @ real.T_world_lidar[frame + 1])[:3, 3]
        assert step[0] > 0.9 * np.linalg.norm(step)
    assert (real.T_world_lidar[:, 2, 2] > 0.99).all()


def test_real_neighbours_overlap_under_their_poses_only(real):
    pairs = np.array([[5, 6], [7, 8]])  # frames 94/95 and 198/199
    assert (pair_overlaps(real, real, pairs) > 0.8).all()
    inverted = replace(real, T_world_lidar=np.linalg.inv(real.T_world_lidar))
    assert (pair_overlaps(inverted, inverted, pairs) < 0.5).all()


def test_real_camera_has_the_published_calibration(shared, real):
    (camera,) = real[0].cameras()
    assert camera.name == "image_3" and camera.image().shape == (376, 1241, 3)
    np.testing.assert_allclose(camera.K, [[718.856, 0, 607.1928], [0, 718.856, 185.2157], [0, 0, 1]])
    calibration = kitti.find_calibration(shared / "kitti", "00")[1]
    np.testing.assert_allclose(calibration["P2"][:, 3], [45.38225, -0.1130887, 0.003779761])
    np.testing.assert_allclose(calibration["Tr"][2], [0.999974, 0.000486, -0.007207, -0.292197], atol=1e-6)
    u, v, depth = calibration["P3"] @ np.append(calibration["Tr"] @ [10, 2, -1, 1], 1)
    np.testing.assert_allclose(camera.project(np.array([[10.0, 2, -1]]))[0], [[u / depth, v / depth]])
    assert not real[3].cameras()
    assert pickle.loads(pickle.dumps(real))[0].cameras()[0].name == "image_3"


def test_real_lidar_lines_up_with_the_images(real):
    """Reflectance tells most about brightness under the calibration, less without the baseline or 1° off."""
    views = [(real[i].points, real[i].cameras()[0], real[i].cameras()[0].image().mean(axis=2)) for i in range(3)]

    def mutual_information(degrees, shift):
        total = 0
        for points, camera, grey in views:
            error = pose(rotation_from_rpy(np.radians(degrees)), np.array([shift, 0, 0]))
            ahead = points[points[:, 0] > 2]
            pixels = replace(camera, T_camera_lidar=error @ camera.T_camera_lidar).project(ahead)[0].round()
            seen = ((pixels >= 0) & (pixels < grey.shape[::-1])).all(axis=1)
            u, v = pixels[seen].astype(int).T
            joint = np.histogram2d(grey[v, u], ahead[seen, 3], 16)[0] / seen.sum()
            independent = np.outer(joint.sum(axis=1), joint.sum(axis=0))
            total += (joint[joint > 0] * np.log(joint[joint > 0] / independent[joint > 0])).sum()
        return total

    errors = [([0, 0, 0], 0.47), ([0, 0, 0], -0.47), *((turn, 0) for turn in [*np.eye(3)[:2], *-np.eye(3)[:2]])]
    assert mutual_information([0, 0, 0], 0) > max(mutual_information(*error) for error in errors)


@pytest.mark.parametrize("level", ["", "dataset", "dataset/sequences", "dataset/sequences/00"])
def test_the_kitti_root_may_be_any_level_of_its_folders(tmp_path, level):
    write_sequence(tmp_path / "dataset")
    assert kitti.list_drives(tmp_path / level) == ["00"]
    np.testing.assert_allclose(kitti.read_drive(tmp_path / level, "00").positions[3], [3, 0, 0])


@pytest.mark.parametrize("level", ["", "data_odometry_velodyne", "data_odometry_velodyne/dataset"])
def test_kitti_is_read_from_separately_unpacked_archives(tmp_path, level):
    write_sequence(tmp_path, *(f"data_odometry_{part}/dataset" for part in ("velodyne", "calib", "poses")))
    write(tmp_path / "data_odometry_velodyne/dataset/sequences/00/calib.txt", "P2: " + "1 " * 12)
    np.testing.assert_allclose(kitti.read_drive(tmp_path / level, "00").positions[3], [3, 0, 0])


def test_other_folders_are_not_mistaken_for_kitti(tmp_path):
    write(tmp_path / "00/velodyne/000000.bin", bytes(16))
    write(tmp_path / "00/poses.txt", forward_poses(1))
    write_sequence(tmp_path / "another_dataset")
    assert kitti.list_drives(tmp_path) == kitti.list_drives(tmp_path / "00") == kitti.list_drives(tmp_path / "x") == []
    write(tmp_path / "00/calib.txt", TR)
    assert len(kitti.read_drive(tmp_path, "00")) == 1


def test_choice_of_poses_is_recorded(tmp_path):
    refined = write_sequence(tmp_path) / "poses.txt"
    write(refined, forward_poses(4, step=2))
    assert kitti.read_drive(tmp_path, "00").pose_origin == str(tmp_path / "poses/00.txt")
    assert kitti.read_drive(tmp_path, "00", "semantic_kitti").positions[1, 0] == 2
    shutil.rmtree(tmp_path / "poses")
    assert kitti.read_drive(tmp_path, "00").pose_origin == str(refined)
    with pytest.raises(DataError, match="data_odometry_poses"):
        kitti.read_drive(tmp_path, "00", "odometry")


def test_a_kitti_sequence_is_read_despite_gaps_stray_files_and_missing_times(tmp_path):
    folder = write_sequence(tmp_path, frames=[1, 3])
    for stray in ("00/velodyne/._000000.bin", "00/velodyne/000001 (1).bin", "11/velodyne/000000.bin"):
        write(tmp_path / "sequences" / stray, bytes(16))
    write(folder / "calib.txt", "\ufeff# mine\r\n\r\n" + TR.replace(" ", ",\t").replace("\n", "\r\n"))
    drive = kitti.read_drive(tmp_path, "00")
    assert kitti.list_drives(tmp_path) == ["00"]
    assert (drive.numbers.tolist(), drive.skipped) == ([1, 3], 2)
    assert (drive[1].points[0, 0], drive.positions[1, 0], drive.times[1]) == pytest.approx((4, 3, 0.3))


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("sequences/00/calib.txt", "P0: " + "1 " * 12, "no line Tr"),
        ("sequences/00/calib.txt", "Tr: 1 0 0", "line 1: Tr must be 12 numbers"),
        ("sequences/00/calib.txt", "Tr: " + "1 " * 12, "not a rigid"),
        ("sequences/00/calib.txt", " " * (2**20 + 1), "past the limit"),
        ("sequences/00/times.txt", "0\n1\n", "4 poses, but .* 2 times"),
        ("sequences/00/velodyne/1.bin", bytes(16), "same number"),
        ("poses/00.txt", forward_poses(3), "3 poses, but the scans go up to number 3"),
    ],
    ids=range(7),
)
def test_faulty_files_are_named(tmp_path, name, content, message):
    write_sequence(tmp_path)
    write(tmp_path / name, content)
    with pytest.raises(DataError, match=message):
        kitti.read_drive(tmp_path, "00")


@pytest.fixture(scope="module")
def real_trajectories(shared, tmp_path_factory):
    """The real poses, with an empty file in place of every scan."""
    root = tmp_path_factory.mktemp("kitti")
    (root / "poses").symlink_to(shared / "kitti/poses")
    for path in (root / "poses").iterdir():
        folder = root / "sequences" / path.stem
        write(folder / "calib.txt", (shared / "kitti/sequences" / path.stem / "calib.txt").read_bytes())
        (folder / "velodyne").mkdir()
        for frame in range(len(path.read_text().splitlines())):
            (folder / f"velodyne/{frame:06d}.bin").touch()
    return root


def with_variants(root, *names):
    settings = {}
    for name in names:
        settings |= yaml.safe_load(find_config(f"variants/{name}").read_text())["data"]["init_args"]
    return KittiDataModule(root, **{k: MatchRule(**v) if isinstance(v, dict) else v for k, v in settings.items()})


@pytest.mark.slow
def test_the_bevplace_split_has_the_expected_counts_on_real_trajectories(real_trajectories):
    data = with_variants(real_trajectories, "kitti_bevplace")
    sets = {protocol.name: protocol for protocol in data.test_protocols()}
    assert {name: len(p.database) for name, p in sets.items()} == {
        "00": 3000, "02": 3400, "05": 1000, "06": 600, "08": 1000
    }  # fmt: skip
    assert [sets[name].has_match.sum() for name in ("00", "05", "06")] == [682, 446, 270]
    assert not {drive.world for drive in data.training_drives()} & {p.queries.world for p in sets.values()}
    (database,) = KittiDataModule(real_trajectories, protocol="bevplace", train=[0]).training_drives()
    assert database.numbers.max() == 2999


@pytest.mark.slow
def test_clavs_pooled_database_has_the_expected_size_on_real_trajectories(real_trajectories):
    data = with_variants(real_trajectories, "kitti_clav", "clav_protocol")
    data.setup("test")
    sets = {protocol.name: protocol for protocol in data.protocols}
    assert [name for name, protocol in sets.items() if protocol.in_headline] == ["rain", "fog", "snow"]
    fog = sets["fog"]
    assert len(fog.database) == 919 and fog.queries.names.tolist() == fog.database.names.tolist()
    random = [random_recall(fog.searchable, fog.truth, fog.has_match, n) for n in (1, 5)]
    assert random == pytest.approx([0.007, 0.037], abs=0.001)
    # Every sequence starts at the origin, and yet a frame matches only its own sequence's.
    queries, matches = fog.truth.nonzero()
    assert (worlds_of(fog.queries)[queries] == worlds_of(fog.database)[matches]).all()
    for stretch, training in zip(parts_of(fog.queries), data.training_drives(), strict=True):
        whole = data.read(stretch.name[-2:])
        assert whole.travelled[stretch.numbers[-1]] / whole.travelled[-1] == pytest.approx(0.2, abs=0.02)
        assert len(training) > len(whole) / 2
        assert KDTree(training.positions).query(stretch.positions)[0].min() >= 50


@pytest.mark.slow
def test_clavs_loop_closure_set_has_real_revisits_and_is_neither_trained_nor_validated_on(real_trajectories):
    data = with_variants(real_trajectories, "kitti_clav")
    (loops,) = (protocol for protocol in data.test_protocols() if not protocol.in_headline)
    queries, matches = loops.truth.nonzero()
    assert (
        loops.has_match.sum() > 700 and (loops.queries.numbers[queries] - loops.database.numbers[matches]).min() > 100
    )
    fitted = [*data.training_drives(), *(protocol.queries for protocol in data.validation_protocols())]
    assert len(fitted) == 7 and loops.queries.name not in [drive.name for drive in fitted]


def test_a_sequence_may_not_leak_between_training_and_testing(tmp_path):
    assert with_variants(tmp_path, "kitti_paper_sequences").sequences["train"] == list(range(3, 11))
    for settings in (
        {"train": [0]},
        {"protocol": "clav", "validation": [0]},
        {"loops": [3]},
        {"protocol": "bevplace", "test": [1]},
    ):
        with pytest.raises(ConfigError):
            KittiDataModule(tmp_path, **settings)


@pytest.fixture(scope="module")
def simulated(tmp_path_factory):
    root = tmp_path_factory.mktemp("simulated") / "kitti"
    main(["simulate", str(root), "--image-scale", "0.05"])
    yield root
    shutil.rmtree(root)


@pytest.mark.slow
def test_the_simulated_stereo_pair_has_kittis_baseline(simulated):
    left, right = kitti.read_drive(simulated, "00")[0].cameras()
    assert left.image().shape == (19, 62, 3)
    np.testing.assert_allclose(left.T_camera_lidar[:3, 3] - right.T_camera_lidar[:3, 3], [0.53, 0, 0], atol=1e-6)


@pytest.mark.slow
def test_the_kitti_config_runs_on_the_simulated_layout(simulated, fit_and_test):
    metrics = fit_and_test("overlap_transformer_kitti", simulated)
    assert metrics["00/queries"] > 30 and metrics["synthetic"] and not metrics["partial"]


@pytest.mark.slow
def test_another_drive_under_kittis_names_is_not_the_benchmark(simulated, run):
    shutil.copytree(simulated, "own", ignore=shutil.ignore_patterns("SYNTHETIC", "image_*"))
    metrics = json.loads(run("test", "--config", "training_free_kitti", "--data.root", "own"))
    assert metrics["partial"] and not metrics["synthetic"] and not metrics["00/partial"]


def test_the_sequence_lengths_are_the_real_ones(shared):
    poses = shared.glob("kitti/poses/*.txt")
    assert {f"kitti/{path.stem}": len(path.read_bytes().splitlines()) for path in poses} == kitti.FRAMES


@pytest.mark.slow
def test_clavs_kitti_protocol_scores_each_weather(run, fit_and_test):
    run("simulate", "kitti", "--blocks", 3, "--spacing", 4, "--columns", 30, "--no-cameras")
    variants = "--config", "variants/kitti_clav", "--config", "variants/clav_protocol"
    metrics = fit_and_test("overlap_transformer_kitti", "kitti", *variants)
    assert metrics["fog/queries"] > 5 and metrics["partial"]  # most of its six sequences are absent
    assert metrics["recall@1"] == pytest.approx(
        np.mean([metrics[f"{kind}/recall@1"] for kind in ("rain", "fog", "snow")])
    )
    assert metrics["recall@1"] < metrics["clear/recall@1"] == 1 and metrics["loops_00/queries"] > 5
