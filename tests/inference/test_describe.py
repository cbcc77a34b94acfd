"""`describe` and `describe_batch` through the device's projection, against float32 on the CPU."""

import copy
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch

import placerec
from placerec.errors import DataError
from placerec.inference import describer
from placerec.io.scans import read_scan
from placerec.methods.base import Method
from placerec.methods.overlap_transformer import RangeImagePreprocessor
from placerec.nn.denoising.flow import integrate, unrolled
from tests.inference.scans import clav, overlap_transformer, town_scans
from tests.support.builders import official_checkpoint


@pytest.fixture
def scans(device, monkeypatch):
    """On the CPU, models are sent down the GPU's route too, and compute there in float32."""
    if device == "cpu":
        monkeypatch.setattr(Method, "_device_describer", lambda self: self._kept("test", self.make_device_describer))
        monkeypatch.setattr(describer, "runs_in_bfloat16", lambda _: False)
    return town_scans(5, 1901 if device == "cuda" else 331)


def distances(a, b):
    return np.linalg.norm(a - b, axis=-1)


def assert_describes(found, expected, tolerance):
    assert found.dtype == np.float32 and found.shape == expected.shape
    assert distances(found, expected).max() < tolerance
    # Random weights put all descriptors close together, so each must also be nearest to its own.
    assert (expected[distances(found[:, None], expected).argmin(axis=1)] == expected).all()


@pytest.mark.slow
@pytest.mark.parametrize("build", [overlap_transformer, clav])
def test_one_scan_and_batches_agree_with_the_cpu(build, scans, device):
    model, tolerance = build(full=device == "cuda"), 0.02 if device == "cuda" else 1e-3
    # Each kind of input, and lengths that need other graphs or leave stale points in a buffer.
    scans += [scans[0][::2], scans[1][:, :3].astype(float) * 0.8, np.vstack([scans[2][:5000], [[np.nan] * 4, [0] * 4]])]
    expected = model.describe_batch(scans, exact=True)
    model.to(device)
    assert_describes(model.describe_batch(scans, exact=True), expected, 1e-3)
    singles = np.stack([model.describe(scan) for scan in scans])
    assert_describes(singles, expected, tolerance)
    order = np.random.default_rng(0).integers(len(scans), size=107)  # more batches than lanes, and a short last one
    assert_describes(model.describe_batch(scans[index] for index in order), expected[order], tolerance)
    with ThreadPoolExecutor(4) as threads:
        np.testing.assert_allclose(list(threads.map(model.describe, scans)), singles, atol=1e-6)


@pytest.mark.parametrize(
    "denoiser", [{"kind": kind} for kind in ("bridge", "ddpm", "unet", "none")] + [{"steps": 3, "max_tokens": 12}]
)
def test_each_denoiser_gives_the_exact_descriptors_in_a_batch(denoiser, scans, device):
    model = clav(full=False, solver="heun", **denoiser)
    expected = model.describe_batch(scans[:2], exact=True)
    assert_describes(model.to(device).describe_batch(scans[:2]), expected, 0.02 if device == "cuda" else 1e-3)


@pytest.mark.slow
def test_mixed_precision_is_within_the_official_descriptors_tolerance(shared, device, tmp_path, monkeypatch):
    if device == "cpu":
        monkeypatch.setattr(describer, "runs_in_bfloat16", lambda _: True)
    expected = np.load(shared / "expected/overlap_transformer.npz")
    model = placerec.load(official_checkpoint(shared, "kitti", tmp_path / "kitti.pth.tar")).to(device)
    scans = [read_scan(shared / f"kitti/sequences/00/velodyne/{frame:06d}.bin") for frame in expected["frames"]]
    assert distances(model.make_device_describer()(scans), expected["kitti_descriptors"]).max() < 0.012
    assert all(parameter.dtype == torch.float32 for parameter in model.parameters())


def test_describe_follows_new_weights_and_survives_copies_and_the_callers_modes(scans, device):
    model = overlap_transformer(full=False).to(device)
    with torch.inference_mode(), torch.autocast(device):
        before = model.describe(scans[0])
    np.testing.assert_allclose(model.describe(scans[0]), before, atol=1e-6)
    np.testing.assert_allclose(copy.deepcopy(model).describe(scans[0]), before, atol=1e-6)
    model.load_state_dict(overlap_transformer(full=False).state_dict())
    after = model.describe(scans[0])
    assert distances(after, before) > 0.5 and distances(after, model.describe(scans[0], exact=True)) < 0.05


def test_a_bad_scan_in_a_batch_is_named_and_later_batches_still_work(scans, device):
    model = overlap_transformer(full=False).to(device)
    expected = model.describe_batch(scans)
    with pytest.raises(DataError, match="Scan 40 of the batch: The scan has no valid points"):
        model.describe_batch([*scans * 8, np.zeros((9, 4))])
    with pytest.raises(DataError, match="holds no scan"):
        model.describe_batch([])
    with pytest.raises(DataError, match="no valid points"):
        model.describe(np.full((9, 3), np.nan))
    np.testing.assert_allclose(model.describe_batch(scans), expected, atol=1e-6)


def test_a_subclasss_preprocessing_is_not_replaced():
    class Mirrored(RangeImagePreprocessor):
        def __call__(self, frame):
            return super().__call__(frame)[::-1].copy()

    model = overlap_transformer(full=False)
    model.preprocess = Mirrored(**vars(model.preprocess))
    assert model.make_device_describer() is None


def test_on_a_cpu_a_batch_is_its_scans_one_by_one():
    scans = town_scans(3, 331)
    for model in (overlap_transformer(full=False), placerec.load()):
        np.testing.assert_array_equal(model.describe_batch(iter(scans)), [model.describe(scan) for scan in scans])


def test_padding_and_batches_are_bounded():
    lengths = 1, 16384, 16385, 98304, 98305, 131072
    assert [describer.padded_length(n) for n in lengths] == [16384, 16384, 24576, 98304, 131072, 131072]
    scans = [range(n) for n in (10, 10, 10, 10, 5_000_000, 10, 10)]
    assert [len(batch) for batch in describer._batches(scans, 3)] == [3, 1, 1, 2]


@pytest.mark.parametrize("solver", ["euler", "heun"])
def test_the_unrolled_solver_is_torchdiffeqs(solver, device):
    def field(t, z):
        return (3 * t * z).sin() + t

    start = torch.randn(4, 5)
    found = unrolled(field, start.to(device), torch.linspace(0, 1, 8, device=device), solver)
    torch.testing.assert_close(found.cpu(), integrate(field, start, 7, solver))
