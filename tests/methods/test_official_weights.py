import json

import numpy as np
import pytest
import torch

import placerec
from tests.support.builders import official_checkpoint


@pytest.fixture(scope="module")
def expected(shared):
    return np.load(shared / "expected/overlap_transformer.npz")


@pytest.fixture(scope="module")
def kitti_weights(shared, tmp_path_factory):
    return official_checkpoint(shared, "kitti", tmp_path_factory.mktemp("official") / "kitti.pth.tar")


@pytest.fixture(scope="module")
def kitti_model(kitti_weights):
    return placerec.load(kitti_weights)


def worst_distance(ours, theirs):
    return np.linalg.norm(np.asarray(ours) - theirs, axis=1).max()


@torch.no_grad()
def test_the_kitti_weights_give_the_official_descriptors(kitti_model, expected):
    images = torch.from_numpy(np.rint(expected["range_images"]).clip(min=0))
    assert worst_distance(kitti_model(images), expected["kitti_descriptors"]) < 1e-4
    assert worst_distance(kitti_model(images.roll(123, dims=2)), expected["kitti_descriptors"]) < 1e-4


@pytest.mark.slow
@torch.no_grad()
def test_the_haomo_weights_give_the_official_descriptors(shared, expected, tmp_path):
    model = placerec.load(official_checkpoint(shared, "haomo", tmp_path / "haomo.pth.tar"))
    assert (
        worst_distance(model(torch.from_numpy(expected["range_images"][:, ::2])), expected["haomo_descriptors"]) < 1e-4
    )
    assert (model.preprocess.projection.height, model.preprocess.values) == (32, "metres")


@pytest.mark.slow
def test_describing_raw_points_gives_the_official_descriptors(shared, kitti_model, expected):
    scans = [placerec.read_scan(shared / f"kitti/sequences/00/velodyne/{n:06d}.bin") for n in expected["frames"]]
    assert worst_distance([kitti_model.describe(scan) for scan in scans], expected["kitti_descriptors"]) < 0.012
    exact = [kitti_model.describe(scan, exact=True) for scan in scans]
    assert worst_distance(exact, expected["kitti_descriptors"]) < 0.002


@pytest.mark.slow
def test_describe_stays_close_on_narrow_and_thinned_scans(shared, kitti_model):
    scan = placerec.read_scan(shared / "kitti/sequences/00/velodyne/000000.bin")
    azimuths = np.abs(np.degrees(np.arctan2(scan[:, 1], scan[:, 0])))
    scans = [scan, scan[azimuths < 178], scan[azimuths < 135], scan[::7], scan * 0.3]
    assert worst_distance(kitti_model.describe_batch(scans), kitti_model.describe_batch(scans, exact=True)) < 0.012


@pytest.mark.slow
def test_command_line_takes_the_preprocessing_from_the_weights(shared, kitti_weights, expected, run):
    options = "--config", "overlap_transformer_kitti", "--data.root", shared / "kitti", "--ckpt_path", kitti_weights
    results = json.loads(run("test", *options))
    assert (results["queries"], results["partial"], results["synthetic"]) == (1, True, False)

    saved = np.load(run("predict", *options, "--model.image.values", "log").strip())
    rows = [saved["names"].tolist().index(f"{frame:06d}") for frame in expected["frames"]]
    assert worst_distance(saved["descriptors"][rows], expected["kitti_descriptors"]) < 0.002
