import numpy as np
import pytest
import torch

from placerec.datasets.synthetic.demo import SENSOR
from placerec.geometry.bev import BevProjection, transform_bev
from placerec.geometry.transforms import pose, rotation_from_rpy, transform_points
from placerec.io.scans import read_scan
from placerec.methods.clav import Clav, Objective
from placerec.nn.clav import HeadSettings
from placerec.nn.denoising.latent import DenoiserSettings
from placerec.nn.dinov2 import EncoderSettings, FrozenDinov2
from placerec.nn.heading import dominant_heading
from placerec.simulation.lidar import scan_town
from placerec.simulation.town import Town

pytestmark = pytest.mark.filterwarnings("ignore:.*self.log")
TOWN = Town(3, blocks=2)


def scan(along):
    T_world_lidar = pose(np.eye(3), np.append(TOWN.crossings[1, 1] + (along, 1), 1.8))
    return scan_town(TOWN.solids(0), T_world_lidar, SENSOR.projection, np.random.default_rng(0))


def yaw(degrees, x=0.0):
    return pose(rotation_from_rpy(np.radians([0, 0, degrees])), np.array([x, 0, 0]))


def small(kind="flow", views=4, steps=2, max_tokens=12, **objective):
    torch.manual_seed(0)
    model = Clav(
        BevProjection(56, reach=30, floor=-1.4),
        EncoderSettings("small", blocks=1, pretrained=False),
        DenoiserSettings(kind, steps, width=16, blocks=1, heads=2),
        HeadSettings(clusters=4, features=8, context=8, hidden=16, views=views, max_tokens=max_tokens),
        Objective(**objective),
    )
    model.build(SENSOR)
    for parameter in model.parameters():  # the denoisers start as the identity, which would hide them
        parameter.data += 0.05 * torch.randn_like(parameter)
    return model


def bevs(model, *alongs):
    return torch.from_numpy(np.stack([model.bev(scan(along)) for along in alongs]))


def test_known_points_give_the_expected_bev_pixels():
    points = np.array([[3, 1, 0, 0.2], [3.5, 1.5, 2, 0.6], [3, 1, -9, 1], [-1, -3, 99, 1], [5, 0, 0, 1]], np.float32)
    image = BevProjection(size=4, reach=4, floor=-2, ceiling=6, saturation=8)(points)
    assert np.argwhere(image.any(axis=2)).tolist() == [[0, 1], [2, 3]]
    assert image[0, 1].tolist() == pytest.approx([255 / 2, 255 * 0.4, 255 / 2], abs=1)
    assert image[2, 3].tolist() == [255, 255, round(255 * np.log(2) / np.log(9))]


def test_moving_a_bev_equals_moving_its_points():
    project, T_view_lidar = BevProjection(60, reach=30), yaw(90, x=3)
    points = scan(20)[np.linalg.norm(scan(20)[:, :2], axis=1) < 25]
    moved = transform_bev(project(points), T_view_lidar, reach=30)
    assert np.mean(np.abs(moved.astype(int) - project(transform_points(T_view_lidar, points))) <= 1) > 0.999


@pytest.mark.parametrize("degrees", [17, 45, 131, -100])
def test_the_heading_turns_with_a_real_scan(shared, degrees):
    points = read_scan(shared / "kitti/sequences/00/velodyne/000052.bin")
    pair = np.stack([BevProjection()(cloud) for cloud in (points, transform_points(yaw(degrees), points))])
    before, after = dominant_heading(torch.from_numpy(pair).permute(0, 3, 1, 2) / 255).rad2deg()
    assert (before - after - degrees + 45) % 90 - 45 == pytest.approx(0, abs=1.5)


@pytest.mark.parametrize("max_tokens", [None, 12])
def test_four_views_make_the_heading_irrelevant(max_tokens):
    def change(model, degrees):
        turned = transform_points(yaw(degrees), scan(20))
        return np.linalg.norm(model.describe(turned, exact=True) - model.describe(scan(20), exact=True))

    pooled, as_it_comes = small("none", max_tokens=max_tokens), small("none", views=1)
    assert max(change(pooled, 90), change(pooled, 180)) < 1e-3 < 0.01 < change(as_it_comes, 180)


