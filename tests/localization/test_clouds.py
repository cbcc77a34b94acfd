import json
import shutil

import numpy as np
import pytest
from scipy.spatial import KDTree

from placerec import DataError, Map
from placerec.cli import main
from placerec.datasets.recording import read_recording
from placerec.exporting.grid import occupancy_grid
from placerec.exporting.storeys import on_largest_storey
from placerec.geometry.transforms import pose, rotation_from_rpy
from placerec.geometry.voxels import voxel_downsample
from placerec.io.scans import read_cloud
from placerec.localization.cloud.floors import SENSOR_HEIGHT, find_stands
from placerec.localization.cloud.loading import load
from placerec.localization.cloud.mapping import map_cloud
from placerec.localization.cloud.rendering import Renderer
from placerec.localization.cloud.tiles import is_cloud
from placerec.localization.cloud.up import find_up
from placerec.simulation.route import Leg
from tests.localization.clouds import STOREY, UTM, house, merged, share_on, street, write_pcd, write_tiles
from tests.localization.worlds import RING, TOWN, at, first_lap, other_town, poses_of, room, write_drive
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


@pytest.fixture(scope="module")
def house_map():
    return map_cloud(house())


def assert_found(built, scans, T_map_world, metres=0.2):
    errors = [pose_error(T_map_world @ T, match.pose) for points, T in scans if (match := built.locate(points)).found]
    assert len(errors) >= 0.8 * len(scans) > 0
    assert (np.array(errors) < (metres, 1)).all()


@pytest.mark.slow
def test_scans_are_found_in_utm_tiles_and_those_of_another_town_are_not(street_map, visit):
    opened = Map.open(street_map)
    assert_found(opened, visit, T_UTM_TOWN)
    assert not any(opened.locate(points).found for points, _ in other_town())


@pytest.mark.slow
def test_each_storey_gets_places_at_the_scale_of_a_room_and_the_roof_none(house_map):
    built, rng = house_map, np.random.default_rng(3)
    storeys = (built.places.positions[:, 2] - 1.2) / STOREY
    assert np.abs(storeys - storeys.round()).max() < 0.05 and set(storeys.round()) == {0, 1}
    assert built.places.voxel < 0.4
    for storey, seed in enumerate((1, 2)):
        scans = [LIDARS["non-repeating dome"].scan(room(seed), at(x, 0.4, 50 * x), rng) for x in range(-4, 5, 2)]
        assert_found(built, scans, at(z=STOREY * storey), 0.1)


@pytest.mark.slow
def test_a_drive_is_appended_to_it_and_either_is_taken_out_again(run, refusal, street_map, visit, tmp_path):
    path = shutil.copy(street_map, tmp_path / "both.map")
    before = Map.open(path).places.table.copy()
    run("map", write_drive(tmp_path / "visit", visit), "--out", path, "--append")
    places = Map.open(path).places
    assert np.array_equal(places.table["T_map_lidar"][: len(before)], before["T_map_lidar"])
    assert np.abs(places.positions[len(before) :] - poses_of(visit)[:, :3, 3] - UTM).max() < 0.2
    cloud, drive = json.loads(run("info", path, "--json"))["drives"]
    assert cloud == {"name": "tiles", "places": len(before), "length_m": None} and drive["length_m"] > 10

    other = shutil.copy(path, tmp_path / "drive.map")
    run("map", "--out", other, "--remove", "tiles")
    assert len(Map.open(other)) == len(visit)
    assert "cannot be bent" in refusal("map", street_map, "--out", other, "--append")
    run("map", "--out", path, "--remove", "visit")
    assert Map.open(path).places.table.tobytes() == before.tobytes()


def test_its_places_cover_the_road_and_stay_true_to_the_cloud(run, street_map, tmp_path):
    run("export", street_map, "--out", "cloud.ply")
    exported, road = read_cloud(tmp_path / "cloud.ply").points[:, :3] - UTM, poses_of(first_lap()[3:14])[:, :3, 3]
    assert np.percentile(KDTree(street()).query(exported)[0], 95) < 0.25
    assert KDTree(exported).query(road * (1, 1, 0))[0].max() < 0.5
    positions = Map.open(street_map).places.positions - UTM
    assert KDTree(positions).query(road)[0].max() < 5
    assert positions[:, 2].max() < 3.5  # Crowns and roofs are higher.


