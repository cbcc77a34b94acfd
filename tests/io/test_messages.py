from array import array
from types import SimpleNamespace

import numpy as np
import pytest

from placerec import DataError
from placerec.io.messages import cloud_from_message

XYZ = np.random.default_rng(0).uniform(-20, 20, (300, 3)).astype(np.float32)
NANOSECONDS = np.linspace(0, 1e8, 300).astype(np.uint32)


def point_cloud(times=NANOSECONDS, **changes):
    """A PointCloud2 as rclpy gives it, with a boolean field."""
    records = np.rec.fromarrays([*XYZ.T, times, np.ones(300, bool)], names="x,y,z,t,valid")
    codes = {"float32": 7, "float64": 8, "uint32": 6, "bool": 11}
    fields = [
        SimpleNamespace(name=name, offset=offset, datatype=codes[kind.name], count=1)
        for name, (kind, offset) in records.dtype.fields.items()
    ]
    layout = {"height": 1, "width": 300, "point_step": records.itemsize, "row_step": records.nbytes}
    return SimpleNamespace(
        **{"fields": fields, "is_bigendian": False, "data": array("B", records.tobytes())} | layout | changes
    )


def custom_message():
    points = [
        SimpleNamespace(offset_time=time, x=x, y=y, z=z, reflectivity=1, tag=0, line=0)
        for time, (x, y, z) in zip(NANOSECONDS.tolist(), XYZ.tolist(), strict=True)
    ]
    return SimpleNamespace(timebase=5, point_num=len(points), points=points)


@pytest.mark.parametrize(("message", "intensity"), [(point_cloud(), 0), (custom_message(), 1 / 255)])
def test_a_live_message_gives_its_points_and_their_times(message, intensity):
    cloud = cloud_from_message("/points", message)
    np.testing.assert_array_equal(cloud.points[:, :3], XYZ)
    np.testing.assert_allclose(cloud.points[:, 3], intensity)
    np.testing.assert_allclose(cloud.offsets(1.7e9), NANOSECONDS / 1e9)


@pytest.mark.parametrize("message", [point_cloud(width=0, data=array("B")), SimpleNamespace(points=[])])
def test_a_message_may_be_empty(message):
    assert cloud_from_message("/points", message).points.shape == (0, 4)


@pytest.mark.parametrize(
    "message",
    [
        point_cloud(width=301),
        point_cloud(point_step=0),
        point_cloud(fields=[]),
        point_cloud(data=array("B")),
        SimpleNamespace(points=[SimpleNamespace(x=1.0)]),
        SimpleNamespace(),
    ],
)
def test_a_malformed_message_is_refused(message):
    with pytest.raises(DataError, match="/points: "):
        cloud_from_message("/points", message)


@pytest.mark.parametrize(
    ("times", "stray"), [(NANOSECONDS, 2**32 - 1), (1.7e9 + NANOSECONDS / 1e9, 0), (NANOSECONDS / 1e6, np.nan)]
)
def test_a_point_with_a_stray_time_is_dropped_and_the_others_keep_theirs(times, stray):
    times = times.copy()
    times[7] = stray
    cloud = cloud_from_message("/points", point_cloud(times))
    np.testing.assert_array_equal(cloud.points[:, :3], np.delete(XYZ, 7, axis=0))
    np.testing.assert_allclose(cloud.offsets(1.7e9), np.delete(NANOSECONDS, 7) / 1e9, atol=1e-6)
