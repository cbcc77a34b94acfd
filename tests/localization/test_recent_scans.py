import numpy as np
import pytest
from scipy.spatial import KDTree

from placerec.geometry.transforms import transform_points
from placerec.localization.recent_scans import RecentScans
from placerec.localization.sensor_view import SensorView
from tests.localization.worlds import TOWN, at
from tests.support.sensors import LIDARS, Lidar, spinning

NARROW = {
    "120° view": LIDARS["120° view"],
    "70° rosette": LIDARS["70° rosette"],
    "on its side": Lidar(spinning(16, -15, 15, 900), mount=(90, 0, 0)),
    "400 points": Lidar(spinning(16, -15, 15, 900), kept=400),
}


def scans_of(lidar, poses):
    rng, solids = np.random.default_rng(0), TOWN.solids(0)
    return [lidar.scan(solids, T, rng) for T in poses]


@pytest.mark.parametrize("name", list(LIDARS | NARROW))
def test_only_narrow_and_sparse_sensors_need_submaps(name):
    scans = scans_of((LIDARS | NARROW)[name], [at(x) for x in (10, 25, 40)])
    assert SensorView([points for points, _ in scans]).is_narrow == (name in NARROW)


def test_scans_are_joined_in_the_newest_frame():
    recent, scans = RecentScans(), scans_of(LIDARS["70° rosette"], [at(20 + step, 0, 45 * step) for step in range(8)])
    for points, T in scans:
        recent.add(points, T)
    joined = recent.joined()
    world = np.concatenate([transform_points(T, points) for points, T in scans])[:, :3]
    assert joined.dtype == np.float32 and joined.shape[1] == 4 and not SensorView([joined]).is_narrow
    assert KDTree(world).query(transform_points(scans[-1][1], joined)[:, :3])[0].max() < 0.5
    recent.clear()
    assert recent.joined().shape == (0, 4)


def test_few_scans_are_kept_however_the_sensor_moves():
    recent, points = RecentScans(10), np.random.default_rng(0).uniform(-30, 30, (200, 3)).astype(np.float32)
    for x in range(0, 60, 3):
        recent.add(points, at(x))
    assert len(recent) == 4
    for _ in range(100):
        recent.add(points, at(57))
    assert len(recent) == 5  # Standing still has pushed nothing out.
    for step in range(200):
        recent.add(points, at(57, 0, 20 * step))
    assert len(recent) == 96
    recent.add(points[:0], at(500))
    assert len(recent) == 1 and not len(recent.joined())
