import numpy as np
import pytest
from scipy.spatial import KDTree

from placerec.simulation.route import tour
from placerec.simulation.town import CABIN, CAR, Town
from placerec.simulation.trip import Trip

TINY = "--columns", 20, "--spacing", 20, "--image-scale", 0.02


@pytest.mark.parametrize("blocks", [1, 3])
def test_tour_revisits_forward_in_another_lane_and_in_reverse(blocks):
    town = Town(5, blocks)
    trip = Trip(town, tour(town), 1.0)
    first, later = trip.T_world_vehicle[trip.visits == 0], trip.T_world_vehicle[trip.visits > 0]
    distance, nearest = KDTree(first[:, :3, 3]).query(later[:, :3, 3])
    heading = (first[nearest, :3, 0] * later[:, :3, 0]).sum(axis=1)
    beside = (distance > 2) & (distance < 4)
    for revisits in ((distance < 1) & (heading > 0.9), beside & (heading > 0.9), beside & (heading < -0.9)):
        assert revisits.sum() > 25


def test_only_cars_change_between_visits():
    visits = [Town(1, 1).solids(visit) for visit in (0, 1)]
    cars = [np.isin(solids["kind"], (CAR, CABIN)) for solids in visits]
    np.testing.assert_array_equal(visits[0][~cars[0]], visits[1][~cars[1]])
    assert KDTree(visits[0]["centre"][cars[0]]).query(visits[1]["centre"][cars[1]])[0].min() > 0


@pytest.mark.slow
@pytest.mark.parametrize("layout", ["kitti", "ford", "haomo"])
def test_the_seed_fixes_every_byte(run, tmp_path, layout):
    def files(name, seed):
        run("simulate", name, "--layout", layout, "--seed", seed, *TINY)
        return [path.read_bytes() for path in sorted((tmp_path / name).rglob("*.*"))]

    assert files("first", 1) == files("again", 1) != files("other", 2)


def test_a_users_files_are_not_overwritten(refusal, tmp_path):
    (tmp_path / "mine").mkdir()
    (tmp_path / "mine/notes.txt").write_text("kept")
    assert "not empty" in refusal("simulate", "mine", *TINY)
    assert [path.read_text() for path in (tmp_path / "mine").iterdir()] == ["kept"]


@pytest.mark.parametrize("option", ["--seed=-1", "--blocks=0", "--blocks=1000", "--spacing=500", "--image-scale=nan"])
def test_senseless_options_are_refused(refusal, tmp_path, option):
    assert option[2:6] in refusal("simulate", "out", option)
    assert not (tmp_path / "out").exists()
