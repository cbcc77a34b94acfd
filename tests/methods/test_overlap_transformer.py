import os
import pickle
import subprocess
import sys

import numpy as np
import pytest
import torch

import placerec
from placerec.datasets.synthetic.demo import SENSOR
from placerec.methods.checkpoint import header
from placerec.methods.overlap_transformer import ImageSettings, OverlapTransformer
from placerec.nn.losses import triplet_loss
from placerec.nn.overlap_transformer import NetworkSettings, OverlapTransformerNetwork
from tests.support.builders import RandomScans

SMALL = {"token_width": 16, "feature_width": 32, "clusters": 4, "descriptor_size": 24}
SCAN = RandomScans().points(0)


@pytest.fixture
def model():
    torch.manual_seed(0)
    model = OverlapTransformer(ImageSettings(width=40, values="log"), NetworkSettings(**SMALL, batch_norm=True))
    model.build(SENSOR)
    return model


@pytest.fixture
def stored(model):
    return {"placerec": header(model.name, model.stored_settings()), "state_dict": model.state_dict()}


def rows_that_matter(encoder, height):
    torch.manual_seed(0)
    network = OverlapTransformerNetwork(NetworkSettings(encoder, **SMALL), height)
    claimed, network.rows = network.rows, height
    images = torch.rand(2, height, 20, requires_grad=True)
    network(images)[:, 0].sum().backward()
    return claimed, images.grad.abs().sum(dim=(0, 2)).nonzero().flatten().tolist()


@pytest.mark.parametrize(("encoder", "height", "rows"), [("kitti", 64, 27), ("haomo", 32, 30)])
def test_official_encoders_read_only_their_top_rows(encoder, height, rows):
    assert rows_that_matter(encoder, height) == (rows, list(range(rows)))


@pytest.mark.parametrize("height", [1, 4, 5, 16, 31, 32, 40, 64, 127, 128])
def test_the_derived_encoder_reads_every_row(height):
    assert rows_that_matter("derived", height) == (height, list(range(height)))


@pytest.mark.parametrize("blocks", [0, 1, 3])
def test_a_column_roll_leaves_the_descriptor_unchanged(blocks):
    network = OverlapTransformerNetwork(NetworkSettings(transformer_blocks=blocks, **SMALL), 16).eval()
    images = 50 * torch.rand(2, 16, 60)
    assert len(network.transformer) == blocks
    torch.testing.assert_close(network(images.roll(17, dims=2)), network(images))
    assert not torch.allclose(network(images.roll(1, dims=1)), network(images), atol=1e-4)


def test_the_triplet_loss_matches_a_worked_example():
    angles = torch.tensor([0.0, 60, 90, 90, 120, 180]).deg2rad()  # squared distances from the first: 1, 2, 2, 3, 4
    descriptors = torch.stack([angles.cos(), angles.sin()], dim=1)
    positive, negative = torch.zeros(2, 6, 6, dtype=torch.bool)
    positive[0, 1:3] = negative[0, 3:] = True
    positive[1, 0] = negative[5, 4] = True  # a query with no negative, and one with no positive
    assert triplet_loss(descriptors, positive, negative, margin=1.5, negatives=6) == pytest.approx(1.5 + 0.5)
    assert triplet_loss(descriptors, positive, negative, margin=1.5, negatives=1) == pytest.approx(1.5)


def test_a_batch_without_a_triplet_has_a_zero_gradient():
    descriptors, nothing = torch.eye(3, requires_grad=True), torch.zeros(3, 3, dtype=torch.bool)
    triplet_loss(descriptors, nothing, ~nothing, margin=3, negatives=6).backward()
    assert (descriptors.grad == 0).all()


@pytest.mark.slow
def test_describe_follows_the_weights(model):
    before = model.describe(SCAN)
    assert (before.shape, before.dtype) == ((24,), np.float32)
    assert np.linalg.norm(before) == pytest.approx(1, abs=1e-5)
    assert np.linalg.norm(before - model.describe(SCAN, exact=True)) < 0.03
    assert model.network.training

    with torch.no_grad():
        model.network.netvlad.project.weight.neg_()
    after = model.describe(SCAN)
    assert np.linalg.norm(after - before) > 1
    np.testing.assert_array_equal(pickle.loads(pickle.dumps(model)).describe(SCAN), after)


