"""The estimates of `reproduce --list` count the work that the real code does."""

import re

import numpy as np
import pytest
import torch
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.utils.flop_counter import FlopCounterMode

from placerec.geometry.bev import BevProjection
from placerec.methods.clav import Clav
from placerec.methods.overlap_transformer import OverlapTransformer
from placerec.methods.vggt_mpr.engine import EngineSettings
from placerec.methods.vggt_mpr.fusion import FusionSettings
from placerec.methods.vggt_mpr.method import VggtMpr
from placerec.methods.vggt_mpr.views import ImageSettings
from placerec.nn.clav import HeadSettings
from placerec.nn.denoising.latent import DenoiserSettings
from placerec.nn.dinov2 import EncoderSettings
from placerec.papers.reproduction import hours, run_work
from placerec.papers.reproduction.frame_work import BFLOAT16, frame_work
from placerec.papers.reproduction.jobs import Job
from tests.methods.vggt_mpr.conftest import tiny_vggt, tiny_weights  # noqa: F401
from tests.support.jobs import tiny_fit


def assert_counted_as_it_runs(make, inputs):
    """The encoder and the rest are compared apart, so that neither hides an error in the other."""
    work, method = frame_work(make(), None, BFLOAT16), make()
    method.build(None)
    with torch.no_grad(), sdpa_kernel(SDPBackend.MATH), FlopCounterMode(display=False) as counter:
        method.eval().network(inputs(method))
    by_module = {name: sum(flops.values()) for name, flops in counter.get_flop_counts().items()}
    rest = sum(flops for name, flops in by_module.items() if re.fullmatch(r"\w+\.(fusion|denoiser|head)", name))
    assert work.describing.sum() == pytest.approx(rest, rel=0.05)
    assert work.frozen_in_test.sum() == pytest.approx(by_module["Global"] - rest, rel=0.05)


@pytest.mark.parametrize(("views", "solver"), [(1, "heun"), (4, "euler")])
def test_a_frame_of_clav(views, solver):
    encoder, denoiser = EncoderSettings("small", 1, False), DenoiserSettings("flow", 2, solver, 16, 2, 2)
    settings = (
        BevProjection(84),
        encoder,
        denoiser,
        HeadSettings(clusters=4, features=8, hidden=16, views=views, max_tokens=32),
    )
    assert_counted_as_it_runs(lambda: Clav(*settings), lambda _: torch.ones(1, 84, 84, 3, dtype=torch.uint8))


@pytest.mark.usefixtures("tiny_vggt")
@pytest.mark.slow
def test_a_frame_of_vggt_mpr(monkeypatch):
    monkeypatch.setenv("PLACEREC_CACHE_GB", "0")
    monkeypatch.setattr("placerec.cache.Entry.read", lambda entry: None)
    settings = ImageSettings(("front", "rear"), 140, 140), EngineSettings(bfloat16=False), FusionSettings(width=16)
    assert_counted_as_it_runs(lambda: VggtMpr(*settings), lambda each: torch.from_numpy(each.preprocess.blank()[None]))


@pytest.mark.slow
def test_the_frames_are_those_that_fit_and_test_load(small_towns, run, monkeypatch):
    options = "--data.weather.fog", "light", "--trainer.check_val_every_n_epoch", 2
    fit, seen = [str(each) for each in tiny_fit("overlap_transformer", small_towns, *options)], []
    counted = run_work.count_work(fit[1:], None, {})[:, 2]
    forward = OverlapTransformer.forward
    monkeypatch.setattr(OverlapTransformer, "forward", lambda self, x: seen.append(len(x)) or forward(self, x))
    run(*fit)
    in_fit = sum(seen)
    run("test")
    assert counted.tolist() == [in_fit, sum(seen) - in_fit]
    assert np.isnan(run_work.count_work([*fit[1:], "--data.batch_size=0"], None, {})).all()


def test_a_training_that_several_rows_need_is_counted_once(tmp_path, monkeypatch):
    monkeypatch.setattr(run_work, "count_work", lambda *_: np.array([[0, 0, 10], [0, 0, 1]]) * 3.6e6)
    source = Job("source", tmp_path / "source", [])
    first, second = (Job(name, tmp_path / name, [], source) for name in ("first", "second"))
    assert list(hours.estimate_hours([source, first, source]).values()) == [11, 1]
    assert list(hours.estimate_hours([first, second]).values()) == [11, 1]


@pytest.mark.slow
def test_the_list_follows_the_settings_and_says_that_it_estimates(simulated, run, caplog):
    def listed(epochs):
        rows = "--table=weather", "--dataset=kitti"
        plan = run("reproduce", simulated("kitti"), "--list", *rows, "--trainer.max_epochs", epochs)
        return float(re.search(r"\(estimate: ([\d.]+) GPU-hours\)", plan)[1])

    assert listed(2000) == pytest.approx(2 * listed(1000), rel=0.1)
    assert "not measurements" in caplog.text and "100 TFLOP/s" in caplog.text
