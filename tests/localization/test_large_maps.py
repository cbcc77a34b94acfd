"""A synthetic map that is just large enough to get an index."""

import json
import pickle
from functools import partial
from pathlib import Path

import faiss
import numpy as np
import pytest

from placerec import Map
from placerec.localization.describers import ModelDescriber
from placerec.localization.ranking import MAX_EXHAUSTIVE, rank
from placerec.localization.storage import index as index_module
from placerec.localization.storage import map_file
from placerec.localization.storage.disk_array import DiskArray
from placerec.localization.storage.index import CompressedIndex
from placerec.localization.storage.keys import MODEL_KEYS
from placerec.localization.storage.map_file import MapContents, ModelReference
from placerec.localization.storage.places import MAX_UNINDEXED, Places
from tests.localization.worlds import at, first_lap, map_of, way_back, write_drive
from tests.support import large_maps
from tests.support.sensors import pose_error

SIZE = MAX_UNINDEXED + 100


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    large_maps.build(path := tmp_path_factory.mktemp("large") / "city.map", SIZE, data=None, model=None)
    yield path
    path.unlink()


@pytest.fixture(scope="module")
def scans(path):
    return large_maps.revisits(Map.open(path), [0, 2], 8)


@pytest.mark.slow
def test_the_index_keeps_the_exact_best_and_reads_few_places(path, monkeypatch):
    monkeypatch.setattr(large_maps, "QUERIES", 100)
    opened, every, scored = Map.open(path), np.ones(SIZE, bool), []
    queries = large_maps.query_sets(opened, data=None)["synthetic"]
    best = large_maps.exact_best(opened, queries, np.zeros(len(queries), int))
    assert rank(opened.places.descriptors, opened.describer, None, queries[0], every)[0] == best[0]
    score = opened.describer.similarities
    monkeypatch.setattr(opened.describer, "similarities", lambda rows, q: scored.append(len(rows)) or score(rows, q))
    assert len(queries) > 90 and np.mean([opened.rank(query, every)[0] for query in queries] == best) >= 0.98
    assert sum(scored) < 700 * len(queries)


@pytest.mark.slow
def test_a_query_takes_one_of_faiss_threads_and_leaves_their_number_as_it_was(path, monkeypatch, request):
    request.addfinalizer(partial(faiss.omp_set_num_threads, faiss.omp_get_max_threads()))
    faiss.omp_set_num_threads(3)
    opened, search, threads = Map.open(path), CompressedIndex.search, []
    monkeypatch.setattr(CompressedIndex, "search", lambda *a: threads.append(faiss.omp_get_max_threads()) or search(*a))
    opened.rank(np.ones(opened.places.descriptors.width, np.float32), np.ones(SIZE, bool))
    assert threads == [1] and faiss.omp_get_max_threads() == 3


@pytest.mark.slow
def test_the_command_finds_other_scans_at_their_nearest_place(run, path, scans):
    folder, positions = write_drive(Path("again"), scans), Map.open(path).places.positions
    lines = run("locate", path, "--json", *(folder / f"{number}.bin" for number in range(len(scans)))).splitlines()
    names = Map.open(path).places.names
    for match, (_, T) in zip(map(json.loads, lines), scans, strict=True):
        assert (pose_error(T, pose := np.array(match["pose"])) < (0.5, 2)).all()
        assert match["place"] == names[np.linalg.norm(positions - pose[:3, 3], axis=1).argmin()]


@pytest.mark.slow
def test_a_search_near_a_position_keeps_to_its_radius_with_and_without_the_index(path, scans):
    opened, (points, T) = Map.open(path), scans[0]
    assert opened._rows_to_search((0, 0, 1500)).sum() > MAX_EXHAUSTIVE
    assert opened.locate(points, near=(*T[:2, 3], 30)).found and opened.locate(points, near=(0, 0, 1500)).found
    elsewhere = opened.locate(points, near=(3000, 0, 1500))
    assert not elsewhere.found and elsewhere.candidates
    assert not any(name.startswith("town 0") for name in elsewhere.candidates)


