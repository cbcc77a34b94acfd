"""FourierNet, and the shipped weights that are made of it."""

import hashlib
import json
import math
import shutil
import zipfile
from pathlib import Path

import numpy as np
import pytest
import torch

import placerec
from datamodules.sites import SitesDataModule
from placerec.datasets.drive import Frame
from placerec.datasets.synthetic.sites import sites_drive
from placerec.errors import CheckpointError
from placerec.geometry.transforms import rotation_from_rpy
from placerec.methods import pretrained
from placerec.methods.checkpoint import read_checkpoint
from placerec.methods.fourier_net import UprightBev
from placerec.methods.shipping import write_weights_alone
from placerec.nn.losses import ranking_loss
from placerec.simulation.recording import BEAMS, T_vehicle_lidar, write_recording
from placerec.simulation.town import Town
from placerec.simulation.trip import Trip, laps

FEW_SITES = "--data.training_sites", 2, "--data.evaluation_sites", 1
BRIEFLY = "--trainer.max_epochs", 1, "--data.sampling", "{places: 4, batches_per_epoch: 2}"


@pytest.fixture(scope="module")
def model():
    return placerec.load("pretrained")


@pytest.fixture(scope="module")
def trip():
    return Trip(town := Town(5, blocks=1), laps(town), spacing=12.0)


def assert_holds_no_path(checkpoint):
    with zipfile.ZipFile(checkpoint) as archive:
        assert all(name.startswith("archive/") for name in archive.namelist())
    contents = torch.load(checkpoint, weights_only=True)
    assert contents.keys() == {"placerec", "state_dict", "global_step", "epoch"}
    assert "/" not in repr(contents["placerec"])


def test_the_loss_ranks_a_near_frame_against_those_clearly_farther():
    descriptors = torch.tensor([[1.0, 0], [0.6, 0.8], [0.8, 0.6], [0, 1], [1, 0]])
    metres = torch.full((5, 5), math.nan)
    metres[0, 1:4] = torch.tensor([4.0, 5.5, math.inf])  # The second is too close to the first to compete.
    loss = ranking_loss(descriptors, metres, radius=5, lead=2, temperature=0.5)
    assert float(loss) == pytest.approx(math.log(1 + math.exp(-0.6 / 0.5)))


def test_a_wall_gives_the_same_bev_as_points_and_as_a_ready_made_image():
    y, z = np.mgrid[-15:15, -3:7].reshape(2, -1) * 0.4 + [[0.2], [0.1]]  # 10 voxels, all clear of the ground
    x, side = np.mgrid[-40:21, -40:40].reshape(2, -1) * 0.4 + 0.2  # The wall hides the ground behind it.
    points = np.vstack([np.c_[np.full_like(y, 8.2), y + 4, z, 0 * z], np.c_[x, side, np.full_like(x, -1.9), 0 * x]])
    image = np.zeros((100, 100, 3), np.uint8)
    image[29, 25:55] = 255
    of_points = UprightBev()(Frame(points.astype(np.float32))).astype(float)
    of_image = UprightBev()(Frame(points[:0], bev=image))
    assert of_points[54, 59] > 150 and np.abs(of_points - of_image).max() <= 2


@pytest.mark.parametrize("angles", [(0, 0, 37), (0, 0, 180), (10, -8, 115)])
def test_the_descriptor_ignores_yaw_and_tilt(angles, model, trip):
    here, next_place = (trip.scan(frame, T_vehicle_lidar, BEAMS)[:, :3] for frame in (2, 3))
    turned = here @ rotation_from_rpy(np.radians(angles)).T
    plain, turned, other = model.describe_batch([here, turned, next_place], exact=True)
    assert np.linalg.norm(plain - turned) < 0.5 * np.linalg.norm(plain - other)
    np.testing.assert_allclose(model.describe(here), plain, atol=1e-3)


