import json

import numpy as np
import pytest
import yaml

from placerec.datasets.drive import Frame
from placerec.datasets.sensor import Sensor
from placerec.geometry.bev import density_rings
from placerec.geometry.range_image import RangeProjection
from placerec.geometry.transforms import rotation_from_rpy
from placerec.methods.checkpoint import read_checkpoint
from placerec.methods.overlap_transformer import ImageSettings, OverlapTransformer
from placerec.methods.upright import UprightColours, UprightRings
from placerec.training.configs import SHIPPED

RINGS, COLOURS = UprightRings(16, 60, 0.4), UprightColours(56, 35.0)


def yard():
    """A floor 1.8 m below the sensor, and a wall 4 m high that runs along x, 10 m to its left."""
    x, y = np.mgrid[-25:25:0.3, -25:25:0.3].reshape(2, -1)
    along, up = np.mgrid[-8:8:0.1, -1.8:2.2:0.1].reshape(2, -1)
    points = np.vstack([np.c_[x, y, np.full_like(x, -1.8)], np.c_[along, np.full_like(up, 10.1), up]])
    return np.pad(points, ((0, 0), (0, 1))).astype(np.float32)


def turned(points, *degrees):
    return np.c_[points[:, :3] @ rotation_from_rpy(np.radians(degrees)).T, points[:, 3]].astype(np.float32)


def test_rings_keep_each_weight_and_wrap_around():
    ranges = 20 * (165 / 20) ** (np.array([1, 2.5, 4.1, -0.1]) / 4) - 15
    azimuths = np.radians([90, -157.5, 0, 0])
    xy = np.float32(np.c_[ranges * np.cos(azimuths), ranges * np.sin(azimuths)])
    expected = np.zeros((5, 8))
    expected[1, 2], expected[2:4, [7, 0]] = 1, 0.5
    np.testing.assert_allclose(density_rings(xy, np.array([1.0, 2, 4, 8]), 5, 8), expected, atol=1e-4)


def test_the_images_show_the_wall_and_not_the_floor():
    rings, colours = RINGS(Frame(yard())), COLOURS(Frame(yard()))
    assert rings[:, 12:19].any(axis=0).all() and not rings[:, 25:].any()
    rows, columns = np.nonzero(colours[..., 2])
    assert (rows.mean(), columns.mean()) == pytest.approx((27.5, 27.5 - 10.1 / 1.25), abs=0.6)
    assert np.ptp(columns) <= 2 and 0 < colours[..., 0].sum() < colours[..., 2].sum()


@pytest.mark.parametrize("preprocess", [RINGS, COLOURS])
def test_a_tilted_sensor_gives_nearly_the_same_image_and_an_empty_scan_a_blank_one(preprocess):
    level, tilted, across = (
        preprocess(Frame(turned(yard(), *angles))).astype(float) for angles in ((0, 0, 0), (15, 0, 0), (0, 0, 90))
    )
    assert np.linalg.norm(level - tilted) < 0.3 * np.linalg.norm(level - across)
    assert preprocess.blank().shape == level.shape and not preprocess.blank().any()


@pytest.mark.parametrize(("max_range", "voxel"), [(80.0, 0.4), (20.0, 0.2), (10.0, 0.1)])
def test_the_rings_of_a_short_sighted_sensor_are_finer(max_range, voxel):
    model = OverlapTransformer(ImageSettings(8, 12, upright=True))
    model.build(Sensor("a test", RangeProjection(16, 90, 15.0, -15.0, max_range)))
    assert model.preprocess == UprightRings(8, 12, voxel)


@pytest.mark.slow
def test_the_shipped_overlap_transformer_finds_unseen_sites(run):
    config = "--config", "overlap_transformer_sites", "--data.evaluation_sites", 6, "--evaluation.report", "false"
    assert json.loads(run("test", *config, "--ckpt_path", "pretrained_overlap_transformer"))["recall@1"] > 0.65


@pytest.mark.parametrize("method", ["overlap_transformer", "clav"])
def test_a_drive_config_starts_from_weights_of_its_own_shape(method):
    drive, sites = (
        yaml.safe_load((SHIPPED / f"{method}_{data}.yaml").read_text())["model"]["init_args"]
        for data in ("drive", "sites")
    )
    stored = read_checkpoint(drive["optimization"]["start_from"]).settings
    for part in stored.keys() - {"denoiser"}:
        assert drive[part] == sites[part] and drive[part].items() <= stored[part].items()
