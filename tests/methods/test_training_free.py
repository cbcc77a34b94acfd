import json
from dataclasses import dataclass, replace

import numpy as np
import pytest

from placerec.datasets.drive import Source
from placerec.geometry.footprint import Footprint
from placerec.geometry.ring_descriptor import ring_descriptor
from placerec.geometry.transforms import rotation_from_rpy
from placerec.methods.training_free_module import FootprintReranker
from tests.support.builders import drive_through


def poles(seed, count=80):
    """N×3 points on poles that stand within 30 m."""
    feet = np.random.default_rng(seed).uniform(-30, 30, (count, 2))
    return np.float32([(*foot, z) for foot in feet for z in np.arange(-1, 3, 0.25)])


def distance(first, second):
    return np.linalg.norm(ring_descriptor(np.float32(first), 0.4) - ring_descriptor(np.float32(second), 0.4))


@pytest.mark.parametrize("degrees", [7, 30, 45, 111, 180])
def test_the_descriptor_follows_the_position_and_hardly_the_yaw(degrees):
    turned = poles(0) @ rotation_from_rpy(np.radians([0, 0, degrees]))
    near, farther = (distance(poles(0), poles(0) + np.array([metres, 0, 0])) for metres in (3, 10))
    assert max(near, distance(poles(0), turned)) < farther < distance(poles(0), poles(1))


def test_points_beyond_its_reach_give_no_descriptor():
    assert not ring_descriptor(poles(0) + np.float32([100, 0, 0]), 0.4).any()


def test_the_faint_rim_of_a_turned_image_counts_for_little():
    image = np.zeros((151, 151, 3), np.uint8)
    image[40, 30:32] = [[255], [5]]
    bright, faint = Footprint.of_image(image, 0.4).weights
    assert bright == pytest.approx(51 * faint)


@dataclass(frozen=True, eq=False)
class Given(Source):
    scans: list

    def points(self, row):
        return np.float32(np.pad(self.scans[row], ((0, 0), (0, 1))))


def test_a_look_alike_that_fits_with_a_smaller_shift_does_not_win():
    look_alike = np.concatenate([poles(0)[:-160], poles(1, count=10)])
    positions = np.array([(300, 0, 0), (9, 0, 0), (4, 0, 0)])
    database = replace(drive_through(positions), source=Given([look_alike, *(poles(0) - at for at in positions[1:])]))
    query = replace(drive_through([(-999, 0)]), source=Given([poles(0)]))[0]
    assert np.argsort(-FootprintReranker()(query, database, np.arange(3), np.zeros(3)).scores).tolist() == [2, 1, 0]


@pytest.mark.slow
def test_the_descriptor_alone_finds_most_real_revisits_in_reverse(shared, run):
    options = "--data.root", shared / "nclt_drive", "--evaluation.report", "false", "--evaluation.sequence", 10
    results = json.loads(run("test", "--config", "training_free_drive", *options))
    assert 0.88 < results["recall@1"] < results["recall@1_sequence"] and results["recall@1_reranked"] > 0.97
