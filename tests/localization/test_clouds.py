import numpy as np
import pytest

from placerec import Map
from placerec.cli import main
from placerec.localization.cloud.mapping import map_cloud
from placerec.simulation.route import Leg
from tests.localization.clouds import STOREY, UTM, house, street, write_tiles
from tests.localization.worlds import RING, TOWN, at, other_town, room
from tests.support.sensors import LIDARS, pose_error

T_UTM_TOWN = at(*UTM[:2], z=UTM[2])


@pytest.fixture(scope="module")
def street_map(tmp_path_factory):
    folder = tmp_path_factory.mktemp("street")
    main(["map", str(write_tiles(folder / "tiles", street() + UTM, 20)), "--out", str(folder / "street.map")])
    return folder / "street.map"


@pytest.fixture(scope="module")
def visit():
    """The street in reverse, with another sensor and among other cars."""
    scans = LIDARS["32 beams"].drive(TOWN, [Leg(RING[1::-1], 1)], 4, np.random.default_rng(1))
    return [(points, T) for points, T in scans if np.linalg.norm(T[:2, 3] - street()[:, :2].mean(axis=0)) < 16]


def assert_found(built, scans, T_map_world, metres=0.2):
    errors = [pose_error(T_map_world @ T, match.pose) for points, T in scans if (match := built.locate(points)).found]
    assert len(errors) >= 0.8 * len(scans) > 0
    assert (np.array(errors) < (metres, 1)).all()


def test_scans_are_found_in_utm_tiles_and_those_of_another_town_are_not(street_map, visit):
    opened = Map.open(street_map)
    assert_found(opened, visit, T_UTM_TOWN)
    assert not any(opened.locate(points).found for points, _ in other_town())


def test_each_storey_gets_places_at_the_scale_of_a_room_and_the_roof_none():
    built, rng = map_cloud(house()), np.random.default_rng(3)
    storeys = (built.places.positions[:, 2] - 1.2) / STOREY
    assert np.abs(storeys - storeys.round()).max() < 0.05 and set(storeys.round()) == {0, 1}
    assert built.places.voxel < 0.4
    for storey, seed in enumerate((1, 2)):
        scans = [LIDARS["non-repeating dome"].scan(room(seed), at(x, 0.4, 50 * x), rng) for x in range(-4, 5, 2)]
        assert_found(built, scans, at(z=STOREY * storey), 0.1)