@pytest.mark.slow
def test_places_within_a_circle_are_those_of_brute_force_even_after_a_correction(path):
    places, rng = Map.open(path).places, np.random.default_rng(0)
    for _ in range(2):
        for centre in places.positions[[*rng.integers(SIZE, size=20), 300, -1], :2] + rng.normal(0, 9, (22, 2)):
            radius = rng.uniform(20, 300)
            expected = np.flatnonzero(np.linalg.norm(places.positions[:, :2] - centre, axis=1) <= radius)
            assert np.array_equal(places.within(centre, radius, [0, 1]), expected)
        (poses := places.T_map_lidar)[300, 1, 3] -= 5000
    places.within(np.zeros(2), 1, [0, 1])
    with pytest.raises(ValueError, match="read-only"):
        poses[0] = np.eye(4)


@pytest.mark.slow
def test_places_added_after_the_index_are_found_online_and_after_an_append(run, path, tmp_path):
    opened, (points, T), away = Map.open(path), way_back()[-3], at(y=-3000)
    assert not opened.locate(points).found
    for number, (scan, T_scan) in enumerate(first_lap()[:15]):
        opened.add(scan, away @ T_scan, f"new/{number}")
    assert pose_error(away @ T, opened.locate(points).pose)[0] < 0.1
    opened.save("grown.map")
    run("map", write_drive(Path("lap"), first_lap()[12:42:3]), "--out", "grown.map", "--append")
    grown = Map.open("grown.map")
    Path("grown.map").unlink()
    assert grown.contents.index.trained_at == SIZE and len(grown.contents.index.codes) == SIZE + 25
    assert grown.locate(points).place.startswith("new/") and grown.locate(first_lap()[39][0]).place == "lap/9"


@pytest.mark.slow
def test_an_index_is_trained_only_when_a_map_grows_large_or_doubles(path, scans, monkeypatch):
    """Not for a search of a file without one. But for a map that grew large online, and for one that doubled."""
    opened, trained = Map.open(path), []
    index, opened.contents.index = opened.contents.index, None
    monkeypatch.setattr(CompressedIndex, "trained_on", lambda *_: trained.append(True) or index)
    assert opened.locate(scans[0][0]).found and not trained
    held = DiskArray(np.float32, opened.places.descriptors.width, SIZE)
    held.extend(opened.places.descriptors.span(0, SIZE))
    opened.places.descriptors = held
    assert opened.locate(scans[0][0]).found and len(trained) == 1
    for trained_at, expected in (SIZE // 2 + 1, 1), (SIZE // 2, 2):
        index.trained_at = trained_at
        MapContents(opened.places, index=index).update_index()
        assert len(trained) == expected


def test_a_live_map_gets_its_index_in_slices_while_it_grows(monkeypatch):
    monkeypatch.setattr(map_file, "MAX_UNINDEXED", 300)
    monkeypatch.setattr(index_module, "KEY_LENGTH", 16)
    monkeypatch.setattr(index_module, "_SLICE", 100)
    vectors = np.random.default_rng(0).normal(size=(600, 12)).astype(np.float32)
    contents, scene = MapContents(Places(), ModelReference("any", "", "")), map_of(first_lap()[:1]).places.scene(0)
    for row, vector in enumerate(vectors):
        contents.places.add(str(row), np.eye(4), 0, scene, vector)
        contents.work_on_index()
        if row == 310:
            assert contents.index is None and pickle.loads(pickle.dumps(contents)).training is None
    assert contents.index.trained_at == 301 and contents.training is None
    contents.index.encode_new(contents.places.descriptors)
    assert all(row in contents.index.search(vectors[row], np.ones(600, bool), 10) for row in range(0, 600, 20))


@pytest.mark.parametrize("length", [7, 256, 2000])
def test_a_model_s_descriptors_are_indexed_whatever_their_length(length, monkeypatch):
    """Points on a curved surface, all close together, as an untrained network gives. One is damaged."""
    monkeypatch.setattr(index_module, "_SAMPLES", 600)
    rng, stored = np.random.default_rng(0), DiskArray(np.float32, length, 9999)
    vectors = 9 + np.sin(rng.normal(size=(3050, 12)) @ rng.normal(0, 0.3, (12, length)))
    vectors = (vectors / np.linalg.norm(vectors, axis=1, keepdims=True)).astype(np.float32)
    vectors[::400] = np.nan
    stored.extend(vectors[:3000])
    index, every = CompressedIndex.trained_on(stored, MODEL_KEYS, key_length=64), np.ones(3000, bool)
    found = [rank(stored, ModelDescriber(None, None), index, query, every)[0] for query in vectors[3000:]]
    assert np.mean(found == np.nanargmax(vectors[3000:] @ vectors[:3000].T, axis=1)) >= 0.98
