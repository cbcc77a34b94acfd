from dataclasses import replace

import numpy as np
import pytest
import torch
from hypothesis import example, given
from hypothesis import settings as hypothesis_settings
from hypothesis import strategies as st
from scipy.ndimage import gaussian_filter

from placerec.methods.vggt_mpr.depth import DepthView
from placerec.methods.vggt_mpr.patch_matching import match_keypoints
from placerec.methods.vggt_mpr.reranking import RerankingSettings, TrackingReranker, correspondence_score
from placerec.methods.vggt_mpr.views import ImageSettings, ViewPreprocessor
from tests.methods.vggt_mpr.scenes import RIG, SIZE, frame_of, nearest_frame, trip


class Scripted:
    """An engine that tracks into its nth candidate with confidence n/10, and embeds an image as its pixels."""

    def __init__(self):
        self.calls = []

    def track(self, query, keypoints, candidates):
        self.calls.append((keypoints, candidates))
        return np.tile(np.arange(len(candidates))[:, None] / 10, len(keypoints))

    def perceive(self, images):
        return torch.tensor(np.stack(images)[:, ::4, ::4]).float().reshape(len(images), 1, 1, -1), None


def reranker(engine, cameras=("front",), segment=None, **settings):
    preprocess = ViewPreprocessor(ImageSettings(cameras, *SIZE), needs_returns=False)
    return TrackingReranker(engine, preprocess, RerankingSettings(**settings), segment)


@pytest.fixture(scope="module")
def frames():
    return [frame_of(trip(), index) for index in (5, 10, 20, 30)]


def test_the_correspondence_score_matches_a_worked_example():
    settings = RerankingSettings(threshold=0.5, median_weight=1, share_weight=10, consistency_weight=100)
    expected = 0.6 + 10 * 0.75 + 100 / (1 + 0.25**0.5)
    assert correspondence_score(np.array([[0.2, 0.6, 0.6, 0.8]]), settings) == pytest.approx(expected)


def test_finding_nothing_consistently_loses_to_finding_some():
    nothing, some = correspondence_score(np.array([[0.02] * 10, [0.02] * 8 + [0.9] * 2]), RerankingSettings())
    assert some > nothing


UNIT = st.floats(0, 1)


@hypothesis_settings(deadline=None, derandomize=True, database=None)
@given(st.lists(st.tuples(UNIT, UNIT), min_size=8, max_size=64), st.tuples(UNIT, UNIT, UNIT), st.floats(0.01, 0.99))
@example([(0.02, 0.4)] * 3 + [(0.02, 0.02)] * 7, (1, 1, 0.25), 0.5)
def test_more_confident_tracks_never_score_lower(pairs, weights, threshold):
    median, share, consistency = weights
    settings = RerankingSettings(
        threshold=threshold, median_weight=median, share_weight=share, consistency_weight=consistency
    )
    doubtful, confident = correspondence_score(np.sort(pairs, axis=1).T.copy(), settings)
    assert confident >= doubtful


def test_of_two_sets_of_tracks_with_one_mean_the_more_even_is_the_more_consistent():
    only_consistency = RerankingSettings(median_weight=0, share_weight=0)
    even, uneven = correspondence_score(np.array([[0.4, 0.6] * 4, [0.1, 0.9] * 4]), only_consistency)
    assert even > uneven


def test_a_track_counts_as_found_from_the_confidence_that_vggt_recommends():
    only_share = RerankingSettings(median_weight=0, consistency_weight=0)
    assert correspondence_score(np.array([[0.19] * 8, [0.21] * 8]), only_share).tolist() == [0, 1]


def true_confidences(query, keypoints, candidate, T_candidate_query):
    """1 where a keypoint's 3D point is the very surface that the candidate sees there, falling to 0 within a metre."""
    K, (columns, rows) = RIG["front"].K, keypoints.astype(int).T
    points = np.linalg.solve(K, [columns, rows, np.ones_like(rows)]) * query.depth[rows, columns].clip(max=1e4)
    points = T_candidate_query[:3, :3] @ points + T_candidate_query[:3, 3:]
    columns, rows = np.rint((K @ points)[:2] / points[2]).astype(int)
    inside = (columns >= 0) & (columns < SIZE[1]) & (rows >= 0) & (rows < SIZE[0])
    return inside * np.exp(-3 * np.abs(candidate.depth[rows * inside, columns * inside] - points[2]))


