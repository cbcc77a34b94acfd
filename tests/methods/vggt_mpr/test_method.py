from dataclasses import replace

import numpy as np
import pytest
import torch

from placerec.cache import cache_root
from placerec.errors import CheckpointError, ConfigError, DataError
from placerec.methods.vggt_mpr.depth import returns_of
from placerec.methods.vggt_mpr.engine import EngineSettings
from placerec.methods.vggt_mpr.fusion import FusionSettings
from placerec.methods.vggt_mpr.method import VggtMpr
from placerec.methods.vggt_mpr.vggt_engine import VggtEngine
from placerec.methods.vggt_mpr.views import ImageSettings
from placerec.nn.losses import lazy_triplet_loss
from placerec.nn.pixels import as_rgb_batch
from tests.methods.vggt_mpr.scenes import SIZE, frame_of, trip

pytestmark = pytest.mark.usefixtures("tiny_vggt")
FLOAT32 = EngineSettings(bfloat16=False)


def model(cameras=("front", "rear"), **network):
    torch.manual_seed(0)
    method = VggtMpr(ImageSettings(cameras, *SIZE), FLOAT32, FusionSettings(width=16, clusters=4, **network))
    method.build(None)
    return method


@pytest.fixture(scope="module")
def frame():
    return frame_of(trip(), 5)


@pytest.fixture
def empty_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("PLACEREC_CACHE", str(tmp_path))


def test_the_lazy_triplet_loss_takes_the_nearest_positive_and_the_hardest_negative():
    angles = torch.tensor([0.0, 0.3, 2.0, 0.6, 0.7, 3.0])
    descriptors = torch.stack([angles.cos(), angles.sin()], dim=1)
    positive, negative = torch.zeros(2, 6, 6, dtype=torch.bool)
    positive[0, 1:3] = negative[0, 3:] = negative[1, 3:] = True  # query 1 has no positive
    expected = 0.5 + (2 - 2 * np.cos(0.3)) - (2 - 2 * np.cos(0.6))
    assert lazy_triplet_loss(descriptors, positive, negative, 0.5).item() == pytest.approx(expected, abs=1e-6)


@pytest.mark.slow
@pytest.mark.usefixtures("empty_cache")
@pytest.mark.parametrize("batch", [1, 5])
def test_batched_and_cached_tracking_equals_pair_by_pair(batch, monkeypatch):
    monkeypatch.setattr("placerec.methods.vggt_mpr.vggt_engine._PAIRS_ON_A_CPU", batch)
    engine, rng = VggtEngine(FLOAT32, SIZE), np.random.default_rng(0)
    images, keypoints = rng.integers(0, 255, (7, *SIZE, 3), np.uint8), rng.uniform(0, 139, (9, 2)).astype(np.float32)
    vggt, expected = engine.model, []
    for other in range(1, 7):
        layers = vggt.aggregate(vggt.encode(as_rgb_batch(images[[0, other]])).split(1))
        expected.append(vggt.track(layers, torch.from_numpy(keypoints)[None]).confidence[0, 1])
    assert np.ptp(expected, axis=0).max() > 0.01
    np.testing.assert_allclose(engine.track(images[0], keypoints, images[1:]), expected, atol=1e-5)
    vggt.encode = None  # the per-image stage is now in the cache
    np.testing.assert_allclose(engine.track(images[0], keypoints, images[1:]), expected, atol=1e-5)


@pytest.mark.usefixtures("empty_cache")
def test_the_cache_changes_no_result_and_keeps_its_budget(frame, monkeypatch):
    method = model()
    monkeypatch.setenv("PLACEREC_CACHE_GB", "0")
    uncached = method.describe(frame.points, frame.cameras())
    assert not any(cache_root().rglob("*.npy"))
    monkeypatch.setenv("PLACEREC_CACHE_GB", "1")
    method.describe(frame.points, frame.cameras())
    method.network.engine.model.encode = None
    np.testing.assert_array_equal(method.describe(frame.points, frame.cameras()), uncached)


def test_vggts_depth_comes_out_in_metres(frame):
    engine, image = VggtEngine(FLOAT32, SIZE), frame.cameras()[0].image()[None]
    vggt = engine.model
    metres = 12 * vggt.depth(vggt.aggregate([vggt.encode(as_rgb_batch(image))]))[0][0].numpy()
    sparse = np.zeros_like(metres)
    sparse[:, ::9, ::9] = metres[:, ::9, ::9]
    np.testing.assert_allclose(engine.perceive(image, [returns_of(sparse[0])])[1], metres, rtol=2e-3)


@pytest.mark.slow
def test_cameras_may_come_in_any_order_and_some_may_be_missing(frame):
    front, rear = frame.cameras()
    both = model().describe(frame.points, cameras=[front, rear])
    assert both.shape == (256,) and both.dtype == np.float32 and np.linalg.norm(both) == pytest.approx(1)
    np.testing.assert_allclose(model(("rear", "front")).describe(frame.points, [front, rear]), both, atol=1e-5)
    alone = model().describe(frame.points, [front])
    np.testing.assert_allclose(model(("front",)).describe(frame.points, [front, rear]), alone, atol=1e-5)
    assert np.linalg.norm(alone - both) > 1e-3


@pytest.mark.parametrize(("modalities", "sees"), [("both", [1, 1]), ("camera", [1, 0]), ("lidar", [0, 1])])
def test_each_ablation_reads_its_own_modality_alone(frame, modalities, sees):
    method, front = model(modalities=modalities), frame.cameras()[0]
    repainted = replace(front, image=lambda: 255 - front.image())
    original = method.describe(frame.points, [front])
    changed = method.describe(frame.points, [repainted]), method.describe(2 * frame.points, [front])
    assert [not np.array_equal(each, original) for each in changed] == sees


def test_densification_can_be_left_out(frame):
    dense, bare = (model(densify=densify).describe(frame.points, frame.cameras()) for densify in (True, False))
    assert np.linalg.norm(dense - bare) > 1e-3


def test_an_image_without_returns_is_still_described_unless_only_they_count(frame):
    behind, front = frame.points[frame.points[:, 0] < 0], frame.cameras()[:1]
    assert np.isfinite(model().describe(behind, front)).all()
    with pytest.raises(DataError, match="no point in view"):
        model(modalities="lidar").describe(behind, front)


def test_describing_without_the_models_cameras_is_one_message(frame):
    with pytest.raises(DataError, match=r"no image of front, rear\. Pass .* cameras="):
        model().describe(frame.points)
    with pytest.raises(DataError, match=r"no image of left \(only of front, rear\)"):
        model(("left",)).describe(frame.points, frame.cameras())


def test_weights_that_cannot_be_fetched_are_one_message():
    with pytest.raises(CheckpointError, match=r"facebook/VGGT-1B-Commercial: .* cannot be fetched.*weights\.vggt"):
        VggtEngine(EngineSettings(release="VGGT-1B-Commercial"), SIZE).load()


@pytest.mark.parametrize(
    "make",
    [
        lambda: EngineSettings(release="someone/else"),
        lambda: ImageSettings(height=100),
        lambda: VggtEngine(FLOAT32, (126, 518)),
        lambda: model(cameras=()),
        lambda: FusionSettings(modalities="radar"),
    ],
)
def test_impossible_settings_are_refused(make):
    with pytest.raises(ConfigError):
        make()
