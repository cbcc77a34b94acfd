import os

import numpy as np
import pytest
from torch.utils.data import DataLoader

from datamodules.demo import DemoDataModule
from datamodules.loading.frames import EvaluationBatches, FrameTable
from placerec.cache import Entry, cached_array, command, record
from placerec.cache.budget import warn_if_over_budget
from placerec.geometry.range_image import RangeProjection
from placerec.methods.overlap_transformer import RangeImagePreprocessor
from tests.support.builders import drive_through

BIG_IMAGE = RangeImagePreprocessor(RangeProjection(32, 200, 10.0, -10.0, 30.0), 32, "metres")
KILOBYTES_10 = np.zeros(10_000, np.uint8)


@pytest.fixture(autouse=True)
def small_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("PLACEREC_CACHE", str(tmp_path))
    monkeypatch.setenv("PLACEREC_CACHE_GB", "35e-6")


def test_an_entry_is_computed_once_and_again_if_damaged():
    assert cached_array("inputs", [1], lambda: np.array([5])) == 5
    assert cached_array("inputs", [1], lambda: np.array([6])) == 5
    assert cached_array("inputs", [2], lambda: np.array([7])) == 7
    os.truncate(Entry("inputs", [1]).path, 130)
    assert cached_array("inputs", [1], lambda: np.array([8])) == 8


def test_a_full_cache_keeps_what_is_in_use_and_stops_storing():
    for key in range(6):
        assert Entry("inputs", [key]).write(KILOBYTES_10) is KILOBYTES_10
    assert [Entry("inputs", [key]).read() is not None for key in range(6)] == [True] * 3 + [False] * 3


def test_entries_of_earlier_runs_make_room_but_other_files_stay(tmp_path):
    for key in range(3):
        Entry("inputs", [key]).write(KILOBYTES_10)
    np.save(mine := Entry("inputs", [0]).path.with_name("mine.npy"), KILOBYTES_10)
    for path in (mine, Entry("inputs", [1]).path):
        os.utime(path, (0, 0))
    Entry("inputs", [3]).write(KILOBYTES_10)
    assert [Entry("inputs", [key]).path.exists() for key in range(4)] == [True, False, True, True]
    assert mine.exists()


def test_temporary_entries_of_a_killed_command_are_evicted_before_older_ones(monkeypatch):
    monkeypatch.setattr(command, "token", "killed")
    entries = [Entry("inputs", [0]), Entry("inputs", [1]), Entry("inputs", [lambda: "a user's function"])]
    for entry in entries:
        entry.write(KILOBYTES_10)
    for last_used, entry in enumerate(entries):
        os.utime(entry.path, (0, last_used))
    Entry("inputs", [3]).write(KILOBYTES_10)
    assert [entry.path.exists() for entry in entries] == [True, True, False]


def test_a_command_that_filled_the_budget_with_temporary_entries_leaves_it_free_for_the_next(tmp_path):
    command.begin()
    for key in range(6):
        Entry("inputs", [key, lambda: "a user's function"]).write(KILOBYTES_10)
    command.end(tmp_path)
    Entry("inputs", [0]).write(KILOBYTES_10)
    assert list(tmp_path.rglob("*.npy")) == [Entry("inputs", [0]).path]


def test_labels_are_neither_evicted_nor_turned_away():
    Entry("overlaps", [0]).write(KILOBYTES_10)
    os.utime(Entry("overlaps", [0]).path, (0, 0))
    for key in range(6):
        Entry("inputs", [key]).write(KILOBYTES_10)
    Entry("overlaps", [1]).write(KILOBYTES_10)
    assert Entry("overlaps", [0]).path.exists() and Entry("overlaps", [1]).path.exists()


def test_a_cache_that_cannot_be_written_only_warns(tmp_path, monkeypatch, caplog):
    (tmp_path / "file").touch()
    monkeypatch.setenv("PLACEREC_CACHE", str(tmp_path / "file"))
    assert cached_array("overlaps", [1], lambda: np.array([5])) == 5
    assert "cannot be written" in caplog.text


def test_labels_that_no_run_uses_any_more_do_not_pile_up(tmp_path):
    """The files are sparse, so they take no room."""
    (folder := tmp_path / "overlaps/00").mkdir(parents=True)
    left = [folder / f"{age:032x}.npy" for age in range(5)]
    for age, path in enumerate(left):
        path.touch()
        os.truncate(path, 900_000_000)
        os.utime(path, (0, 100 - age))
    Entry("nclt", [0]).write(KILOBYTES_10)
    assert [path.exists() for path in left] == [True, True, False, False, False]


@pytest.mark.parametrize("size", [10_000, 50_000], ids=["several entries", "one entry"])
def test_a_full_budget_gives_one_message_with_its_cost_and_its_cure(size, caplog):
    for key in range(6):
        Entry("inputs", [key]).write(np.zeros(size, np.uint8))
    (message,) = caplog.messages
    assert all(part in message for part in ("3.5e-05 GB is full", "slows every epoch", "PLACEREC_CACHE_GB="))


@pytest.mark.parametrize("gigabytes", ["0", "1"])
def test_a_budget_with_room_or_of_zero_gives_no_message(gigabytes, monkeypatch, caplog):
    monkeypatch.setenv("PLACEREC_CACHE_GB", gigabytes)
    for key in range(6):
        Entry("inputs", [key]).write(KILOBYTES_10)
    assert not caplog.messages


@pytest.mark.parametrize(("gigabytes", "warns"), [("20", True), ("200", False), ("0", False)])
def test_a_run_that_will_not_fit_is_told_the_budget_that_would_do(gigabytes, warns, monkeypatch, caplog):
    monkeypatch.setenv("PLACEREC_CACHE_GB", gigabytes)
    warn_if_over_budget(160e9)
    assert ("PLACEREC_CACHE_GB=168." in caplog.text) == warns


def test_an_entry_comes_back_with_its_type_shape_and_order():
    table = np.arange(6.0).reshape(2, 3)
    for key, array in enumerate([table, table.T, table[:0], np.array("text"), record(a=table, b=table.T > 2)]):
        Entry("nclt", [key]).write(array)
        np.testing.assert_array_equal(Entry("nclt", [key]).read(), array, strict=True)


@pytest.mark.slow
def test_a_full_budget_that_only_loader_workers_meet_gives_one_message(tmp_path, caplog):
    batches = EvaluationBatches(FrameTable([drive_through([(x, 0) for x in range(8)])]), BIG_IMAGE, 2)
    steps = [(0, step) for step in range(4)]
    for batch in DataLoader(batches, None, sampler=steps, num_workers=2, multiprocessing_context="fork"):
        assert "cache_failure" not in DemoDataModule(tmp_path).on_before_batch_transfer(batch, 0)
    (message,) = caplog.messages
    assert "GB is full" in message