def test_a_grid_shows_one_storey_and_no_route_through_its_walls(house_map, caplog):
    with pytest.raises(DataError, match="two storeys") as refused:
        occupancy_grid(house_map.places, 0.2, z_range=(0, 10))
    assert "loops" not in str(refused.value)
    grid = occupancy_grid(house_map.places, 0.1)
    assert "largest storey" in caplog.text
    assert np.array_equal(grid.log_odds, occupancy_grid(house_map.places, 0.1, z_range=(0, 2)).log_odds)
    column, row = ((np.array([0, 0.2]) - grid.origin) / grid.resolution).astype(int)
    assert (grid.log_odds[row, column - 50 : column + 50] < 0).all()
    assert (grid.log_odds[row, column + 56 : column + 62] > 0).any()


def test_the_largest_storey_follows_a_hill_and_a_gap_but_takes_in_no_roof_or_cellar():
    def floor(x, y, z, side):
        steps = np.arange(0, side, 4.0)
        return np.stack(np.meshgrid(x + steps, y + steps, [z]), axis=-1).reshape(-1, 3)

    hill = np.arange(1, 8)[:, None] * (10, 0, 2) + (36, 0, 0)
    ground = np.concatenate([floor(0, 0, 0, 40), hill, floor(-200, 0, 1, 20)])
    others = np.concatenate([floor(0, 0, -3, 16), floor(8, 8, 3, 20), floor(0, 50, 12, 8), floor(-200, 0, 4, 12)])
    assert on_largest_storey(np.concatenate([ground, others])).tolist() == [True] * len(ground) + [False] * len(others)


@pytest.mark.parametrize("degrees", [(0, 0, 30), (90, 0, 0), (-90, 0, 0), (180, 0, 0), (12, -25, 70)])
def test_up_is_found_in_any_frame(degrees):
    R_map_world = rotation_from_rpy(np.radians(degrees))
    assert find_up(load(street() @ R_map_world.T, "", None)) @ R_map_world[:, 2] > np.cos(np.radians(2))


@pytest.mark.slow
def test_a_tilted_cloud_in_millimetres_with_outliers_is_mapped_once_its_units_are_given(visit):
    T_map_world, rng = pose(rotation_from_rpy(np.radians([-80, 10, 0])), np.zeros(3)), np.random.default_rng(0)
    strays = [street()[0] + rng.uniform(-40, 40, (2000, 3)), rng.uniform(-1e5, 1e5, (50, 3)), np.full((5, 3), np.nan)]
    points = 1000 * np.concatenate([street(), *strays]) @ T_map_world[:3, :3].T
    with pytest.raises(DataError, match="not in metres, give `units=`"):
        map_cloud(points[::20])
    assert_found(map_cloud(points, units="mm"), visit[::2], T_map_world)


def test_a_slope_and_a_corridor_with_a_trail_have_a_floor_and_a_crown_has_none():
    rng = np.random.default_rng(0)
    slope = rng.uniform(-6, 6, (3000, 2)) @ [[1, 0, 0.3], [0, 1, 0]]
    crown = rng.normal(size=(3000, 3))
    crown = crown / np.linalg.norm(crown, axis=1, keepdims=True) * rng.uniform(2, 3, (3000, 1)) + (0, 0, 7)
    stands = find_stands(np.concatenate([slope, crown]).astype(np.float32), 0.2)
    assert len(stands) > 400 and np.abs(stands[:, 2] - 0.3 * stands[:, 0] - SENSOR_HEIGHT).max() < 0.01

    shell = rng.uniform((0, -1, 0), (12, 1, 2.6), (4, 1500, 3))
    shell[0, :, 1], shell[1, :, 1], shell[2, :, 2], shell[3, :, 2] = -1, 1, 0, 2.6
    trail = rng.uniform((0, -0.6, 0.5), (12, 0.6, 1.8), (1000, 3))
    stands = find_stands(voxel_downsample(np.concatenate([*shell, trail]), 0.2)[0], 0.2)
    assert np.abs(stands[:, 2] - SENSOR_HEIGHT).max() < 0.2 and np.histogram(stands[:, 0], 6, (0, 12))[0].all()


def test_a_view_shows_nothing_that_a_wall_hides():
    rng = np.random.default_rng(0)
    near, far = rng.uniform((5, -5, -2), (5, 5, 4), (4000, 3)), rng.uniform((10, -20, -2), (10, 20, 4), (9000, 3))
    seen = Renderer(load(np.concatenate([near, far]), "", None), np.eye(3), 0.15).view(np.zeros(3), 0.4).points
    beside = np.abs(seen[seen[:, 0] > 7, 1])
    assert beside.min() > 9.5 and len(beside) > 300 and np.count_nonzero(seen[:, 0] < 7) > 200


