"""A run folder that 0.1.0 wrote: three epochs of a tiny OverlapTransformer on the `small_towns`, then `test`."""

import json
import shutil
from pathlib import Path

import pytest
import torch

STORED = Path(__file__).with_name("run_of_0_1_0")


@pytest.fixture
def released(run, small_towns):
    Path("towns").symlink_to(small_towns)
    folder = shutil.copytree(STORED, Path("runs/20270104-131205-7a21-overlap_transformer_demo"))
    shutil.copy(folder / "checkpoints/last.ckpt", folder / "checkpoints/best.ckpt")
    return folder


@pytest.mark.slow
def test_a_released_run_is_tested_in_its_own_folder_and_keeps_its_earlier_results(released, run):
    metrics = json.loads(run("test"))
    assert (metrics["queries"], metrics["seed"], metrics["trained_on_test_places"]) == (15, 0, None)
    assert json.loads((released / "metrics.json").read_text()) == metrics
    assert next(released.glob("earlier/*/metrics.json")).read_text() == (STORED / "metrics.json").read_text()


def test_a_released_run_is_known_as_finished_and_trains_for_longer(released, run):
    assert Path(run("fit", "--resume").strip()) == released
    longer = Path(run("fit", "--resume", "--trainer.max_epochs", 4).strip())
    steps = [torch.load(folder / "checkpoints/last.ckpt")["global_step"] for folder in (released, longer)]
    assert steps == [6, 8]
