"""`describe` from threads, after a fork, in the caller's modes, in a subclass and after the weights change."""

import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import torch

from placerec.datasets import kitti
from placerec.datasets.drive import Frame
from placerec.methods.overlap_transformer import ImageSettings, OverlapTransformer
from placerec.nn.overlap_transformer import NetworkSettings
from tests.inference.scans import clav, town_scans


@pytest.fixture(scope="module")
def scans():
    return town_scans(4, 101)


def small_model(method=OverlapTransformer):
    torch.manual_seed(0)
    network = NetworkSettings(token_width=16, feature_width=32, clusters=4, descriptor_size=32, batch_norm=True)
    model = method(ImageSettings(height=8, width=30, values="log"), network)
    model.build(kitti.SENSOR)
    return model


def error(model, scan):
    return np.linalg.norm(model.describe(scan) - model.describe(scan, exact=True))


@pytest.mark.slow
@pytest.mark.parametrize("build", [small_model, lambda: clav(full=False)], ids=["overlap_transformer", "clav"])
def test_threads_may_make_the_first_call_together(build, scans):
    model = build()
    with ThreadPoolExecutor(4) as threads:
        found = list(threads.map(model.describe, scans))
    np.testing.assert_allclose(found, model.describe_batch(scans), atol=1e-6)


def test_threads_never_meet_the_network_in_training_mode(scans):
    model = small_model().train()
    expected = model.describe_batch(scans * 25, exact=True)
    with ThreadPoolExecutor(4) as threads:
        found = list(threads.map(lambda scan: model.describe(scan, exact=True), scans * 25))
    np.testing.assert_allclose(found, expected, atol=1e-5)
    assert model.network.training


@pytest.mark.parametrize("mode", [torch.inference_mode, lambda: torch.autocast("cpu")], ids=["inference", "autocast"])
def test_a_model_may_be_made_and_used_in_the_callers_mode(mode, scans):
    with mode():
        assert error(small_model(), scans[0]) < 0.05


@pytest.mark.slow
def test_describe_notices_new_batch_statistics(scans):
    model = small_model().train()
    before = model.describe(scans[0])
    with torch.no_grad():
        for _ in range(20):
            model(torch.from_numpy(np.stack([model.preprocess(Frame(scan)) for scan in scans])))
    assert error(model, scans[0]) < np.linalg.norm(model.describe(scans[0], exact=True) - before) / 3


@pytest.mark.slow
def test_describe_notices_a_second_training_of_the_same_length(scans):
    model = small_model()
    model._trainer = SimpleNamespace(global_step=10)
    before = model.describe(scans[0])
    model.network.netvlad.project.weight.data.neg_()  # like a fused optimiser, this raises no version
    model._trainer = SimpleNamespace(global_step=10, run="second")
    assert np.linalg.norm(model.describe(scans[0]) - before) > 0.5 and error(model, scans[0]) < 0.05


@pytest.mark.parametrize("exact", [False, True])
def test_a_subclass_describes_by_its_own_forward(exact, scans):
    class Negated(OverlapTransformer):
        def forward(self, inputs):
            return -super().forward(inputs)

    model = small_model(Negated).eval()
    tested = model.test_step({"inputs": torch.from_numpy(model.preprocess(Frame(scans[0])))[None]})
    np.testing.assert_allclose(model.describe_batch(scans[:1], exact=exact), tested.detach(), atol=1e-5)


@pytest.mark.slow
def test_a_forked_child_describes_with_its_parents_model_and_with_its_own():
    script = """
import multiprocessing, numpy as np, torch
from tests.methods.test_sharing import small_model, town_scans

torch.set_num_threads(2)
scan, inherited = town_scans(1, 101)[0], small_model()
expected = inherited.describe(scan)

def describe():
    return inherited.describe(scan), small_model().describe(scan)

with multiprocessing.get_context("fork").Pool(1, torch.set_num_threads, [1]) as pool:
    assert np.linalg.norm(pool.apply_async(describe).get(120) - expected, axis=1).max() < 0.05
"""
    subprocess.run([sys.executable, "-c", script], check=True, cwd=Path(__file__).parents[2])
