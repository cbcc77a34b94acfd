"""Appending drives, merging maps and taking drives out."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest

from placerec import DataError, Map
from placerec.datasets.recording import read_recording
from placerec.localization.drives import append_drive
from placerec.simulation.route import Leg
from tests.localization.worlds import LIDAR, RING, TOWN, at, first_lap, other_town, poses_of, way_back, write_drive
from tests.support.drift import drifted

HALF = len(first_lap()) // 2


@pytest.fixture(scope="module")
def whole_lap():
    return LIDAR.drive(TOWN, [Leg(RING, 1)], 7, np.random.default_rng(5))


@pytest.fixture
def town(run, whole_lap):
    """A map of half the lap, and two more drives in their own frames, one of which drifts."""
    write_drive(Path("half"), first_lap()[:HALF])
    write_drive(Path("drifting"), whole_lap, drifted(at(40, 9, 70) @ poses_of(whole_lap), 0.05))
    write_drive(Path("back"), way_back(), at(300, -70, 111) @ poses_of(way_back()))
    run("map", "half", "--out", "town.map")
    return Path("town.map")


def errors_of(path, drive, scans):
    places = Map.open(path).places
    rows = [places.names.index(f"{drive}/{number}") for number in range(len(scans))]
    return np.linalg.norm(places.positions[rows] - poses_of(scans)[:, :3, 3], axis=1)


@pytest.mark.slow
def test_a_drifting_drive_bends_to_fit_and_removing_it_restores_the_map(run, town, whole_lap):
    before = town.read_bytes()
    run("map", "drifting", "--out", town, "--append")
    assert errors_of(town, "drifting", whole_lap).max() < 1
    assert (Map.open(town).places.T_map_lidar[:HALF] == poses_of(first_lap()[:HALF])).all()
    assert json.loads(run("info", town, "--json"))["matches_between_drives"] > 10
    run("map", "--out", town, "--remove", "drifting")
    assert town.read_bytes() == before


@pytest.mark.slow
def test_a_drive_stays_where_it_is_when_others_are_removed(run, refusal, town):
    for drive in ("drifting", "back"):
        run("map", drive, "--out", town, "--append")
    for drive in ("drifting", "half"):
        run("map", "--out", town, "--remove", drive)
        assert errors_of(town, "back", way_back()).max() < 0.3
    assert Map.open(town).locate(way_back()[4][0]).place == "back/4"
    assert "has no other drive" in refusal("map", "--out", town, "--remove", "back")
    assert "has no drive half. It has back" in refusal("map", "--out", town, "--remove", "half")


@pytest.mark.slow
def test_two_maps_merge_with_all_their_drives(run, refusal, town, whole_lap):
    run("map", "drifting", "--out", "other.map", "--close-loops")
    run("map", "back", "--out", "other.map", "--append")
    run("map", "other.map", "--out", town, "--append")
    assert Map.open(town).drives == ["half", "drifting", "back"]
    assert errors_of(town, "drifting", whole_lap).max() < 1.5 and errors_of(town, "back", way_back()).max() < 0.5
    assert "already has the place" in refusal("map", "other.map", "--out", town, "--append")
    assert "Pass --append" in refusal("map", "other.map", "--out", "new.map")


@pytest.mark.slow
def test_a_few_matches_do_not_place_a_drive_that_contradicts_the_map(town):
    """Three scans of the street, followed by another town's where the street goes on."""
    strangers = [(points, T) for (points, _), (_, T) in zip(other_town() * 2, first_lap()[3:HALF], strict=False)]
    drive, opened = read_recording(write_drive(Path("impostor"), [*first_lap()[:3], *strangers])), Map.open(town)
    with pytest.raises(DataError, match="left as it was"):
        append_drive(opened, drive)
    assert (len(opened), opened.drives, len(opened.contents.edges)) == (HALF, ["half"], 0)


@pytest.mark.parametrize("version", [1, 2])
def test_a_map_of_an_earlier_format_takes_an_append(version, run):
    path = Path(shutil.copy(Path(__file__).with_name(f"format_{version}.map"), "old.map"))
    before = Map.open(path).places
    row = np.linalg.norm(poses_of(first_lap())[:, :3, 3] - before.positions[0], axis=1).argmin()
    scans = first_lap()[max(row - 2, 0) : row + 4]
    run("map", write_drive(Path("more"), scans, at(9, 9, 50) @ poses_of(scans)), "--out", path, "--append")
    after = Map.open(path)
    assert (after.places.T_map_lidar[: len(before)] == before.T_map_lidar).all() and after.contents.version == 3
    assert errors_of(path, "more", scans).max() < 0.1 and after.locate(scans[-1][0]).place == f"more/{len(scans) - 1}"


@pytest.mark.slow
def test_a_read_only_map_is_left_as_it_is(refusal, town):
    town.chmod(0o444)
    before = town.read_bytes()
    assert "is read-only" in refusal("map", "back", "--out", town, "--append")
    assert town.read_bytes() == before
