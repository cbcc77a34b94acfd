"""The training-free method under `test`, and trained models in maps."""

import json
from pathlib import Path

import numpy as np
import pytest
import torch

from placerec import Map
from placerec.datasets.synthetic import demo
from placerec.localization import describers
from placerec.methods.overlap_transformer import ImageSettings, OverlapTransformer
from placerec.methods.vggt_mpr import VggtMpr
from placerec.methods.vggt_mpr.views import ImageSettings as CameraSettings
from placerec.nn.overlap_transformer import NetworkSettings
from placerec.simulation.route import Leg
from tests.localization.worlds import LIDAR, RING, TOWN, first_lap, write_drive
from tests.methods.clav.test_method import small
from tests.support.builders import TINY


@pytest.fixture(scope="module")
def drive(tmp_path_factory):
    second_lap = LIDAR.drive(TOWN, [Leg(RING, 1)], 5, np.random.default_rng(0))
    return write_drive(tmp_path_factory.mktemp("drives") / "town", [*first_lap(), *second_lap])


def write_checkpoint(path, seed):
    torch.manual_seed(seed)
    model = OverlapTransformer(ImageSettings(width=60), NetworkSettings(token_width=16, feature_width=32, clusters=4))
    model.build(demo.SENSOR)
    save(model, path)


def save(model, path):
    model.on_save_checkpoint(contents := {"state_dict": model.state_dict()})
    torch.save(contents, path)


def test_the_training_free_method_is_scored_without_a_checkpoint(run, drive):
    metrics = json.loads(run("test", "--config", "training_free_drive", "--data.root", drive))
    assert metrics["queries"] >= 10 and metrics["recall@5"] > 0.9 and metrics["recall@1_reranked"] > 0.9
    assert "pose_success" not in metrics


@pytest.mark.slow
def test_verification_rescues_an_untrained_network_and_scores_its_poses(run, drive):
    configs = "--config", "overlap_transformer_drive", "--config", TINY, "--data.root", drive
    metrics = json.loads(run("test", *configs, "--untrained", "--evaluation.verify", "true"))
    assert metrics["recall@1_reranked"] > max(0.8, metrics["recall@1"])
    assert metrics["pose_success"] > 0.8 and metrics["translation_error"] < 0.1 and metrics["rotation_error"] < 0.5


@pytest.mark.slow
def test_a_map_remembers_its_checkpoint(run, refusal, drive):
    write_checkpoint("model.ckpt", 0)
    run("map", drive, "--frames", ":12", "--out", "town.map", "--model", "model.ckpt")
    assert Map.open("town.map").places.descriptors.shape == (12, 256)
    Path("model.ckpt").rename("moved.ckpt")
    assert "needs the overlap_transformer checkpoint" in refusal("locate", "town.map", drive / "5.bin")
    write_checkpoint("model.ckpt", 1)
    assert "model.ckpt is another" in refusal("locate", "town.map", drive / "5.bin")
    assert "found at place 5" in run("locate", "town.map", drive / "5.bin", "--model", "moved.ckpt")


@pytest.mark.slow
def test_a_clav_checkpoint_ranks_a_map(run, drive):
    save(small(), "model.ckpt")
    run("map", drive, "--frames", ":6", "--out", "town.map", "--model", "model.ckpt")
    assert "found at place 3" in run("locate", "town.map", drive / "3.bin")


def test_a_model_that_needs_cameras_is_refused(refusal, drive, monkeypatch):
    monkeypatch.setattr(describers, "load", lambda _: VggtMpr(CameraSettings(["image_2"])))
    assert "needs cameras" in refusal("map", drive, "--out", "town.map", "--model", "model.ckpt")
