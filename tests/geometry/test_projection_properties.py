import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.spatial.transform import Rotation

from placerec.geometry.bev import BevProjection
from placerec.geometry.camera import Camera
from placerec.geometry.range_image import EMPTY, RangeProjection
from placerec.geometry.transforms import pose
from placerec.methods.vggt_mpr.depth import DepthView
from tests.support.seeded import rngs, scans, seeded

grids = st.builds(
    RangeProjection, st.integers(1, 64), st.integers(1, 900), st.floats(0, 20), st.floats(-30, -1), st.floats(5, 100)
)
bevs = st.builds(
    BevProjection, st.integers(1, 96), st.floats(5, 60), st.floats(-9, -1), st.floats(0, 9), st.integers(1, 9)
)


def moved(points, T):
    return np.column_stack([points[:, :3] @ T[:3, :3].T + T[:3, 3], points[:, 3]]).astype(np.float32)


def random_pose(rng):
    return pose(Rotation.from_quat(rng.normal(size=4)).as_matrix(), rng.uniform(-2, 2, 3))


def is_clear_of_edges(*coordinates):
    """Rounding may put a point on either side of a pixel's edge."""
    return np.all([np.abs(values - np.rint(values)) > 2e-3 for values in coordinates], axis=0)


def spherical(points, grid):
    x, y, z = points[:, :3].astype(float).T
    distance = np.sqrt(x * x + y * y + z * z)
    row = grid.height * (grid.fov_up - np.degrees(np.arcsin(z / distance))) / (grid.fov_up - grid.fov_down)
    return row, grid.width * (1 - np.arctan2(y, x) / np.pi) / 2, distance


def unambiguous(points, grid):
    row, column, distance = spherical(points, grid)
    return is_clear_of_edges(row, column) & (np.abs(distance - grid.max_range) > 1e-3)


@pytest.mark.slow
@seeded(60)
@given(points=scans(most=1200), grid=grids, rng=rngs)
def test_the_range_image_matches_the_reference_in_any_order_and_from_any_pose(points, grid, rng):
    points = points[unambiguous(points, grid)]
    plain = np.full((grid.height, grid.width), EMPTY)
    for row, column, distance in sorted(zip(*spherical(points, grid), strict=True), key=lambda point: -point[2]):
        if distance < grid.max_range:
            plain[int(np.clip(row, 0, grid.height - 1)), int(column)] = distance
    np.testing.assert_allclose(grid(points), plain, rtol=1e-5)
    np.testing.assert_allclose(grid(rng.permutation(points)), grid(points), rtol=1e-6)
    T_view_points = random_pose(rng)
    np.testing.assert_allclose(grid(moved(points, np.linalg.inv(T_view_points)), T_view_points), plain, rtol=1e-5)


@seeded(40)
@given(points=scans(), grid=grids, columns=st.integers(-900, 900))
def test_a_turn_by_whole_columns_rolls_the_range_image(points, grid, columns):
    points = points[unambiguous(points, grid)]
    turn = pose(Rotation.from_euler("z", 2 * np.pi * columns / grid.width).as_matrix(), np.zeros(3))
    np.testing.assert_allclose(grid(moved(points, turn)), np.roll(grid(points), -columns, axis=1), rtol=1e-5)


@seeded(60)
@given(points=scans(most=600), bev=bevs, rng=rngs)
def test_the_bev_matches_the_reference_in_any_order_and_rotates_with_the_scan(points, bev, rng):
    cells = (bev.reach - points[:, :2].astype(float)) * bev.size / (2 * bev.reach)
    points, cells = points[is_clear_of_edges(*cells.T)], np.floor(cells[is_clear_of_edges(*cells.T)]).astype(int)
    kept = ((cells >= 0) & (cells < bev.size)).all(axis=1) & (points[:, 2].astype(float) >= bev.floor)
    plain = np.zeros((bev.size, bev.size, 3))
    for cell in np.unique(cells[kept], axis=0):
        _, _, z, intensity = points[kept & (cells == cell).all(axis=1)].T
        height = (z.max() - bev.floor) / (bev.ceiling - bev.floor)
        plain[*cell] = height, intensity.mean(), np.log1p(len(z)) / np.log1p(bev.saturation)
    plain = 255 * plain.clip(0, 1)
    assert np.abs(bev(points) - plain).max() <= 0.501
    assert np.abs(bev(rng.permutation(points)) - plain).max() <= 0.501
    turned_left = points[:, [1, 0, 2, 3]] * np.float32([-1, 1, 1, 1])
    np.testing.assert_array_equal(bev(turned_left), np.rot90(bev(points)))


@seeded(40)
@given(points=scans(most=900), rng=rngs, height=st.integers(8, 40), width=st.integers(8, 60), shrink=st.integers(1, 3))
def test_the_depth_image_holds_the_nearest_return_on_each_ray(points, rng, height, width, shrink):
    def intrinsics(scale):
        return np.array(
            [[12 * scale, 0, (width * scale - 1) / 2], [0, 11 * scale, (height * scale - 1) / 2], [0, 0, 1]]
        )

    def depth(points, T_camera_lidar):
        image = np.zeros((height * shrink, width * shrink, 3), np.uint8)
        return DepthView.of(Camera("front", intrinsics(shrink), T_camera_lidar, lambda: image), points, height, width)

    T_camera_lidar, K = random_pose(rng), intrinsics(1)
    x, y, z = moved(points, T_camera_lidar)[:, :3].astype(float).T
    columns, rows = K[0, 0] * x / z + width / 2, K[1, 1] * y / z + height / 2
    clear = is_clear_of_edges(rows, columns) & (np.abs(z - 1) > 1e-3)
    plain = np.zeros((height, width))
    for index in np.argsort(-z):
        if clear[index] and z[index] > 1 and 0 <= rows[index] < height and 0 <= columns[index] < width:
            plain[int(rows[index]), int(columns[index])] = z[index]

    view, T_other_lidar = depth(points[clear], T_camera_lidar), random_pose(rng)
    np.testing.assert_allclose(view.K, K, atol=1e-9)
    np.testing.assert_allclose(view.depth, plain, rtol=1e-4)
    elsewhere = rng.permutation(moved(points[clear], T_other_lidar))
    np.testing.assert_allclose(depth(elsewhere, T_camera_lidar @ np.linalg.inv(T_other_lidar)).depth, plain, rtol=1e-4)
