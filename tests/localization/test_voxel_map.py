import numpy as np
import pytest
from scipy.spatial import KDTree

from placerec.localization.tracking.voxel_map import VoxelMap
from tests.localization.worlds import at


def test_the_surfaces_are_those_of_a_kd_tree_and_lapack():
    rng, T = np.random.default_rng(0), at(500_000.2, -4e6, 30, z=7)
    # No two points share a voxel, so the map holds them as they are.
    points = (0.75 * np.argwhere(rng.random((16, 16, 16)) < 0.9) + rng.uniform(0, 0.03, 3)).astype(np.float32)
    points += rng.uniform(0, 0.03, points.shape).astype(np.float32)
    queries, voxels = rng.uniform(2, 9, (1000, 3)).astype(np.float32), VoxelMap(0.4)
    voxels.insert(points, T)
    found = voxels.surfaces(queries, T)

    distances, rows = KDTree(points).query(queries, 8)
    np.testing.assert_allclose(found.distances, distances[:, 0], atol=1e-4)
    is_in_reach = distances[:, -1] < 0.9  # Farther neighbours may lie beyond the cells around a query.
    spreads, axes = np.linalg.eigh([np.cov(points[each].T, bias=True) for each in rows])
    is_same = np.isclose(found.spreads, spreads[:, :2], atol=1e-4).all(axis=1)
    assert is_in_reach.sum() > 50 and is_same[is_in_reach].mean() > 0.95
    is_clear = is_same & (spreads[:, 1] - spreads[:, 0] > 0.01)
    np.testing.assert_allclose(np.abs((found.normals * axes[:, :, 0]).sum(axis=1))[is_clear], 1, atol=1e-3)
    to_nearest = ((queries - points[rows[:, 0]]) * found.normals).sum(axis=1)
    np.testing.assert_allclose(found.residuals, to_nearest, atol=1e-4)


@pytest.mark.slow
def test_a_full_map_drops_what_was_used_longest_ago():
    patch = np.pad(np.argwhere(np.ones((100, 100))), ((0, 0), (0, 1))).astype(np.float32) + 0.1
    voxels = VoxelMap(0.4)
    for step in range(40):  # three times what it has room for
        voxels.insert(patch, at(200 * step))
        voxels.surfaces(patch, at(0))

    def held(step):
        return (voxels.surfaces(patch, at(200 * step)).distances < 0.01).mean()

    assert held(0) > 0.99 and held(39) > 0.99 and held(1) < 0.05
    voxels.forget()
    assert held(0) == held(39) == 0
