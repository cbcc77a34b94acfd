"""The torch kernels against the numba ones, and against the official code's values."""

import subprocess
import sys
from dataclasses import replace
from itertools import product

import numpy as np
import pytest
import torch

from placerec.datasets import kitti
from placerec.datasets.drive import Frame
from placerec.device import overlap
from placerec.device.precision import full_float32
from placerec.device.projection import bev_images, range_images
from placerec.geometry.bev import BevProjection
from placerec.geometry.range_image import RangeProjection
from placerec.geometry.transforms import pose, rotation_from_rpy
from placerec.io.scans import read_scan, valid_points
from placerec.methods.overlap_transformer import RangeImagePreprocessor
from placerec.retrieval import matching
from placerec.retrieval.matching import MatchRule, pair_overlaps
from tests.builders import RandomScans, drive_through
from tests.gpu.scans import padded

NO_RETURN = np.array(
    [
        [np.nan, 1, 1, 1],
        [1, np.inf, 1, 1],
        [0, 0, 0, 1],
        [1, 1, np.inf, 1],
        [1e30, 0, 0, 1],
        [np.inf, np.nan, np.nan, 1],
    ],
    "f4",
)


def clouds(seed):
    rng = np.random.default_rng(seed)
    random = (rng.normal([0, 0, 0, 0.5], [15, 15, 3, 0.4], (n, 4)).astype(np.float32) for n in (9000, 2500))
    return [*(np.vstack([NO_RETURN, cloud]) for cloud in random), NO_RETURN]


def assert_same_bevs(scans, projection, device):
    for scan, image in zip(scans, bev_images(padded(scans, device), projection).cpu().numpy(), strict=True):
        difference = np.abs(image.astype(int) - projection(valid_points(scan)))
        assert not difference[..., [0, 2]].any()
        assert difference.max() <= 1 and difference.mean() < 1e-3  # a mean intensity can lie between two levels


def test_real_scans_match_the_official_code_and_numba(shared, device):
    expected = np.load(shared / "expected/overlap_transformer.npz")
    scans = [read_scan(shared / f"kitti/sequences/00/velodyne/{frame:06d}.bin") for frame in expected["frames"]]
    images = range_images(padded(scans, device), kitti.SENSOR.projection).cpu().numpy()
    assert np.mean(np.abs(images - expected["range_images"]) < 1e-4) >= 0.999
    assert np.mean(np.abs(images - [kitti.SENSOR.projection(scan) for scan in scans]) < 1e-4) >= 0.9995
    assert_same_bevs(scans, BevProjection(), device)

    drive = kitti.read_drive(shared / "kitti", "00")
    pairs = np.searchsorted(drive.numbers, expected["overlaps"][:, :2])
    overlaps = pair_overlaps(drive, drive, pairs, device=device)
    np.testing.assert_allclose(overlaps, expected["overlaps"][:, 2], atol=0.005)
    np.testing.assert_allclose(overlaps, pair_overlaps(drive, drive, pairs), atol=5e-4)


@pytest.mark.parametrize("seed", range(3))
def test_any_grid_and_pose(seed, device):
    rng, scans = np.random.default_rng(seed), clouds(seed)
    grid = RangeProjection(*map(int, rng.integers(8, 200, 2)), rng.uniform(1, 40), rng.uniform(-40, -1), 40.1)
    images = range_images(padded(scans, device), grid).cpu().numpy()
    assert np.mean(np.abs(images - [grid(scan) for scan in scans]) < 1e-4) > 0.999
    assert (images[2] == -1).all()

    poses = pose(rotation_from_rpy(rng.uniform(-3, 3, (3, 3))), rng.normal(size=(3, 3)))
    with torch.autocast(device):  # which must not reach the coordinates
        views = range_images(padded(scans[:1], device), grid, torch.from_numpy(poses).float().to(device))
    assert np.mean(np.abs(views.cpu().numpy() - [grid(scans[0], T) for T in poses]) < 1e-4) > 0.999
    assert_same_bevs(scans, BevProjection(int(rng.integers(20, 90)), 30.0, -2.0, 4.0, 7), device)


