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
    assert cached_array("x", [1], lambda: np.array([5])) == 5
    assert cached_array("x", [1], lambda: np.array([6])) == 5
    assert cached_array("x", [2], lambda: np.array([7])) == 7
    os.truncate(Entry("x", [1]).path, 130)
    assert cached_array("x", [1], lambda: np.array([8])) == 8


def test_a_full_cache_keeps_what_is_in_use_and_stops_storing():
    for key in range(6):
        assert Entry("x", [key]).write(KILOBYTES_10) is KILOBYTES_10
    assert [Entry("x", [key]).read() is not None for key in range(6)] == [True] * 3 + [False] * 3


def test_entries_of_earlier_runs_make_room_but_other_files_stay(tmp_path):
    for key in range(3):
        Entry("x", [key]).write(KILOBYTES_10)
    np.save(mine := Entry("x", [0]).path.with_name("mine.npy"), KILOBYTES_10)
    for path in (mine, Entry("x", [1]).path):
        os.utime(path, (0, 0))
    Entry("x", [3]).write(KILOBYTES_10)
    assert [Entry("x", [key]).path.exists() for key in range(4)] == [True, False, True, True]
    assert mine.exists()