def test_describe_takes_scans_as_users_hold_them(model):
    expected = model.describe(SCAN, exact=True)
    with_gaps = np.vstack([SCAN, np.full((5, 4), np.nan), np.zeros((5, 4)), [[np.inf, 1, np.nan, 0], [3e38] * 4]])
    for scan in (with_gaps, SCAN[:, :3], np.asfortranarray(SCAN), SCAN.tolist()):
        np.testing.assert_array_equal(model.describe(scan, exact=True), expected)


@pytest.mark.parametrize("scan", [np.empty((0, 4)), np.full((9, 4), np.nan), SCAN.T, SCAN.ravel()])
def test_describe_refuses_what_is_not_a_scan(model, scan):
    with pytest.raises(placerec.DataError):
        model.describe(scan)


def test_a_checkpoint_restores_the_preprocessing(model, stored, tmp_path):
    torch.save(stored, tmp_path / "a.ckpt")
    loaded = placerec.load(tmp_path / "a.ckpt")
    assert loaded.preprocess == model.preprocess
    np.testing.assert_array_equal(loaded.describe(SCAN, exact=True), model.describe(SCAN, exact=True))


class Foreign:
    def __reduce__(self):
        return os.mkdir, ("foreign-code-ran",)


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda c: c.update(extra=Foreign()), "foreign code"),
        (lambda c: c["placerec"].update(method="this.Zen"), "names the method 'this.Zen'"),
        (lambda c: c["placerec"].update(format_version=99), "Upgrade placerec"),
        (lambda c: c["placerec"]["settings"]["network"].update(clusters=10**9), "do not make"),
        (lambda c: c["placerec"]["settings"]["image"].update(class_path="this"), "do not make"),
        (lambda c: c["placerec"]["settings"]["image"].update(values="other"), "do not make"),
        (lambda c: c["state_dict"].popitem(), "do not make"),
        (lambda c: c.update(placerec=None, hyper_parameters={"_class_path": "this.Zen"}), "neither"),
    ],
)
def test_a_bad_checkpoint_is_refused(stored, spoil, message, refusal, tmp_path):
    spoil(stored)
    torch.save(stored, "bad.ckpt")
    with pytest.raises(placerec.CheckpointError, match=message):
        placerec.load("bad.ckpt")
    assert "bad.ckpt" in refusal("test", "--config", "overlap_transformer_kitti", "--ckpt_path", "bad.ckpt")
    assert "this" not in sys.modules
    assert [path.name for path in tmp_path.iterdir()] == ["bad.ckpt"]


@pytest.mark.parametrize("length", [0, 5, 2000])
def test_a_truncated_checkpoint_is_refused(stored, tmp_path, length):
    torch.save(stored, path := tmp_path / "cut.ckpt")
    os.truncate(path, length)
    with pytest.raises(placerec.CheckpointError, match="truncated"):
        placerec.load(path)


@pytest.mark.slow
def test_loading_imports_no_training_package(stored, tmp_path):
    torch.save(stored, tmp_path / "a.ckpt")
    code = (
        "import placerec, sys; placerec.load('a.ckpt'); sys.exit(bool({'datamodules', 'callbacks'} & {*sys.modules}))"
    )
    subprocess.run([sys.executable, "-c", code], cwd=tmp_path, check=True)


@pytest.mark.slow
def test_a_forked_worker_survives_a_discarded_model():
    code = """
import gc, os, signal, sys, torch
from placerec.inference.runtime import fast_runner

gc.disable()
garbage = [fast_runner(torch.nn.Linear(8, 8), torch.ones(1, 8).numpy())]
garbage[0](torch.ones(1, 8).numpy())
garbage.append(garbage)
del garbage
if not (worker := os.fork()):
    signal.alarm(20)
    gc.collect()
    os._exit(0)
sys.exit(bool(os.waitpid(worker, 0)[1]))
"""
    subprocess.run([sys.executable, "-c", code], check=True)