@pytest.mark.parametrize("index", [5, 22, 40])
def test_true_correspondences_put_the_true_place_above_a_look_alike(index):
    camera, mapped, later = RIG["front"], trip(), trip(visit=1)
    query, true = later.view(index, camera), nearest_frame(mapped, later, index)
    thumbnail = camera.scaled(1 / 7)
    wanted = 1 / later.view(index, thumbnail).depth
    elsewhere = [other for other in range(len(mapped)) if 5 < abs(other - true) < len(mapped) - 5]
    alike = min(elsewhere, key=lambda other: np.abs(1 / mapped.view(other, thumbnail).depth - wanted).mean())
    T_world_true, T_world_query = (
        t.T_world_vehicle[i] @ camera.T_vehicle_camera for t, i in [(mapped, true), (later, index)]
    )

    class Oracle:
        def track(self, _, keypoints, candidates):  # the look-alike is granted that it stands just where the query does
            moves = (alike, np.eye(4)), (true, np.linalg.inv(T_world_true) @ T_world_query)
            return np.array([true_confidences(query, keypoints, mapped.view(i, camera), T) for i, T in moves])

    database = [frame_of(mapped, alike), frame_of(mapped, true)]
    scores = reranker(Oracle())(frame_of(later, index), database, np.arange(2), np.full(2, 0.3)).scores
    assert scores[1] > scores[0] + 0.3


@pytest.mark.parametrize(
    ("distances", "ratio", "order"),
    [
        ([0.2, 0.25, 0.29, 0.9], 1.5, [2, 1, 0, 3]),
        ([0.2, 0.25, 0.29, 0.9], None, [3, 2, 1, 0]),
        ([0.2, 0.5, 0.6, 0.9], 1.5, [0, 1, 2, 3]),
        ([-1e-7, 0.5, 0.6, 0.9], 1.5, [0, 1, 2, 3]),
    ],
)
def test_candidates_far_behind_are_not_tracked_and_keep_their_order(frames, distances, ratio, order):
    scores = reranker(engine := Scripted(), skip_ratio=ratio)(
        frames[0], frames, np.arange(4), np.array(distances)
    ).scores
    assert np.argsort(-scores, kind="stable").tolist() == order
    assert [len(candidates) for _, candidates in engine.calls] == ([order[0] + 1] if order[0] else [])


def test_a_query_without_keypoints_keeps_the_descriptors_order(frames):
    dark = [replace(camera, image=lambda: np.zeros((*SIZE, 3), np.uint8)) for camera in frames[0].cameras()]
    query = replace(frames[0], cameras=lambda: dark)
    assert len(set(reranker(Scripted())(query, frames, np.arange(4), np.ones(4)).scores)) == 1


def test_keypoints_avoid_the_masks_of_sky_and_road_alone(frames):
    view = DepthView.of(frames[0].cameras()[0], frames[0].points, *SIZE)
    rows = np.broadcast_to(np.arange(SIZE[0])[:, None], SIZE)
    unmasked = reranker(None, segment=lambda image: np.zeros((0, *SIZE), bool)).keypoints(view)
    masked = reranker(None, segment=lambda image: np.array([rows > 85, rows <= 85])).keypoints(view)
    assert unmasked[:, 1].max() > 100 and masked[:, 1].max() <= 85 and len(masked) > 50


def test_a_candidate_that_faces_the_other_way_is_tracked_in_its_rear_camera(frames):
    front, rear = frames[0].cameras()
    turned = replace(frames[0], cameras=lambda: [replace(rear, name="front"), replace(front, name="rear")])
    reranker(engine := Scripted(), ("front", "rear"))(frames[0], [turned, frames[0]], np.arange(2), np.ones(2))
    np.testing.assert_array_equal(engine.calls[0][1], [front.image()] * 2)


def test_patch_matching_finds_a_known_shift_and_doubts_another_image():
    rng = np.random.default_rng(0)
    greys = torch.tensor(gaussian_filter(rng.uniform(0, 255, (2, *SIZE)), (0, 1, 1))).float()
    tokens = torch.tensor(rng.normal(size=(2, 10, 16, 32))).float()
    greys = torch.stack([greys[0], 0.3 * greys[0].roll((-3, 31), (0, 1)) + 9, greys[1]])  # shifted and dimmed
    tokens = torch.stack([tokens[0], tokens[0].roll(2, 1), tokens[1]])
    keypoints = torch.cartesian_prod(torch.arange(20.0, 170, 14), torch.arange(20.0, 120, 14))
    pixels, confidences = match_keypoints(greys, tokens, keypoints)
    assert (pixels[0] - keypoints == torch.tensor([31, -3])).all() and confidences[0].min() > 0.99
    assert confidences[1].median() < 0.1 and confidences[1].max() < 0.8