def test_tiles_are_told_from_scans(tmp_path, monkeypatch):
    def folder_of(name, clouds):
        (folder := tmp_path / name).mkdir()
        for number, points in enumerate(clouds):
            write_pcd(folder / f"{number}.pcd", points[::10, :3])
        return folder

    scans = first_lap()[:4]
    around_origin = street() - street().mean(axis=0)
    assert is_cloud(write_tiles(tmp_path / "quarters", around_origin[::10], 100))
    in_sensor = folder_of("scans", [points for points, _ in scans])
    assert not is_cloud(in_sensor)
    assert not is_cloud(folder_of("narrow", [points[points[:, 0] > 2 * abs(points[:, 1])] for points, _ in scans]))
    in_world = folder_of("registered", [merged([scan]) + UTM for scan in scans])
    assert is_cloud(in_world)
    for name in "poses.txt", "graph.g2o", "poses.tum", "drive_0.db3.zstd":
        (sign := in_world / name).touch()
        assert not is_cloud(in_world)
        sign.unlink()
    layers = folder_of("layers", [around_origin[::2], around_origin[1::2]])
    for number, name in enumerate(["CornerMap", "SurfMap"]):
        (layers / f"{number}.pcd").rename(layers / f"{name}.pcd")
    with pytest.raises(DataError, match="names have no numbers"):
        is_cloud(layers)
    monkeypatch.setattr("placerec.io.merged_clouds.CHUNK", 100)  # Now each is too large for a scan.
    with pytest.raises(DataError, match="--cloud if they are parts"):
        is_cloud(in_sensor)


@pytest.mark.parametrize(
    ("change", "dtype", "options", "message"),
    [
        (lambda points: points + UTM, "<f4", "", "y is rounded to steps of 0.5 m"),
        (lambda points: (points + UTM).astype(np.float32), "<f8", "", "y is rounded to steps of 0.5 m"),
        (lambda points: points * (1e-5, 1e-5, 1) + (9, 48, 0), "<f8", "", "degrees of longitude"),
        (lambda points: points[:0], "<f4", "", "no valid point"),
        (lambda points: points[:5], "<f4", "", "shows no surface"),
        (lambda points: points[points[:, 2] < 0.05], "<f4", "", "shows no floor"),
        (lambda points: points[points[:, 2] > 2], "<f4", "--up 0 0 1", "Export it with its ground"),
        (np.asarray, "<f4", "--up 0 0 0", "--up must be a direction"),
        (np.asarray, "<f4", "--model any.ckpt", "Leave out --model"),
        (np.asarray, "<f4", "--append", "cannot be bent"),
        (np.asarray, "<f4", "--close-loops", "--close-loops is only for a drive"),
        (np.asarray, "<f4", "--no-cloud --units mm", "--units is only for a merged cloud"),
    ],
)
def test_what_would_give_a_wrong_map_is_refused(refusal, tmp_path, change, dtype, options, message):
    path = write_pcd(tmp_path / "cloud.pcd", change(street()[::5]), dtype)
    assert message in refusal("map", path, "--out", "cloud.map", *options.split())
    assert not (tmp_path / "cloud.map").exists()


def test_a_cloud_past_the_limit_is_refused(monkeypatch):
    monkeypatch.setattr("placerec.localization.cloud.loading.MAX_HELD", 1000)
    with pytest.raises(DataError, match="past the limit"):
        map_cloud(street())


@pytest.mark.slow
def test_a_vlp_16_is_found_in_a_real_survey_and_another_site_is_not(shared):
    built = map_cloud(shared / "site/prior_map.pcd")
    frames = read_recording(shared / "site/lap").select(slice(2, None, 10))
    survey = KDTree(read_cloud(shared / "site/prior_map.pcd").points[:, :3], balanced_tree=False)
    found = [(frame, match.pose) for frame in frames if (match := built.locate(frame.points)).found]
    assert len(found) >= 0.6 * len(frames)
    for frame, T in found:
        metres, degrees = pose_error(frame.T_world_lidar, T)
        ours, reference = (share_on(survey, frame.points, each) for each in (T, frame.T_world_lidar))
        # The reference is itself a registration to the survey, and that of scan 422 is tilted by 8°.
        assert metres <= 2 and (degrees <= 5 or ours > reference + 0.2)
    elsewhere = read_recording(shared / "nclt_drive").select(slice(0, None, 60))
    assert not any(built.locate(frame.points).found for frame in elsewhere)
