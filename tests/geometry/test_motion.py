import numpy as np
from scipy.linalg import expm

from placerec.geometry.motion import body_velocities, deskew, interpolate_poses, velocities_at
from placerec.geometry.transforms import pose, rotation_from_rpy

VELOCITY = np.array([15.0, 1.0, 0.0, 0.0, 0.0, 1.0])


def on_circle(times):
    """The exact poses of a body that keeps VELOCITY."""
    twist = np.array([[0, -1, 0, 15], [1, 0, 0, 1], [0, 0, 0, 0], [0, 0, 0, 0]])
    return expm(times[:, None, None] * twist)


def test_interpolation_crosses_half_a_turn_and_keeps_utm_precision():
    rotations = rotation_from_rpy(np.radians([[0, 0, 170], [0, 0, -170]]))
    ends = pose(rotations, np.array([[0, 4848821.00, 0], [2, 4848821.02, 0]]))
    (middle,) = interpolate_poses(np.array([1.7e9, 1.7e9 + 1]), ends, np.array([1.7e9 + 0.5]))
    np.testing.assert_allclose(middle, pose(np.diag([-1, -1, 1]), np.array([1, 4848821.01, 0])), rtol=0, atol=1e-8)


def test_velocities_are_in_the_body_frame():
    times = np.arange(0, 3, 0.01)
    np.testing.assert_allclose(body_velocities(times, on_circle(times))[1:-1] - VELOCITY, 0, atol=1e-3)
    np.testing.assert_allclose(velocities_at(times, on_circle(times), np.array([0.333, 2.5])) - VELOCITY, 0, atol=0.01)
    assert not body_velocities(times[:1], on_circle(times[:1])).any()


def test_deskewing_errs_by_under_two_centimetres_at_100_metres():
    offsets = np.linspace(-0.1, 0.1, 101)
    still = np.column_stack([100 * np.cos(offsets * 60), 100 * np.sin(offsets * 60), 0 * offsets, np.ones(101)])
    seen = np.einsum("nij,nj->ni", np.linalg.inv(on_circle(offsets)), still).astype(np.float32)
    assert np.abs(seen - still).max() > 5
    assert np.linalg.norm(deskew(seen, offsets, VELOCITY) - still, axis=1).max() < 0.02
