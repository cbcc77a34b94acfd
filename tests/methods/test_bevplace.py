import json
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch

import placerec
from placerec.datasets.drive import Frame
from placerec.datasets.sensor import Sensor
from placerec.errors import ConfigError
from placerec.exporting.check import compare, two_places
from placerec.exporting.graph import to_onnx
from placerec.geometry.range_image import RangeProjection
from placerec.methods.bevplace import BevPlace, BevSettings, DensityBev, NetworkSettings
from placerec.nn.bevplace import BevPlaceNetwork, NetVLAD, _turned
from placerec.nn.losses import triplet_loss
from tests.methods.test_own_methods import RULES


def column(x, y, voxels):
    """Two points in each of some voxels above each other."""
    return np.array([(x, y, 0.4 * level + dz, 0) for level in range(voxels) for dz in (0.1, 0.2)], np.float32)


def test_a_pixel_counts_the_voxels_of_its_column():
    points = np.concatenate([column(1.0, 0.2, 2), column(0.2, -1.0, 12), column(9.0, 0.2, 3)])
    image = DensityBev(size=17)(Frame(points))
    assert (image[6, 8], image[8, 11], np.count_nonzero(image)) == (51, 255, 2)


def test_a_ready_made_bev_keeps_its_centre_and_takes_the_models_scale():
    image = np.zeros((15, 15, 3), np.uint8)
    image[3:6, 6:9] = 200  # 1.2 m ahead
    sensor = Sensor("ready-made", RangeProjection(1, 1, 90.0, -90.0, max_range=3.0))
    frame = Frame(np.empty((0, 4), np.float32), sensor=sensor, bev=image)
    np.testing.assert_array_equal(DensityBev(size=17)(frame), np.pad(image[..., 0], 1))
    coarse = DensityBev(size=17, voxel=1.2)(frame)
    assert (coarse[7, 8], np.count_nonzero(coarse)) == (200, 1)
    with pytest.raises(ConfigError, match="multiple of 8"):
        replace(DensityBev(), size=200)


def test_turning_back_undoes_a_turn_and_two_eighths_make_a_quarter():
    rows, columns = torch.meshgrid(torch.arange(33.0), torch.arange(33.0), indexing="ij")
    blob = torch.exp(-((rows - 10) ** 2 + (columns - 18) ** 2) / 12)[None, None]
    for eighths in range(8):
        torch.testing.assert_close(_turned(_turned(blob, eighths / 8), -eighths / 8), blob, atol=0.05, rtol=0)
    torch.testing.assert_close(_turned(_turned(blob, 1 / 8), 1 / 8), _turned(blob, 1 / 4), atol=0.05, rtol=0)


def test_the_features_turn_with_the_image():
    torch.manual_seed(0)
    network, bevs = BevPlaceNetwork(rotations=8, clusters=4).eval(), torch.randint(256, (1, 33, 33), dtype=torch.uint8)
    with torch.no_grad():
        plain, turned = (network.local_features(each).view(8, 8, -1) for each in (bevs, bevs.rot90(1, (1, 2))))
    torch.testing.assert_close(turned, plain.rot90(1), atol=1e-4, rtol=0)
    assert (turned - plain).abs().max() > 0.01


def test_netvlad_starts_with_each_feature_in_its_nearest_cluster():
    pool, features = NetVLAD(features=3, clusters=3), torch.eye(3)
    pool.start_from(0.5 * features, features)
    torch.testing.assert_close(pool.assign(features).softmax(dim=1), (1 + 99 * torch.eye(3)) / 102)


def test_the_loss_takes_distances_and_not_their_squares():
    descriptors = torch.tensor([[1.0, 0], [0, 1], [0.6, 0.8]])
    positive, negative = torch.zeros(2, 3, 3, dtype=torch.bool)
    positive[0, 1] = negative[0, 2] = True
    loss = triplet_loss(descriptors, positive, negative, 0.3, negatives=1, squared=False)
    assert float(loss) == pytest.approx(0.3 + 2**0.5 - 0.8**0.5)


def test_it_trains_tests_and_opens_without_a_download(small_towns, run):
    model = "--model.bev", "{size: 33, voxel: 1.5}", "--model.network", "{pretrained: false, clustered_frames: 4}"
    brief = "--data.sampling", "{places: 2, batches_per_epoch: 2}", "--evaluation.report", "false"
    shape = "--model.network.rotations", 2, "--model.network.clusters", 4, "--trainer.accelerator", "cpu"
    folder = run("fit", "--config", "bevplace_demo", "--data.root", small_towns, *RULES, *model, *shape, *brief)
    assert json.loads(run("test"))["queries"]

    loaded = placerec.load(Path(folder.strip(), "checkpoints/best.ckpt"))
    assert loaded.network.pool.assign.weight.norm(dim=1).min() > 4  # They start at ln 100 or more, and else below 1.
    scan = placerec.read_scan(next(small_towns.glob("*/00/velodyne/*")))
    assert loaded.describe(scan, exact=True).shape == (4 * 128,)


@pytest.mark.slow
def test_the_fast_route_and_the_exported_file_give_the_exact_descriptors(tmp_path):
    model = BevPlace(BevSettings(size=33, voxel=1.5), NetworkSettings(rotations=3, clusters=4))
    model.rebuild(model.stored_settings())
    for module in model.modules():  # timm starts each block's last batch norm at 0, which would hide its convolutions
        if isinstance(module, torch.nn.BatchNorm2d):
            torch.nn.init.ones_(module.weight)
    scans = two_places(model)
    exact = model.describe_batch(scans, exact=True)
    assert np.linalg.norm(model.describe(scans[0]) - exact[0]) < 0.5 * np.linalg.norm(exact[1] - exact[0])
    (file := tmp_path / "model.onnx").write_bytes(to_onnx(model).SerializeToString())
    assert compare(file, model).passed