@pytest.mark.parametrize("kind", ["flow", "bridge", "ddpm", "unet", "none"])
@torch.no_grad()
def test_a_scan_gets_the_same_descriptor_in_any_batch_and_by_any_route(kind):
    model = small(kind).eval()
    together = model(bevs(model, 10, 20, 30))
    torch.manual_seed(123)
    torch.testing.assert_close(model(bevs(model, 20))[0], together[1], atol=1e-4, rtol=0)
    model.cache_latents = False
    torch.testing.assert_close(model(bevs(model, 30, 20))[1], together[1], atol=1e-4, rtol=0)
    assert np.linalg.norm(model.describe(scan(20), exact=True) - together[1].numpy()) < 2e-3
    assert (together[0] - together[1]).norm() > 0.02


@pytest.mark.parametrize("max_tokens", [12, pytest.param(None, marks=pytest.mark.slow)])
def test_clavs_fast_describe_agrees_with_the_exact_one(max_tokens):
    model = small(max_tokens=max_tokens)
    assert np.linalg.norm(model.describe(scan(20)) - model.describe(scan(20), exact=True)) < 0.02


def gradients(model):
    inputs, same_place = bevs(model, 10, 11, 20, 21, 30, 31), torch.arange(6)[:, None] // 2 == torch.arange(6) // 2
    batch = {"inputs": inputs // 2, "clear": inputs, "usable": torch.ones(6), "repeats": torch.tensor(True)}
    batch["seeds"] = torch.arange(6)
    if not model.needs_clear_pairs:
        del batch["clear"]
    model.training_step(
        batch | {"positive": same_place & ~torch.eye(6, dtype=bool), "negative": ~same_place}
    ).backward()
    return {name: parameter.grad for name, parameter in model.named_parameters()}


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["flow", "bridge", "ddpm", "unet", "none"])
def test_chunks_give_the_gradients_of_one_pass(kind):
    options = {"steps": 1, "through_denoiser": True, "latent_weight": 0.5, "temperature": 0.05}
    whole, chunked = (gradients(small(kind, chunk_size=size, **options)) for size in (6, 4))
    assert all(
        gradient.abs().max() > 0
        for name, gradient in whole.items()
        if name.endswith("out.weight") or "features" in name
    )
    torch.testing.assert_close(chunked, whole, atol=1e-5, rtol=1e-3)


@pytest.mark.slow
def test_the_latent_term_and_the_descriptor_loss_reach_the_denoiser_only_when_asked():
    plain = gradients(small(through_denoiser=False))["network.denoiser.dit.out.weight"]
    torch.testing.assert_close(
        gradients(small(through_denoiser=False, descriptor_weight=5))["network.denoiser.dit.out.weight"], plain
    )
    for option in ({"through_denoiser": False, "latent_weight": 1.0}, {"through_denoiser": True}):
        assert (gradients(small(**option))["network.denoiser.dit.out.weight"] - plain).abs().max() > 1e-5


def test_clav_has_the_papers_sizes_and_stores_no_frozen_weights():
    model = Clav()
    model.build(SENSOR)
    assert model.preprocess.blank().shape == (448, 448, 3)
    assert model.network.head(torch.zeros(1, 1024, 768)).shape == (1, 8448)
    assert model.network.denoiser.start.shape == (1024, 768)
    assert (model.network.views, model.network.patches) == (4, 128)
    trained = small()
    trained.describe(scan(20), exact=True)
    assert not any("encoder" in key for key in trained.state_dict())


@pytest.mark.slow
def test_the_real_encoder_equals_timms():
    import timm

    images = torch.rand(1, 3, 56, 56)
    reference = timm.create_model("vit_small_patch14_dinov2.lvd142m", pretrained=True, img_size=56).eval()
    mean, std = (torch.tensor(reference.pretrained_cfg[key])[:, None, None] for key in ("mean", "std"))
    expected = reference.forward_features((images - mean) / std)[:, reference.num_prefix_tokens :]
    torch.testing.assert_close(FrozenDinov2(EncoderSettings("small"), (56, 56))(images), expected)