def test_a_bev_does_not_depend_on_the_order_of_its_sums(device):
    scan = clouds(0)[0]
    first, second = bev_images(padded([scan, scan[::-1]], device), BevProjection(size=8))
    assert first[..., 1].any() and torch.equal(first, second)


@pytest.mark.parametrize("values", ["whole_metres", "metres", "log"])
def test_pixel_values(values, device):
    preprocess, scans = RangeImagePreprocessor(RangeProjection(16, 90, 10, -10, 50), 11, values), clouds(0)
    inputs = preprocess.on_device(padded(scans, device)).cpu().numpy()
    assert inputs.dtype == np.float32
    assert np.mean(np.abs(inputs - [preprocess(Frame(scan)) for scan in scans]) < 1e-4) > 0.999


class OneScene(RandomScans):
    """The same points in each scan, so that overlap falls with distance. Scan 3 is empty."""

    def points(self, row):
        return clouds(0)[0][len(NO_RETURN) :][: 0 if row == 3 else 9000 - 500 * row]

    def fingerprint(self, row):
        return f"one scene:{row}"


@pytest.fixture
def drive():
    return replace(drive_through([(0.037 * step, 0.011 * step) for step in range(8)]), source=OneScene())


@pytest.mark.parametrize("denominator", ["query", "smaller"])
def test_overlaps_in_several_passes(denominator, drive, device, monkeypatch):
    monkeypatch.setattr(overlap, "_POINTS_AT_ONCE", 25_000)
    pairs = np.array(list(product(range(8), repeat=2)))
    expected = pair_overlaps(drive, drive, pairs, 0.5, denominator)
    assert np.isnan(expected).sum() == 15 and np.nanstd(expected) > 0.05
    np.testing.assert_allclose(pair_overlaps(drive, drive, pairs, 0.5, denominator, device), expected, atol=0.002)


def test_labels_are_the_cpus_even_if_the_device_rounds_otherwise(drive, device, monkeypatch):
    rule = MatchRule(min_overlap=float(pair_overlaps(drive, drive, np.array([[0, 2]]))[0]))
    monkeypatch.setattr(matching, "gpu_in_use", lambda: None)
    expected, exact, calls = rule.matches(drive, drive).toarray(), overlap.overlaps, []
    assert expected[0, 1] and not expected[0, 2]

    monkeypatch.setattr(matching, "gpu_in_use", lambda: device)
    monkeypatch.setattr(overlap, "overlaps", lambda *arguments: calls.append(1) or exact(*arguments) + 0.005)
    assert (rule.matches(drive, drive).toarray() == expected).all() and calls


def test_labelling_follows_the_process_onto_a_gpu_and_never_starts_one(device):
    script = f"""
import sys
from placerec.retrieval.matching import gpu_in_use
assert gpu_in_use() is None and "torch" not in sys.modules
import torch
assert gpu_in_use() is None
torch.ones(1, device="{device}")
print(gpu_in_use())
"""
    found = subprocess.run([sys.executable, "-c", script], check=True, capture_output=True, text=True).stdout
    assert found.strip() == {"cpu": "None", "cuda": "cuda:0"}[device]


def test_full_float32_is_not_tf32(device):
    images, weights = torch.randn(8, 64, 32, 32), torch.randn(64, 64, 3, 3)
    with torch.autocast(device), full_float32(torch.device(device)):
        found = torch.conv2d(images.to(device), weights.to(device)).cpu()
    expected = torch.conv2d(images.double(), weights.double())
    assert (found - expected).norm() / expected.norm() < 3e-5  # TF32 gives 3e-4


def test_tf32_comes_back_after_an_error():
    convolutions = torch.backends.cudnn.conv
    with pytest.raises(KeyError), full_float32(torch.device("cuda")):
        assert convolutions.fp32_precision == "ieee"
        raise KeyError
    assert convolutions.fp32_precision == "tf32" and torch.backends.cudnn.allow_tf32
