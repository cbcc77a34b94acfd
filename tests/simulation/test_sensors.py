import numpy as np
import pytest

from placerec.datasets.kitti import SENSOR
from placerec.geometry.camera import Camera
from placerec.geometry.transforms import pose
from placerec.simulation.camera import HAZY, NIGHT, MountedCamera
from placerec.simulation.raycast import GROUND, SKY, cast_rays
from placerec.simulation.town import BOX, CYLINDER, FOLIAGE, SOLID, Town
from placerec.simulation.trip import Trip, laps

CAMERA = MountedCamera.facing(20, (1, 0, 1.6), 320, 120, 200)
TOWN = Town(0, blocks=1)


def trip(**settings):
    return Trip(TOWN, laps(TOWN), 2.0, **settings)


@pytest.mark.parametrize(
    ("shape", "yaw", "aside", "distance"),
    [(BOX, 0, 0.6, 9), (BOX, np.pi / 4, 0, 10 - np.sqrt(2)), (CYLINDER, 0, 0.6, 9.2), (FOLIAGE, 1, 0.6, 9.2)],
)
def test_rays_meet_solids_where_geometry_says(shape, yaw, aside, distance):
    solids = np.array([(0, shape, (10, aside, 3), (1, 1, 1), yaw, 0.5)], SOLID)
    directions = np.array([[1, 0, 0], [0, 0.8, -0.6], [-1, 0, 0]])
    distances, hits = cast_rays(solids, np.array([0.0, 0, 3]), directions, np.zeros(3), 80.0)
    assert hits.tolist() == [0, GROUND, SKY]
    np.testing.assert_allclose(distances[:2], [distance, 5])


def test_culling_misses_no_box_of_a_town():
    boxes = TOWN.solids(0)[TOWN.solids(0)["shape"] == BOX]
    origin = trip().T_world_vehicle[10, :3, 3] + [0, 0, 1.2]
    directions = np.random.default_rng(0).normal(size=(3000, 3)) * [1, 1, 0.05]
    directions[:, 2] = np.abs(directions[:, 2])
    directions /= np.linalg.norm(directions, axis=1, keepdims=True)
    nearest = np.full(len(directions), 80.0)
    for box in boxes:
        c, s = np.cos(box["yaw"]), np.sin(box["yaw"])
        R = np.array([[c, -s, 0], [s, c, 0], [0, 0, 1]])
        planes = np.array(
            [(side * box["half_size"] - (origin - box["centre"]) @ R) / (directions @ R) for side in (-1, 1)]
        )
        enter, leave = planes.min(axis=0).max(axis=1), planes.max(axis=0).min(axis=1)
        nearest = np.where((enter > 0) & (enter < leave), np.minimum(nearest, enter), nearest)
    assert (nearest < 80).mean() > 0.3
    np.testing.assert_allclose(cast_rays(boxes, origin, directions, np.zeros(len(directions)), 80.0)[0], nearest)


def look_up(points, T_camera_points, view):
    """Which points the view shows, and their pixels. All of them must lie ahead."""
    pixels, depths = Camera("", CAMERA.K, T_camera_points, None).project(points)
    pixels = pixels.round().astype(int)
    inside = np.flatnonzero(((pixels >= 0) & (pixels < (CAMERA.width, CAMERA.height))).all(axis=1))
    u, v = pixels[inside].T
    agrees = np.abs(view.depth[v, u] / depths[inside] - 1) < 0.04
    return inside[agrees], (v[agrees], u[agrees]), agrees.mean()


def test_depth_agrees_with_the_lidar():
    T_vehicle_lidar = pose(np.eye(3), np.array([0.8, 0, 1.7]))
    points = trip().scan(4, T_vehicle_lidar, SENSOR.projection)
    assert look_up(points, np.linalg.inv(CAMERA.T_vehicle_camera) @ T_vehicle_lidar, trip().view(4, CAMERA))[2] > 0.85


def test_surface_points_keep_their_colour_between_views():
    later, earlier = trip().view(5, CAMERA), trip().view(4, CAMERA)
    near = later.depth < 30
    points = (CAMERA.rays / CAMERA.rays[..., 2:])[near] * later.depth[near, None]
    T_world_camera = trip().T_world_vehicle @ CAMERA.T_vehicle_camera
    shown, pixels, share = look_up(points, np.linalg.inv(T_world_camera[4]) @ T_world_camera[5], earlier)
    colours = later.image[near][shown].astype(int)
    same_point = np.abs(earlier.image[pixels] - colours).mean()
    three_pixels_aside = np.abs(np.roll(earlier.image, 3, axis=1)[pixels] - colours).mean()
    assert share > 0.85 and same_point < three_pixels_aside / 1.5


def test_lighting_changes_colour_but_not_depth():
    noon, night, hazy = (t.view(4, CAMERA) for t in (trip(), trip(lighting=NIGHT), trip(lighting=HAZY)))
    assert night.image.mean() < noon.image.mean() / 2 and hazy.image.std() < noon.image.std()
    np.testing.assert_array_equal(noon.depth, hazy.depth)
    assert np.isinf(noon.depth[0]).any()


def test_scaling_keeps_the_field_of_view():
    half = CAMERA.scaled(0.5)
    corner = [-0.5, -0.5, 1]
    assert (half.width, half.height) == (160, 60)
    np.testing.assert_allclose(np.linalg.solve(half.K, corner), np.linalg.solve(CAMERA.K, corner))