def test_the_shipped_weights_are_small_hold_no_path_and_never_change():
    """Maps refer to them by these hashes."""
    files = [pretrained.checkpoint_file(name) for name in pretrained.NAMES]
    hashes = [hashlib.sha256(file.read_bytes()).hexdigest()[:16] for file in files]
    assert hashes == ["44d9a9d41b3bd4b1", "35fe9a555aeb5056", "24df7bd3ea786394"]
    assert sum(file.stat().st_size for file in files) < 3e6
    for file in files:
        assert_holds_no_path(file)


@pytest.mark.slow
def test_the_shipped_weights_find_unseen_sites(run):
    config = "--config", "fourier_net_sites", "--data.evaluation_sites", 6, "--evaluation.report", "false"
    results = json.loads(run("test", *config, "--ckpt_path", "pretrained"))
    assert results["synthetic"] and results["recall@1"] > 0.85


def test_the_roles_share_no_site_and_a_scan_is_the_same_at_every_read():
    data = SitesDataModule(training_sites=2, evaluation_sites=2)
    roles = data.training_drives()[0], data.validation_protocols()[0].queries, data.test_protocols()[0].queries
    assert len({seed for drive in roles for seed in drive.source.seeds}) == 6
    first, again = (sites_drive(range(2), 30.0, 3) for _ in range(2))
    np.testing.assert_array_equal(first[4].points, again[4].points)
    assert first.fingerprint(4) == again.fingerprint(4) != sites_drive(range(2), 30.0, 3, visit=1).fingerprint(4)


def test_a_simulated_training_can_be_shipped_and_another_cannot(run):
    best = Path(run("fit", "--config", "fourier_net_sites", *FEW_SITES, *BRIEFLY).strip(), "checkpoints/best.ckpt")
    write_weights_alone(best, Path("small.ckpt"))
    assert_holds_no_path("small.ckpt")
    torch.testing.assert_close(placerec.load("small.ckpt").state_dict(), placerec.load(best).state_dict())

    contents = torch.load(best, weights_only=True)
    contents["placerec"]["trained_places"]["kitti/00"] = torch.tensor([1])
    torch.save(contents, best)
    with pytest.raises(CheckpointError, match="not trained on simulation alone"):
        write_weights_alone(best, Path("other.ckpt"))


@pytest.mark.slow
def test_the_shipped_weights_fine_tune(run, model):
    options = "--ckpt_path", "pretrained", "--model.optimization", "{learning_rate: 0.0001, freeze: [windows]}"
    folder = run("fit", "--config", "fourier_net_sites", *FEW_SITES, *BRIEFLY, *options).strip()
    tuned, name = read_checkpoint(Path(folder, "checkpoints/last.ckpt")).weights, "network.bev_encoder.linear.weight"
    assert torch.equal(tuned["network.windows"], model.network.windows)
    assert 0 < (tuned[name] - model.state_dict()[name]).abs().max() < 0.01


def test_a_map_made_with_the_shipped_weights_opens_where_the_package_lies_elsewhere(run, trip, tmp_path, monkeypatch):
    drive = write_recording(tmp_path / "drive", trip)
    run("map", drive, "--frames", ":6", "--out", "town.map", "--model", pretrained.checkpoint_file("pretrained"))
    assert json.loads(run("info", "town.map", "--json"))["model"]["path"] == "pretrained"
    shutil.copy(pretrained.checkpoint_file("pretrained"), tmp_path)
    monkeypatch.setattr(pretrained, "FOLDER", tmp_path)
    assert json.loads(run("locate", "town.map", drive / "000003.bin", "--json"))["place"] == "000003"


@pytest.mark.slow
def test_the_shipped_weights_export(run):
    assert "In ONNX Runtime its descriptors lie" in run("export", "pretrained", "--out", "model.onnx")


@pytest.mark.slow
def test_the_shipped_weights_find_real_revisits_in_reverse(run, shared):
    config = "--config", "fourier_net_drive", "--data.root", shared / "nclt_drive", "--evaluation.report", "false"
    assert json.loads(run("test", *config, "--ckpt_path", "pretrained"))["recall@1"] >= 0.85
