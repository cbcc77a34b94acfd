from functools import cache

import numpy as np
import pytest
from scipy.spatial import KDTree

from placerec.geometry.transforms import path_lengths, pose, transform_points
from placerec.simulation.repetitive import SCENES

pytestmark = pytest.mark.parametrize("name", SCENES)


@cache
def scene(name, seed, revisit=False):
    scans, poses = zip(*SCENES[name](seed, revisit), strict=True)
    return [scan[::3] for scan in scans], np.array(poses)


def revisits(poses):
    """A mask of the poses within 1.5 m of one that lies 10 m of travel earlier."""
    positions, travelled = poses[:, :3, 3], path_lengths(poses[:, :3, 3])
    near = np.linalg.norm(positions[:, None] - positions, axis=2) < 1.5
    return (near & (travelled[:, None] - travelled > 10)).any(axis=1)


def fit(target, source, T_target_source):
    """The share of the source's points off the floor and ceiling that land within 0.4 m of the target's."""
    source = source[np.abs(source[:, 2] - 0.3) < 0.6]
    return np.mean(KDTree(target[:, :3]).query(transform_points(T_target_source, source)[:, :3])[0] < 0.4)


@pytest.mark.slow
def test_a_place_is_passed_twice_only_on_request(name):
    (scans, poses), (more_scans, more_poses) = scene(name, 0), scene(name, 0, True)
    assert not revisits(poses).any() and revisits(more_poses)[-10:].all()
    np.testing.assert_array_equal(more_poses[: len(poses)], poses)
    np.testing.assert_array_equal(more_scans[len(scans) - 1], scans[-1])


@pytest.mark.slow
def test_the_seed_changes_the_layout(name):
    assert np.abs(np.ptp(scene(name, 0)[1][:, :3, 3], axis=0) - np.ptp(scene(name, 1)[1][:, :3, 3], axis=0)).max() > 0.5


def test_the_poses_fit_the_scans_and_another_aisle_or_storey_fits_too(name):
    scans, poses = scene(name, 0)
    here, across = 12, 2 if name == "storeys" else 1
    offsets = poses[:, :3, 3] - poses[here, :3, 3]
    is_abreast = (np.linalg.norm(np.delete(offsets, across, axis=1), axis=1) < 1.5) & (offsets[:, across] > 2.5)
    twin = np.flatnonzero(is_abreast)[0]
    T_world_alias = poses[twin].copy()
    T_world_alias[across, 3] = poses[here, across, 3]
    T_shifted = pose(np.eye(3), np.array([0.8, 1.5, 0]))
    for other, T_world_other in ((here + 1, poses[here + 1]), (twin, T_world_alias)):
        T = np.linalg.inv(poses[here]) @ T_world_other
        assert fit(scans[here], scans[other], T) > 1.5 * fit(scans[here], scans[other], T @ T_shifted)
