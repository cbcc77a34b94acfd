"""Grids of a simulated yard, read back as Nav2's map_server reads them."""

from functools import cache
from pathlib import Path

import numpy as np
import pytest
import yaml
from PIL import Image

from placerec.exporting.free_space import find_free_space
from placerec.geometry.transforms import pose, rotation_from_rpy
from placerec.simulation import repetitive
from tests.localization.worlds import at, boxes, map_of
from tests.support.sensors import Lidar, spinning

FREE, OCCUPIED, UNKNOWN = 0, 100, -1
LIDAR = Lidar(spinning(32, -25, 25, 500), height=1.0)
WALLS = [(15, 9.15, 2, 90, 0.3, 4), (15, -7.15, 2, 90, 0.3, 4)]
CRATE, POLE, ROOF = (8, 4, 0.35, 2, 2, 0.7), (14, -3, 2, 0.2, 0.2, 4), (22, 1, 2.5, 8, 16, 0.2)


def scans_of(extras=lambda x: [], ground=lambda x: 0 * x):
    """A drive along x between two walls. `ground` gives the height by which everything at an x is raised."""
    rng, scans = np.random.default_rng(0), []
    for x in np.arange(0, 30, 1.25):
        points, T = LIDAR.scan(boxes(*WALLS, CRATE, POLE, ROOF, *extras(x)), at(x), rng)
        world = points[:, :3] @ T[:3, :3].T + T[:3, 3]
        world[:, 2] += ground(world[:, 0])
        pitch = -np.arctan(ground(x + 0.5) - ground(x - 0.5))
        T = at(z=ground(x)) @ T @ pose(rotation_from_rpy(np.array([0, pitch, 0])), np.zeros(3))
        scans.append((((world - T[:3, 3]) @ T[:3, :3]).astype(np.float32), T))
    return scans


yard = cache(scans_of)


class Nav2Map:
    def __init__(self, path):
        self.fields = fields = yaml.safe_load(Path(path).read_text())
        occupancy = 1 - np.array(Image.open(Path(path).parent / fields["image"]))[::-1] / 255
        conditions = [occupancy > fields["occupied_thresh"], occupancy < fields["free_thresh"]]
        self.cells = np.select(conditions, [OCCUPIED, FREE], UNKNOWN)

    def at(self, x, y):
        origin, resolution = self.fields["origin"], self.fields["resolution"]
        columns, rows = (np.floor((v - o) / resolution).astype(int) for v, o in zip((x, y), origin, strict=False))
        inside = (columns >= 0) & (columns < self.cells.shape[1]) & (rows >= 0) & (rows < self.cells.shape[0])
        return np.where(inside, self.cells[rows * inside, columns * inside], UNKNOWN)

    def within(self, xs, ys):
        return self.at(*np.meshgrid(np.arange(*xs, 0.05), np.arange(*ys, 0.05)))


@pytest.fixture
def grid_of(run):
    def grid_of(scans, *options, T_map_world=None):
        map_of([(points, T if T_map_world is None else T_map_world @ T) for points, T in scans]).save("a.map")
        run("export", "a.map", "--out", "grids/a: b.yaml", "--overwrite", *options)
        return Nav2Map("grids/a: b.yaml")

    return grid_of


def assert_shows_the_yard(grid, x=0.0, y=0.0):
    def within(xs, ys):
        return grid.within(np.add(xs, x), np.add(ys, y))

    for wall in ((8.7, 9.3), (-7.3, -6.7)):
        assert (within((12, 28), wall) == OCCUPIED).any(axis=0).mean() > 0.98
    assert (within((2, 28), (9.7, 12)) == UNKNOWN).all() and (within((2, 28), (-10, -7.7)) == UNKNOWN).all()
    assert (within((0, 30), (-2, 2)) == FREE).all()
    assert (within((17, 28), (-6, 8)) == FREE).mean() > 0.99  # under the roof
    assert (within((7.2, 8.8), (2.7, 3.5)) == OCCUPIED).any(axis=0).all()  # the crate
    assert (within((13.8, 14.2), (-3.2, -2.8)) == OCCUPIED).any()  # the pole


@pytest.mark.parametrize("resolution", [0.05, 0.1, 0.25])
def test_walls_and_low_and_thin_things_are_occupied_but_not_a_roof(grid_of, resolution):
    grid = grid_of(yard(), "--resolution", resolution)
    assert_shows_the_yard(grid)
    assert grid.fields["resolution"] == resolution and grid.fields["negate"] == 0 and grid.fields["origin"][2] == 0
    assert Path("grids/a: b.pgm").read_bytes().startswith(b"P5\n")


def test_a_roof_is_an_obstacle_to_a_taller_robot(grid_of):
    assert (grid_of(yard(), "--max-height", 3).within((18, 26), (2, 8)) == OCCUPIED).mean() > 0.2


