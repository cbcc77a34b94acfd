"""GICP, and the depth image by which its result is judged."""

import numpy as np

from placerec.geometry.scene import Scene
from placerec.geometry.transforms import transform_points
from placerec.geometry.twists import from_twist
from placerec.localization.depth_image import DepthImage
from placerec.localization.gicp import THINNESS, Discs, align
from tests.support.sensors import pose_error


def planes(axes, seed):
    points = np.random.default_rng(seed).uniform(-5, 5, (len(axes), 600, 3)).astype(np.float32)
    for plane, axis in zip(points, axes, strict=True):
        plane[:, axis] = -7
    return points.reshape(-1, 3)


def test_gicp_recovers_the_pose_of_a_corner_from_a_guess_with_a_rounded_rotation():
    T = from_twist(np.array([[0.03, -0.02, 0.06, 0.4, -0.3, 0.2]]))[0]
    target, source = Discs.of(transform_points(T, planes([0, 1, 2], 0))), Discs.of(planes([0, 1, 2], 1))
    found, _ = align(target, source, np.diag([1.005, 1.005, 1.005, 1]), 1.6, 10)
    assert (pose_error(T, found) < (0.01, 0.1)).all()
    np.testing.assert_allclose(found[:3, :3] @ found[:3, :3].T, np.eye(3), atol=1e-12)


def test_the_hessian_says_that_a_floor_fixes_only_the_height_and_far_scans_stay_where_they_are():
    floor = Discs.of(planes([2], 0))
    _, hessian = align(floor, floor, np.eye(4), 1.0, 1)
    np.testing.assert_allclose(hessian[3:, 3:], np.diag([0.5, 0.5, 0.5 / THINNESS]), rtol=1e-3, atol=1e-3)
    found, hessian = align(floor, floor, far := from_twist(np.array([[0, 0, 0, 0, 0, 9.0]]))[0], 1.0, 5)
    assert np.allclose(found, far) and not hessian.any()


def test_a_point_hides_its_own_patch_in_any_direction_and_across_the_seam():
    def ray(azimuth, elevation):
        azimuth, elevation = np.radians([azimuth, elevation])
        return np.float32([np.cos(azimuth) * np.cos(elevation), np.sin(azimuth) * np.cos(elevation), np.sin(elevation)])

    for azimuth, elevation in (0, 0), (179, 10), (-179, -60), (180, 0), (-100, 50), (47, -20):
        image = DepthImage.of(Scene(5 * ray(azimuth, elevation)[None], np.empty((0, 3), np.float32), np.eye(3)[2], 0.4))
        # At 5 m the patch reaches 5.1° to each side, and a pixel is 1.2° wide.
        inside, outside = (
            np.array([ray(azimuth + a, elevation + e) for a in (-off, off) for e in (-3.5, 3.5)]) for off in (3.5, 6.7)
        )
        assert (image.clearance(3 * inside) > 1).all() and (image.clearance(9 * inside) < -1).all()
        assert np.isnan(image.clearance(9 * outside)).all()
