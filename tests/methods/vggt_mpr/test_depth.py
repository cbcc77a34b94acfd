import numpy as np
import pytest
import torch
from scipy.ndimage import center_of_mass

from placerec.datasets import kitti, nuscenes
from placerec.datasets.augmented import augmented_frame
from placerec.geometry.augmentation import Augmentation
from placerec.geometry.camera import Camera
from placerec.methods.vggt_mpr.depth import DepthView, anchor_scale, complete_depth, merge_depth, returns_of
from tests.methods.vggt_mpr.scenes import RIG, SIZE, frame_of, trip

SCALE = 23.0
OUTLIERS = {
    "anywhere": lambda rng, depths: rng.uniform(1, 80, len(depths)),
    "behind": lambda rng, depths: depths * rng.uniform(1.3, 4, len(depths)),
    "a rival scale": lambda rng, depths: depths * 0.6,
}


@pytest.fixture(scope="module")
def simulated():
    frame = frame_of(trip(), 5)
    return DepthView.of(frame.cameras()[0], frame.points, *SIZE), trip().view(5, RIG["front"]).depth


@pytest.fixture(scope="module")
def real_views(shared):
    def views(drive, size):
        return [DepthView.of(camera, frame.points, *size) for frame in drive for camera in frame.cameras()]

    maps = [nuscenes.read_drive(shared / "nuscenes", name) for name in nuscenes.list_drives(shared / "nuscenes")]
    in_nuscenes = [view for drive in maps for view in views(drive, (294, 518))]
    return views(kitti.read_drive(shared / "kitti", "00"), (154, 518)) + in_nuscenes


def scale_error(sparse, outliers, rng):
    """With 10% noise on every relative depth, and 30% of the returns replaced."""
    relative = sparse / SCALE * np.exp(rng.normal(0, 0.1, sparse.shape))
    spoilt, corrupted = (sparse > 0) & (rng.random(sparse.shape) < 0.3), sparse.copy()
    corrupted[spoilt] = outliers(rng, sparse[spoilt])
    return abs(anchor_scale(relative, corrupted) / SCALE - 1)


@pytest.mark.slow
@pytest.mark.parametrize("outliers", OUTLIERS)
def test_anchors_recover_the_scale_of_real_scans(real_views, outliers):
    assert len(real_views) == 3 + 48
    rng = np.random.default_rng(0)
    assert max(scale_error(view.depth, OUTLIERS[outliers], rng) for view in real_views) < 0.02


@pytest.mark.parametrize("outliers", OUTLIERS)
def test_anchors_recover_the_scale_of_a_simulated_scan(simulated, outliers):
    assert scale_error(simulated[0].depth, OUTLIERS[outliers], np.random.default_rng(0)) < 0.02


def merged_depth(relative, sparse):
    merge_depth(np.log(relative), returns_of(sparse), out := torch.full(sparse.shape, np.nan))
    return out.numpy()


def test_merging_gives_metres_everywhere_and_keeps_the_returns(simulated):
    view, truth = simulated
    merged = merged_depth(truth.clip(max=200) / SCALE, view.depth)
    np.testing.assert_array_equal(merged[view.depth > 0], view.depth[view.depth > 0])
    np.testing.assert_allclose(merged[view.depth == 0], truth.clip(max=200)[view.depth == 0], rtol=0.01)


def test_without_returns_in_view_the_depth_stays_unknown():
    empty = np.zeros(SIZE, np.float32)
    assert not merged_depth(empty + 1, empty).any() and not complete_depth(empty).any()
    assert not DepthView(np.zeros((*SIZE, 3), np.uint8), empty, RIG["front"].K).ground().any()


def test_completion_is_exact_on_a_plane():
    road = np.tile(100 / np.arange(1, 42, dtype=np.float32)[:, None], 225)
    sparse = np.zeros_like(road)
    sparse[::8, ::4] = road[::8, ::4]
    np.testing.assert_allclose(complete_depth(sparse), road, rtol=1e-5)


def test_completion_follows_the_true_depth_and_leaves_the_sky(simulated):
    view, truth = simulated
    dense = complete_depth(view.depth)
    assert (dense > 0).sum() > 8 * (view.depth > 0).sum()
    assert np.median(np.abs(dense / truth - 1)[dense > 0]) < 0.02
    assert (dense[np.isinf(truth)] > 0).mean() < 0.1


@pytest.mark.parametrize("size", [(140, 280), (280, 140)])
def test_a_point_lands_on_its_own_pixel_after_cropping(size):
    image, K = np.zeros((900, 1600, 3), np.uint8), np.array([[1000, 0, 800], [0, 1000, 450], [0, 0, 1.0]])
    image[590:611, 690:711] = 255
    points = np.array([[-1, 1.5, 10], [-2, 3, 20], [1, -1.5, -10], [0, 0, 0.5]])  # seen, hidden, behind, the vehicle
    view = DepthView.of(Camera("any", K, np.eye(4), lambda: image), points, *size)
    assert view.depth[view.depth > 0].tolist() == [10]
    spot = center_of_mass(view.image[..., 0])
    np.testing.assert_allclose(np.argwhere(view.depth)[0], spot, atol=0.55)
    np.testing.assert_allclose((view.K @ points[0] / 10)[1::-1], spot, atol=0.05)


def test_augmentation_cannot_misalign_the_scan_and_the_image():
    frame, rng = frame_of(trip(), 5), np.random.default_rng(0)
    augmentation = Augmentation(yaw=180, tilt=5, shift=3, stretch=0.2)
    moved = augmented_frame(frame, augmentation, augmentation.draw_stretch(rng), rng)
    before, after = (DepthView.of(each.cameras()[0], each.points, *SIZE).depth for each in (frame, moved))
    assert not np.allclose(frame.points, moved.points, atol=1)
    assert np.isclose(before, after, atol=1e-3).mean() > 0.999


def test_the_ground_plane_is_found_in_a_depth_image(simulated):
    view, truth = simulated
    heights = 1.65 - (np.arange(SIZE[0])[:, None] - view.K[1, 2]) / view.K[1, 1] * truth
    ground, returns = view.ground(), view.depth > 0
    assert ground[returns & (heights < 0.05)].mean() > 0.9 and ground[returns & (heights > 0.6)].mean() < 0.02
