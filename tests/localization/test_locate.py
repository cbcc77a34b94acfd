from dataclasses import replace

import numpy as np
import pytest

import placerec
from placerec.geometry.footprint import Footprint
from placerec.geometry.voxels import voxel_downsample
from placerec.simulation.route import OUTER_LANE, Leg
from placerec.simulation.town import Town
from tests.localization.worlds import LIDAR, RING, TOWN, at, boxes, first_lap, map_of, other_town, room, way_back
from tests.support.sensors import LIDARS, Lidar, pose_error, spinning


@pytest.fixture(scope="module")
def town_map():
    return map_of(first_lap())


# The manual has every revisit found, but for these, with 98%, 94%, 88% and 63%. A few dozen scans scatter about such a
# share, so the first three may miss two or three more. The last is tested where it does better than over a whole town.
MIN_SHARES = {"2,500 points, swaying": 0.85, "120° view": 0.8, "tilted 27°": 0.8, "70° rosette": 0.63}


def assert_found_as_claimed_and_never_wrong(built, scans, sensor=None):
    matches = [(built.locate(points), T) for points, T in scans]
    errors = np.array([pose_error(T, match.pose) for match, T in matches if match.found])
    assert len(errors) >= MIN_SHARES.get(sensor, 1) * len(scans)
    assert (errors < (0.3, 1)).all()


@pytest.mark.slow
def test_voxel_downsampling_gives_the_centroids_that_numpy_does():
    points = np.random.default_rng(0).normal(0, 3, (5000, 3)).astype(np.float32)
    cells, labels, counts = np.unique(np.floor(points / 0.5), axis=0, return_inverse=True, return_counts=True)
    means, sizes = voxel_downsample(points, 0.5)
    order = np.lexsort(np.floor(means / 0.5).T[::-1])
    assert len(means) == len(cells) and (sizes[order] == counts).all()
    assert means[order, 0] == pytest.approx(np.bincount(labels, points[:, 0]) / counts, abs=1e-5)


@pytest.mark.slow
@pytest.mark.parametrize("yaw", [0, 37, 90, 181, 300])
def test_bev_spectra_recover_a_known_yaw_and_translation(yaw):
    points = np.random.default_rng(0).uniform(-30, 30, (300, 3))
    T = at(6, -9, yaw)
    fixed, moved = (Footprint(each.astype(np.float32), 0.7) for each in (points @ T[:3, :3].T + T[:3, 3], points))
    assert (pose_error(T, moved.poses_in(fixed)[0].matrix()) < (0.6, 1.1)).all()


@pytest.mark.slow
def test_the_descriptor_is_yaw_invariant_and_tells_places_apart():
    model, points = placerec.load(), first_lap()[10][0][:, :3]
    own, turned, far = (model.describe(p) for p in (points, points @ at(yaw=123)[:3, :3], first_lap()[40][0]))
    assert own.dtype == np.float32 and np.linalg.norm(own) == pytest.approx(1)
    assert np.linalg.norm(own - turned) < 0.5 * np.linalg.norm(own - far)


def test_reverse_revisits_are_found_at_the_nearest_place(town_map):
    for points, T in way_back():
        match = town_map.locate(points)
        assert match.found and match.confidence >= 0.5 and match.place == match.candidates[0]
        assert (pose_error(T, match.pose) < (0.1, 0.5)).all()
        distances = np.linalg.norm(town_map.places.positions - T[:3, 3], axis=1)
        assert distances[int(match.place)] < distances.min() + 0.1


@pytest.mark.slow
@pytest.mark.parametrize("name", [name for name in LIDARS if name != "70° rosette"])
def test_every_sensor_finds_its_revisits_and_no_false_positive(name):
    lidar, rng = LIDARS[name], np.random.default_rng(3)
    built = map_of(replace(lidar, snow=False).drive(TOWN, [Leg(RING[:2], 0)], 4, rng))
    revisits = lidar.drive(TOWN, [Leg(RING[:2], 1, OUTER_LANE)], 2 if name in MIN_SHARES else 7, rng)
    assert_found_as_claimed_and_never_wrong(built, revisits, name)
    assert not any(built.locate(points).found for points, _ in lidar.drive(TOWN, [Leg(RING[2:4], 1)], 20, rng))


@pytest.mark.slow
def test_a_70_degree_view_finds_a_street_that_has_houses_ahead():
    """At the edge of a town it shows one corner and little else, which is too little to be sure."""
    lidar, rng, town = LIDARS["70° rosette"], np.random.default_rng(3), Town(31, blocks=3)
    street = [(crossing, 1) for crossing in range(4)]
    built = map_of(lidar.drive(town, [Leg(street, 0)], 4, rng))
    revisits = lidar.drive(town, [Leg(street[:3], 1, OUTER_LANE)], 4, rng)
    assert_found_as_claimed_and_never_wrong(built, revisits, "70° rosette")
    assert not any(built.locate(points).found for points, _ in lidar.drive(TOWN, [Leg(RING, 1)], 20, rng))


@pytest.mark.slow
@pytest.mark.parametrize("name", ["upside down", "camera axes", "tilted 27°"])
def test_a_scan_from_another_mount_is_found(town_map, name):
    revisits = LIDARS[name].drive(TOWN, [Leg(RING, 1)], 6 if name in MIN_SHARES else 60, np.random.default_rng(4))
    assert_found_as_claimed_and_never_wrong(town_map, revisits, name)


