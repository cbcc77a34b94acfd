import numpy as np
import pytest
import torch

from datamodules.loading.training_batches import Conditions, Sampling, TrainingBatches
from placerec.datasets.synthetic.demo import SENSOR
from placerec.errors import DataError
from placerec.geometry.augmentation import Augmentation
from placerec.methods.overlap_transformer import RangeImagePreprocessor
from placerec.methods.preprocessing import Preprocessor
from placerec.nn.shares import Share
from placerec.retrieval.matching import MatchRule, TrainingLabels
from tests.support.builders import RandomScans, along, drive_through

ROAD = along((0, 0), (200, 0))


def batches(positions, sampling, augmentation=Augmentation(), seed=0):
    drives = [drive_through(positions)]
    labels = TrainingLabels(drives, MatchRule(radius=4, negative_radius=10))
    return TrainingBatches(
        [Conditions(drives, drives[0])],
        labels,
        sampling,
        augmentation,
        RangeImagePreprocessor(SENSOR.projection, 32, "log"),
        seed,
    )


def test_every_frame_of_a_training_batch_has_positives_and_negatives():
    batch = batches(ROAD, Sampling(places=8, positives=2))[0, 0]
    assert batch["inputs"].shape == (24, 32, 180)
    assert batch["positive"].any(dim=1).all()
    assert (batch["negative"].sum(dim=1) >= 9).all()
    assert not (batch["positive"] & batch["negative"]).any()


def test_one_query_sampling_labels_only_the_first_frame():
    steps = batches(ROAD, Sampling(positives=3, one_query=True))
    batch = steps[0, 0]
    assert len(steps) == len(ROAD)
    assert batch["positive"][0].int().tolist() == [0, 1, 1, 1, 0, 0, 0]
    assert batch["negative"][0].int().tolist() == [0, 0, 0, 0, 1, 1, 1]
    assert not (batch["positive"][1:].any() or batch["negative"][1:].any())


def test_a_frame_without_a_positive_is_never_a_query():
    assert batches([(0, 0), (1, 0), (50, 0)], Sampling()).anchors.tolist() == [0, 1]


def test_with_augmentation_a_lone_frame_is_its_own_positive():
    batch = batches(along((0, 0), (200, 0), step=20), Sampling(places=2), Augmentation(shift=2))[0, 0]
    assert batch["positive"].nonzero().tolist() == [[0, 2], [1, 3], [2, 0], [3, 1]]
    assert not torch.equal(batch["inputs"][0], batch["inputs"][2])


@pytest.mark.parametrize("positions", [np.zeros((9, 2)), along((0, 0), (200, 0), step=20)])
def test_data_without_a_triplet_is_refused(positions):
    with pytest.raises(DataError, match="both a positive and a negative"):
        batches(positions, Sampling())


def test_a_batch_depends_on_seed_epoch_and_step_alone():
    def inputs(seed, epoch, step):
        return batches(ROAD, Sampling(places=2), Augmentation(180, 2, 1, 0.1, 20, 0.1), seed)[epoch, step]["inputs"]

    assert torch.equal(inputs(0, 1, 2), inputs(0, 1, 2))
    for other in [(1, 1, 2), (0, 2, 2), (0, 1, 3)]:
        assert not torch.equal(inputs(0, 1, 2), inputs(*other))


@pytest.mark.parametrize("ranks", [3, 7])
def test_each_rank_reads_only_its_share_of_the_same_batch(ranks, monkeypatch):
    def steps():
        return batches(ROAD, Sampling(places=2, positives=1), Augmentation(180, 2, stretch=0.1))

    whole, read, points = steps()[1, 2], [], RandomScans.points
    monkeypatch.setattr(RandomScans, "points", lambda source, row: read.append(row) or points(source, row))
    parts = [steps()[1, 2, Share(rank, ranks)] for rank in range(ranks)]
    assert len(read) == len(whole["inputs"]) == 4
    assert torch.equal(torch.cat([part["inputs"] for part in parts]), whole["inputs"])
    assert all(torch.equal(part[name], whole[name]) for part in parts for name in ("positive", "negative", "seeds"))


def test_a_batch_gives_the_frames_and_the_poses_of_their_augmented_views():
    class Points(Preprocessor):
        def __call__(self, frame):
            return frame.points[:, :3]

    drive = drive_through(ROAD + 4e6)
    labels = TrainingLabels([drive], MatchRule(radius=4, negative_radius=10))
    settings = Sampling(places=3), Augmentation(yaw=180, tilt=3, shift=2), Points(), 0
    batch = TrainingBatches([Conditions([drive], drive)], labels, *settings)[0, 0]
    assert batch["worlds"].tolist() == [0] * 9
    for frame, points, T in zip(batch["frames"].tolist(), batch["inputs"].numpy(), batch["T_world_lidar"], strict=True):
        in_world = drive[frame].points[:, :3] + drive.positions[frame]
        np.testing.assert_allclose(points @ T[:3, :3].T + T[:3, 3], in_world, rtol=0, atol=1e-3)