def test_a_ramp_is_no_obstacle(grid_of):
    assert_shows_the_yard(grid_of(scans_of(ground=lambda x: 0.15 * np.clip(x - 10, 0, 15))))


def test_utm_coordinates_and_passes_at_other_heights_do_no_harm(grid_of):
    scans = [*yard()[::2], *((points, at(z=1.2) @ T) for points, T in yard()[1::2])]
    assert_shows_the_yard(grid_of(scans, T_map_world=at(512_345.67, 5_412_345.67, z=300)), 512_345.67, 5_412_345.67)


def test_a_passer_by_is_cleared_and_a_door_that_was_driven_through_is_open(grid_of):
    person, door = (4, -3, 0.9, 0.5, 0.5, 1.8), (27, 0, 1, 0.1, 3, 2)
    grid = grid_of(scans_of(lambda x: [person] * int(x == 0) + [door] * int(x < 26)))
    assert (grid.within((3, 5), (-4, -2)) == FREE).all()
    assert (grid.within((26, 28), (-0.1, 0.1)) == FREE).all()
    assert (grid.within((26.7, 27.3), (0.6, 1.2)) == OCCUPIED).any(axis=1).all()


def test_free_space_ends_at_a_drop():
    ranges = np.arange(2, 12, 0.4)
    seen = find_free_space(np.outer(ranges, (1, 0)), np.where(ranges < 6.1, 0, -1.2), 0.4, 1.5)
    assert seen.free_ranges[0] == pytest.approx(6) and not seen.is_obstacle.any()


@pytest.mark.slow
def test_two_storeys_are_refused_and_one_can_be_chosen(grid_of, refusal):
    wardrobe = (4, -4, 1, 2, 2, 2)
    upstairs = [(points, at(z=3) @ T) for points, T in scans_of(lambda x: [wardrobe])]
    below, above = (grid_of([*yard(), *upstairs], "--z-range", *z) for z in ((0, 2), (3, 5)))
    assert_shows_the_yard(below)
    assert [(grid.within((3, 5), (-3.3, -2.7)) == OCCUPIED).any() for grid in (below, above)] == [False, True]
    message = refusal("export", "a.map", "--out", "both.yaml")
    assert "two storeys" in message and "--z-range LOW HIGH" in message and not list(Path().glob("both*"))
    assert "from 1.0 to 4.0" in refusal("export", "a.map", "--out", "both.yaml", "--z-range", 7, 9)


@pytest.mark.slow
def test_so_are_a_building_and_a_bridge(refusal):
    bridge = [(points, at(15, -15, 90, z=5) @ T) for points, T in yard()]
    for scans in (repetitive.storeys(0)[::2], [*yard(), *bridge]):
        map_of(scans).save("a.map")
        assert "two storeys" in refusal("export", "a.map", "--out", "a.yaml")


@pytest.mark.parametrize("roll", [25, 90, 180])
def test_a_world_whose_z_is_not_up_is_refused(refusal, roll):
    T_map_world = pose(rotation_from_rpy(np.radians([roll, 0, 0])), np.zeros(3))
    map_of([(points, T_map_world @ T) for points, T in yard()[::3]]).save("a.map")
    assert "needs z to point up" in refusal("export", "a.map", "--out", "a.yaml")


def test_a_grid_too_large_for_memory_is_refused_with_a_resolution_that_fits(run, refusal, monkeypatch):
    monkeypatch.setattr("placerec.exporting.grid._MAX_CELLS", 100_000)
    map_of([yard()[0], (yard()[1][0], at(300, 300, z=1))]).save("a.map")
    advice = refusal("export", "a.map", "--out", "a.yaml").split("Pass ")[1].split()[:2]
    assert "cells" in run("export", "a.map", "--out", "a.yaml", *advice)


def test_a_map_without_ground_is_refused(refusal):
    map_of([(points[points[:, 2] > 0.2], T) for points, T in yard()[:2]]).save("a.map")
    assert "gives no grid" in refusal("export", "a.map", "--out", "a.yaml")


@pytest.mark.slow
def test_the_lanes_of_a_real_orchard_are_free_between_occupied_rows(run, shared):
    run("map", shared / "orchard", "--frames", "150:330", "--out", "a.map")
    run("export", "a.map", "--out", "a.yaml")
    run("export", "a.map", "--out", "poses.txt")
    grid, positions = Nav2Map("a.yaml"), np.loadtxt("poses.txt")[:, [3, 7]]
    steps = np.gradient(positions, axis=0)
    left = steps[:, ::-1] * (-1, 1) / np.linalg.norm(steps, axis=1, keepdims=True)
    for side in (-1, 1):
        assert (grid.at(*(positions + side * 0.45 * left).T) == FREE).mean() > 0.9
        beside = [grid.at(*(positions + side * metres * left).T) for metres in np.arange(0.8, 2.4, 0.05)]
        assert (np.array(beside) == OCCUPIED).any(axis=0).mean() > 0.75