def test_another_town_is_unknown_but_has_candidates(town_map):
    for points, _ in other_town():
        match = town_map.locate(points)
        assert (match.found, match.place, match.pose) == (False, None, None)
        assert match.confidence < 0.5 and match.candidates


FEATURELESS = {
    "open ground": boxes((900, 0, 0, 1, 1, 1)),
    "one wall": boxes((0, 6, 3, 999, 1, 6)),
    "two walls": boxes((0, 9, 5, 999, 1, 10), (0, -7, 5, 999, 1, 10)),
    "tunnel": boxes((0, 4, 2, 999, 1, 4), (0, -4, 2, 999, 1, 4), (0, 0, 4, 999, 9, 1)),
    "a lone corner": boxes((25, 20, 4, 20, 20, 8)),
    "colonnade": boxes(*((x, y, 3, 1, 1, 6) for x in range(-120, 160, 8) for y in (-6, 7))),
}


@pytest.mark.parametrize("world", FEATURELESS)
@pytest.mark.parametrize("name", ["16 beams", "64 beams", "non-repeating dome", "heavy snow"])
def test_degenerate_geometry_is_unknown(world, name):
    """Even from the very same spot in it, where the beams draw the very same pattern."""
    rng = np.random.default_rng(5)
    built = map_of(LIDARS[name].scan(FEATURELESS[world], at(x), rng) for x in range(0, 12, 3))
    assert not built.locate(LIDARS[name].scan(FEATURELESS[world], at(), rng)[0]).found


@pytest.mark.parametrize(
    "mounting", [{}, {"mount": (4, 10, 30)}, {"mount": (0, 3, 0), "axes": LIDARS["camera axes"].axes}]
)
def test_the_rings_on_a_tunnels_ceiling_do_not_hide_its_degeneracy(mounting):
    lidar, rng = replace(LIDAR, **mounting), np.random.default_rng(0)
    first, *others = (lidar.scan(FEATURELESS["tunnel"], at(x), rng)[0] for x in range(0, 300, 30))
    assert max(placerec.register(first, points).confidence for points in others) < 0.01


def test_a_street_that_the_map_has_twice_is_unknown_without_a_rough_position():
    street, (points, T) = first_lap()[:15], way_back()[-3]
    aliased = map_of([*street, *((scan, at(y=500) @ T_scan) for scan, T_scan in street)])
    assert not aliased.locate(points).found and aliased.locate(points).confidence < 0.5
    x, y = T[:2, 3]
    assert pose_error(at(y=500) @ T, aliased.locate(points, near=(x + 20, y + 500, 30)).pose)[0] < 0.1
    assert not aliased.locate(points, near=(x + 8, y, 5)).found


def test_far_from_every_place_a_scan_is_unknown_but_has_candidates(town_map):
    points = way_back()[3][0]
    match = town_map.locate(points, near=(-900, 0, 30))
    assert (match.found, match.place, match.confidence) == (False, None, 0)
    assert town_map.locate(points).place in match.candidates[:2]


def test_a_drifted_second_pass_is_not_taken_for_aliasing():
    again = [(points, at(6, 3) @ T) for points, T in first_lap()[:15]]
    assert map_of([*first_lap(), *again]).locate(way_back()[-3][0]).found


@pytest.mark.slow
def test_rooms_get_a_finer_voxel():
    lidar, rng = Lidar(spinning(32, -30, 30, 400), height=0.8), np.random.default_rng(6)
    built = map_of(lidar.scan(room(0), at(x), rng) for x in range(-3, 4))
    assert built.places.voxel < 0.4
    assert_found_as_claimed_and_never_wrong(
        built, [lidar.scan(room(0), at(x, 0.6, 140), rng) for x in (-1.5, 0.5, 2.5)]
    )
    assert not any(built.locate(lidar.scan(room(seed), at(), rng)[0]).found for seed in range(1, 7))


@pytest.mark.parametrize(
    "points", [np.empty((0, 3)), np.full((9, 4), np.nan), np.ones((1, 3)), np.full((50, 3), 1e30), np.eye(3) * 9]
)
def test_a_scan_with_almost_no_valid_points_is_unknown(town_map, points):
    assert not town_map.locate(points).found


def test_register_drops_points_without_a_return():
    (target, T_target), (source, T_source) = first_lap()[5:7]
    result = placerec.register(target, np.vstack([source, np.full((9, 4), np.nan)]))
    assert result.trusted and pose_error(np.linalg.inv(T_target) @ T_source, result.T_target_source)[0] < 0.1


def test_wrong_arguments_are_refused(town_map):
    points = LIDAR.scan(TOWN.solids(0), at(), np.random.default_rng(0))[0]
    assert not placerec.Map().locate(points).found
    with pytest.raises(placerec.DataError, match="N×3 or N×4"):
        town_map.locate(points.T)
    with pytest.raises(placerec.DataError, match="N×3 or N×4"):
        placerec.register(points, points.T)
    for T in np.diag([2, 2, 2, 1]), np.diag([1, -1, 1, 1]), at(5, 3, 40).T:
        with pytest.raises(placerec.DataError, match="4×4"):
            placerec.Map().add(points, T)
    with pytest.raises(placerec.ConfigError, match="radius"):
        town_map.locate(points, near=(0, 0, -1))
