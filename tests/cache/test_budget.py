import os

import numpy as np
import pytest

from placerec.cache import Entry, cached_array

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
