import numpy as np
import pytest
import torch
from kornia.models.sam import Sam
from scipy.ndimage import label
from torch.nn.functional import interpolate, pad

from placerec.errors import CheckpointError
from placerec.methods.vggt_mpr.depth import DepthView
from placerec.methods.vggt_mpr.keypoints import find_keypoints, is_sky_or_road, road_by_lidar
from placerec.methods.vggt_mpr.masks import SIDE, MaskSettings, MobileSam, generate_masks
from tests.methods.vggt_mpr.scenes import RIG, SIZE, frame_of, trip

CPU = torch.device("cpu")


def knowing(labels, quality=lambda number: 0.95, sharpness=lambda number: 20):
    """A segmenter that answers each point with its region, that region again, and a poor guess."""
    side = max(labels.shape)
    square = pad(torch.tensor(labels), (0, side - labels.shape[1], 0, side - labels.shape[0]), value=-1)

    def prompt(points):
        numbers = [int(square[int(y * side / SIDE), int(x * side / SIDE)]) for x, y in points]
        logits = torch.stack([sharpness(n) * ((square == n).float() - 0.5) for n in numbers])
        logits = torch.stack([logits, logits, -logits], dim=1)
        return interpolate(logits, 256), torch.tensor([[quality(n), quality(n) - 0.01, 0.5] for n in numbers])

    return lambda square: prompt


@pytest.fixture(params=["wide", "tall"])
def regions(request):
    labels = np.zeros((64, 128), int)
    labels[:20], labels[30:50, 10:50], labels[25:60, 90:120] = 1, 2, 3
    return labels if request.param == "wide" else labels.T


def test_each_known_region_comes_out_once_and_in_place(regions):
    segmenter = knowing(regions, quality=lambda number: 0.99 - 0.02 * number)
    masks = generate_masks(np.zeros((*regions.shape, 3), np.uint8), segmenter)
    np.testing.assert_array_equal(masks, [regions == number for number in range(4)])


def test_poor_and_unstable_masks_are_dropped(regions):
    image = np.zeros((*regions.shape, 3), np.uint8)
    segmenter = knowing(regions, lambda number: 0.8 if number < 2 else 0.95, lambda number: 1 if number == 2 else 20)
    np.testing.assert_array_equal(generate_masks(image, segmenter), [regions == 3])
    assert generate_masks(image, knowing(regions, lambda number: 0.1)).shape == (0, *regions.shape)


@pytest.mark.slow
def test_kornias_network_is_prompted_as_its_own_forward_would(tmp_path):
    torch.save(Sam.from_name("mobile_sam").state_dict(), tmp_path / "mobile_sam.pt")
    segment = MobileSam(MaskSettings(prompts=2, min_quality=-9, min_stability=0), tmp_path / "mobile_sam.pt", CPU)
    calls = []
    with torch.no_grad():  # random weights give logits near 0, from which no mask is stable
        segment.sam.mask_decoder.output_hypernetworks_mlps[1].layers[-1].weight *= 1000
    segment.sam.image_encoder.register_forward_hook(lambda _, inputs, output: calls.append((inputs[0], output)))
    image = np.full((70, 140, 3), 255, np.uint8)
    masks = segment(image)
    np.testing.assert_array_equal(segment(image), masks)
    assert masks.any() and masks.shape[1:] == (70, 140) and masks.dtype == bool and len(calls) == 1

    square, embedding = calls[0]
    white = (255 - np.array([123.675, 116.28, 103.53])) / [58.395, 57.12, 57.375]
    np.testing.assert_allclose(square[0, :, 511, 1023], white, rtol=1e-5)
    assert not square[0, :, 512:].any()
    segment.sam.image_encoder.forward = lambda _: embedding
    points = torch.tensor([[256.0, 256], [768, 256]])
    with torch.inference_mode():
        expected = segment.sam(square, [{"points": (points[:, None], torch.ones(2, 1))}], multimask_output=True)[0]
        torch.testing.assert_close(segment.prompter(square)(points), (expected.logits, expected.scores))


def test_mobile_sam_that_cannot_be_had_is_one_message(tmp_path, monkeypatch):
    def offline(*args, **kwargs):
        raise OSError("no connection")

    monkeypatch.setattr("kornia.models.base.load_state_dict_from_url", offline)
    (tmp_path / "damaged.pt").write_bytes(b"PK")
    for name, cause in [
        (None, "cannot be fetched.*segmenter=lidar"),
        ("gone.pt", "no such"),
        ("damaged.pt", "not Mob"),
    ]:
        with pytest.raises(CheckpointError, match=cause):
            MobileSam(MaskSettings(), name and tmp_path / name, CPU)


@pytest.fixture(scope="module")
def street():
    """A view, and its true sky, road and the rest."""
    frame, truth = frame_of(trip(), 5), trip().view(5, RIG["front"]).depth
    view = DepthView.of(frame.cameras()[0], frame.points, *SIZE)
    in_camera = RIG["front"].rays / RIG["front"].rays[..., 2:] * truth.clip(max=1e4)[..., None]
    T_world_camera = trip().T_world_vehicle[5] @ RIG["front"].T_vehicle_camera
    sky = np.isinf(truth)
    road = ~sky & (in_camera @ T_world_camera[2, :3] + T_world_camera[2, 3] < 0.01)
    return view, sky, road, ~sky & ~road


def test_sky_and_road_are_dropped_and_the_rest_is_kept(street):
    view, sky, road, rest = street
    rows = np.arange(SIZE[0])[:, None]
    pieces, count = label(rest)
    things = [pieces == number for number in range(1, count + 1) if (pieces == number).sum() > 100]
    things += [rest & (rows < 35), rest & (rows > 72)]  # above the LiDAR's top beam, and below the horizon
    blind_spot = road & (rows > 125)
    assert is_sky_or_road(np.array([sky, road, blind_spot]), view).all()
    assert not is_sky_or_road(np.array(things), view).any()


def test_the_lidar_alone_finds_the_road(street):
    view, _, road, rest = street
    found = road_by_lidar(view)
    assert found[road].mean() > 0.9 and found[rest].mean() < 0.1


def test_keypoints_are_allowed_corners_and_spread_out():
    image = np.zeros((100, 200, 3), np.uint8)
    image[20:40, 20:50] = image[70:90, 20:50] = 60
    image[:60, 140:] = np.random.default_rng(0).integers(0, 255, (60, 60, 1))  # a tree, with stronger corners
    allowed = np.broadcast_to(np.arange(100)[:, None] < 60, (100, 200))
    keypoints = find_keypoints(image, allowed, 32)
    assert len(keypoints) == 32 and keypoints[:, 1].max() < 60
    for corner in [(20, 20), (49, 20), (20, 39), (49, 39)]:
        assert np.abs(keypoints - corner).max(axis=1).min() <= 2
    assert find_keypoints(0 * image, allowed, 32).shape == (0, 2)
