"""What others' methods can rely on: inputs of varying size, mined negatives, and fine-tuning."""

import json
from pathlib import Path

import numpy as np
import pytest
import torch
from lightning import Trainer

import placerec
from datamodules.demo import DemoDataModule
from datamodules.loading.frames import stack_inputs
from datamodules.loading.mining import hardest_negatives
from datamodules.loading.training_batches import NONE, Sampling
from placerec.errors import ConfigError
from placerec.methods.checkpoint import read_checkpoint
from placerec.methods.optimization import Optimization
from placerec.retrieval.matching import MatchRule, TrainingLabels
from tests.support.builders import TINY, drive_through
from tests.training.own_methods import OnPoints, SomePoints

LABELS = MatchRule(radius=16, negative_radius=20)
RULES = (
    *("--data.labels", "{radius: 16, negative_radius: 20}", "--data.truth.radius", 12, "--data.check_poses", "false"),
    *("--data.first_query", 0, "--data.exclude_frames", 5),
)


def fit(run, towns, *options):
    arguments = "--config", "overlap_transformer_demo", "--config", TINY, "--data.root", towns
    return Path(run("fit", *arguments, *RULES, *options).strip(), "checkpoints/last.ckpt")


@pytest.mark.slow
def test_a_method_on_points_trains_and_describes_a_scan_as_in_a_padded_batch(small_towns, run):
    Path("own.yaml").write_text(
        "model: tests.training.own_methods.OnPoints\n"
        "data: {class_path: datamodules.demo.DemoDataModule, init_args: {sampling: {batches_per_epoch: 2}}}\n"
        "trainer: {max_epochs: 1, accelerator: cpu}"
    )
    folder = Path(run("fit", "--config", "own.yaml", "--data.root", small_towns, *RULES).strip())
    in_batches = np.load(run("predict").strip())["descriptors"]
    model, files = placerec.load(folder / "checkpoints/best.ckpt"), sorted(small_towns.glob("*/00/velodyne/*"))[:4]
    scans = [placerec.read_scan(file) for file in files]
    assert len({(scan[:, 2] > 0).sum() // 10 for scan in scans}) > 1
    np.testing.assert_allclose(model.describe_batch(scans), in_batches[:4], atol=1e-4)


def test_inputs_that_vary_without_padding_are_refused(monkeypatch):
    monkeypatch.setattr(SomePoints, "padding", None)
    with pytest.raises(ConfigError, match=r"SomePoints made inputs of the shapes \(1, 3\) and \(2, 3\).*padding"):
        stack_inputs([np.zeros((1, 3)), np.zeros((2, 3))], SomePoints())


def test_mining_takes_the_nearest_negatives_and_skips_positives_and_unusable_frames():
    labels = TrainingLabels([drive_through([(0, 0), (1, 0), (50, 0), (90, 0), (130, 0)])], LABELS)
    descriptors = {0: [0.0], 1: [0.1], 2: [3.0], 4: [1.0]}
    mined = hardest_negatives(descriptors, labels, 3, lambda a, b: np.abs(a - b.T))
    assert mined.tolist() == [[4, 2, NONE], [4, 2, NONE], [4, 1, 0], [NONE] * 3, [1, 0, 2]]


@pytest.mark.slow
@pytest.mark.parametrize("workers", [None, 1])
def test_each_epoch_trains_on_the_negatives_that_the_model_then_confuses(workers, small_towns):
    checked = []

    class Checking(OnPoints):
        def training_step(self, batch):
            assert all(module.training for module in self.modules())
            drive, anchors, mined = data.trained_drives[0], batch["frames"][:6], batch["frames"][-6:]
            described = self.describe_batch((drive[index].points for index in range(len(drive))), exact=True)
            is_negative = np.linalg.norm(drive.positions[anchors, None] - drive.positions, axis=2) > 20
            similarities = np.where(is_negative, described[anchors] @ described.T, -1)
            np.testing.assert_allclose(similarities[range(6), mined], similarities.max(axis=1), atol=1e-5)
            checked.append(len(batch["frames"]))
            return super().training_step(batch)

    sampling = Sampling(places=6, positives=1, batches_per_epoch=1, mined_negatives=1)
    data = DemoDataModule(small_towns, LABELS, sampling=sampling, num_workers=workers, check_poses=False)
    options = {"logger": False, "enable_checkpointing": False, "limit_val_batches": 0}
    Trainer(accelerator="cpu", max_epochs=3, **options).fit(Checking(optimization=Optimization(0.5)), data)
    assert checked == [18] * 3


@pytest.mark.slow
def test_fine_tuning_loads_what_fits_and_keeps_frozen_parts_also_after_resuming(small_towns, run, caplog):
    start = fit(run, small_towns)
    options = "--model.optimization.start_from", start, "--model.optimization.freeze", "[encoder, netvlad.assign_norm]"
    tuned = fit(run, small_towns, *options, "--model.network.descriptor_size", 24)
    (unfitting,) = [line for line in caplog.messages if "another shape" in line]
    assert "netvlad.project.weight" in unfitting and "encoder" not in unfitting

    resumed = Path(run("fit", "--ckpt_path", tuned, "--trainer.max_epochs", 2).strip(), "checkpoints/last.ckpt")
    before, after = read_checkpoint(start), read_checkpoint(resumed)
    assert after.step == 4 and len(after.weights["network.netvlad.project.weight"]) == 24
    kept = {name for name, tensor in before.weights.items() if torch.equal(tensor, after.weights[name])}
    frozen = "network.encoder", "network.netvlad.assign_norm"
    assert kept == {name for name in before.weights if name.startswith(frozen)}


@pytest.mark.slow
def test_a_fine_tuned_model_still_refuses_the_queries_that_trained_its_start(small_towns, run, refusal):
    start = fit(run, small_towns)
    other = "--data", "datamodules.kitti.KittiDataModule", "--data.train", "[0]", "--data.validation", "[2]"
    fit(run, small_towns, *other, "--data.test", "[3]", *RULES, "--model.optimization.start_from", start)
    assert "trained or validated this checkpoint" in refusal("test")
    assert json.loads(run("test", "--data.allow_seen_queries", "true"))["queries"]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("option", "value", "words"),
    [
        ("freeze", "[backbone]", "It has embed, encoder, mix"),
        ("freeze", "['']", "nothing to train"),
        ("start_from", Path(__file__).parent / "format_1/clav.ckpt", "none of its clav weights"),
        ("start_from", "gone.ckpt", "no such checkpoint"),
    ],
)
def test_fine_tuning_that_cannot_work_is_refused(option, value, words, small_towns, refusal):
    config = "--config", "overlap_transformer_demo", "--config", TINY, "--data.root", small_towns
    assert words in refusal("fit", *config, *RULES, f"--model.optimization.{option}", value)
