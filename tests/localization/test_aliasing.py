"""Places that look alike, heights that are wrong, and the answers that `locate` gives then."""

import shutil
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from threadpoolctl import threadpool_info, threadpool_limits

from placerec import DataError, Map
from placerec.geometry.twists import chi_squared
from placerec.simulation.repetitive import SCENES
from placerec.simulation.route import Leg
from tests.localization.worlds import LIDAR, RING, TOWN, at, boxes, first_lap, map_of, other_town, room, way_back
from tests.support.sensors import Lidar, pose_error, spinning


@pytest.fixture(scope="module")
def town_map():
    return map_of(first_lap())


def wrong_and_right(built, scans):
    errors = [pose_error(T, match.pose) for points, T in scans if (match := built.locate(points)).found]
    wrong = sum((error > (2, 5)).any() for error in errors)
    return wrong, len(errors) - wrong


def test_an_unknown_answer_gives_its_reason(town_map):
    street, rng = first_lap()[:8], np.random.default_rng(0)
    twice = map_of([*street, *((points, at(500) @ T) for points, T in street)])
    assert twice.locate(street[4][0]).reason == "ambiguous"
    assert town_map.locate(other_town()[0][0]).reason == "no match"
    assert town_map.locate(LIDAR.scan(boxes((900, 0, 1, 1, 1, 1)), at(), rng)[0]).reason == "too little structure"
    assert town_map.locate(street[4][0]).reason is None


@pytest.mark.slow
def test_a_long_stop_does_not_hide_the_rival():
    street = first_lap()[:8]
    twice = map_of([*((points, at(500) @ T) for points, T in street), *street[:5], *[street[4]] * 420])
    assert len(twice) == 13 and twice.locate(street[4][0]).reason == "ambiguous"


@pytest.mark.slow
def test_a_found_pose_lies_within_its_covariance(town_map):
    for points, T in way_back():
        match = town_map.locate(points)
        assert 0.005 < np.sqrt(np.diag(match.covariance)[:3]).max() < 0.5
        assert chi_squared((match.pose - T)[:3, 3], match.covariance[:3, :3]) < 16


@pytest.mark.slow
def test_a_scan_from_the_air_or_a_mirrored_one_gets_no_wrong_height(town_map):
    rng, high = np.random.default_rng(0), Lidar(spinning(32, -22.5, 22.5, 512), height=10)
    assert wrong_and_right(town_map, high.drive(TOWN, [Leg(RING, 1)], 25, rng))[0] == 0
    assert not any(town_map.locate(points * np.float32([1, 1, -1, 1])).found for points, _ in first_lap()[::8])


@pytest.mark.slow
@pytest.mark.parametrize("name", ["car_park", "warehouse", "orchard"])
def test_an_aisle_that_is_not_mapped_gets_no_wrong_pose(name):
    scans = SCENES[name](0)
    mapped = 2 * len(scans) // 3
    assert wrong_and_right(map_of(scans[:mapped]), scans[mapped + 2 :: 4])[0] == 0


def test_one_map_holds_a_street_and_a_room():
    lidar, rng = Lidar(spinning(32, -30, 30, 400), height=0.8), np.random.default_rng(6)
    inside = [(points, at(900) @ T) for points, T in (lidar.scan(room(0), at(x), rng) for x in np.arange(-3, 4, 0.5))]
    built = map_of([*first_lap()[:8], *inside])
    assert built.places.voxel_of(0) == 0.4 > built.places.voxel_of(-1)
    visits = [(points, at(900) @ T) for points, T in (lidar.scan(room(0), at(x, 0.6, 140), rng) for x in (0.5, 2.5))]
    assert wrong_and_right(built, [first_lap()[3], *visits]) == (0, 3)


def test_places_get_names_of_their_own():
    built = Map()
    built.add(*first_lap()[0], name="1")
    built.add(*first_lap()[1])
    assert built.places.names == ["1", "2"]
    with pytest.raises(DataError, match="already has a place 2"):
        built.add(*first_lap()[2], name="2")


@pytest.mark.slow
def test_four_threads_get_the_answers_of_one(town_map):
    scans = [points for points, _ in way_back()[:8]]
    with ThreadPoolExecutor(4) as threads:
        together = [match.place for match in threads.map(town_map.locate, scans)]
    assert together == [town_map.locate(points).place for points in scans] and all(together)


def test_a_search_keeps_blas_to_one_thread(town_map, monkeypatch):
    counts, rank = [], town_map.rank

    def counting(*arguments):
        counts.extend(each["num_threads"] for each in threadpool_info() if "numpy" in each["filepath"])
        return rank(*arguments)

    monkeypatch.setattr(town_map, "rank", counting)
    with threadpool_limits(2, "blas"):
        town_map.locate(way_back()[0][0])
    assert set(counts) == {1}


def test_a_map_that_is_overwritten_while_open_gives_its_old_answer_or_an_error(town_map, tmp_path):
    town_map.save(tmp_path / "open.map")
    map_of(other_town()[:2]).save(tmp_path / "other.map")
    opened = Map.open(tmp_path / "open.map")
    shutil.copyfile(tmp_path / "other.map", tmp_path / "open.map")
    with pytest.raises(DataError, match=r"open\.map"):
        opened.locate(first_lap()[40][0])
