"""Real processes that share a cache, are killed while writing to it, or fill its disk."""

import os
import re
import shutil
import signal
import subprocess
import sys
from types import SimpleNamespace

import numpy as np
import pytest

from placerec.cache import Entry, cached_array

PRELUDE = """
import resource, signal, sys, time
import numpy as np
from placerec import cache
from placerec.cache import budget
"""
# Each round stands for a new run, to which all that the other process has stored is old enough to evict.
RUNS = """
print(flush=True)
sys.stdin.readline()
rng, computed, asked = np.random.default_rng(int(sys.argv[1])), [], 0
for _ in range(60):
    budget._STARTED = time.time()
    budget._budget.cache_clear()
    budget._clean_up.cache_clear()
    for key in rng.integers(20, size=10).tolist():
        array = cache.cached_array("inputs", [key], lambda: computed.append(key) or np.full(12_500, key))
        assert array.shape == (12_500,) and (array == key).all()
        asked += 1
print(len(computed), asked)
"""
LIMITED_TO_50_KB = "resource.setrlimit(resource.RLIMIT_FSIZE, (50_000, 50_000))\n"


@pytest.fixture(autouse=True)
def small_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("PLACEREC_CACHE", str(tmp_path))
    monkeypatch.setenv("PLACEREC_CACHE_GB", "1e-3")


def start(script, *arguments):
    command = [sys.executable, "-B", "-c", PRELUDE + script, *map(str, arguments)]
    return subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True)


def files_in(folder):
    return [path for path in folder.rglob("*") if path.is_file()]


@pytest.mark.slow
def test_processes_that_evict_each_others_entries_read_only_whole_ones(tmp_path):
    processes = [start(RUNS, seed) for seed in range(2)]
    for process in processes:
        process.stdout.readline()
    for process in processes:
        print(file=process.stdin, flush=True)
    counts = []
    for process in processes:
        output, errors = process.communicate(timeout=300)
        assert process.returncode == 0 and re.fullmatch("(.*budget of 0.001 GB is full.*\n)?", errors)
        counts.append(list(map(int, output.split())))
    computed, asked = np.sum(counts, axis=0)
    assert 100 < computed < asked  # there are only 20 keys, so entries were both evicted and reused

    assert sorted(files_in(tmp_path)) == sorted(
        entry.path for key in range(20) if (entry := Entry("inputs", [key])).path.exists()
    )
    assert all((array == key).all() for key in range(20) if (array := Entry("inputs", [key]).read()) is not None)
    assert len(files_in(tmp_path)) <= 12  # the budget holds 10, and each process may be one ahead of the other


@pytest.mark.parametrize("kind", ["inputs", "overlaps"])
def test_a_writer_killed_halfway_leaves_nothing_that_is_read_or_stays(tmp_path, kind):
    dies_at_50_kb = LIMITED_TO_50_KB + "resource.setrlimit(resource.RLIMIT_CORE, (0, 0))\n"
    dies_at_50_kb += "signal.signal(signal.SIGXFSZ, signal.SIG_DFL)\n"
    for _ in range(2):
        writer = start(dies_at_50_kb + f"cache.Entry({kind!r}, [1]).write(np.ones(12_500))")
        writer.communicate(timeout=300)
        assert writer.returncode == -signal.SIGXFSZ
        (half,) = files_in(tmp_path)
        assert half.stat().st_size == 50_000 and Entry(kind, [1]).read() is None
        os.utime(half, (0, 0))
    assert cached_array(kind, [1], lambda: np.array([5])) == 5
    assert files_in(tmp_path) == [Entry(kind, [1]).path]


def test_writes_that_fail_give_one_message_and_leave_no_file(tmp_path):
    writes = (
        "for kind in ['inputs', 'overlaps'] * 3:\n print(cache.cached_array(kind, [1], lambda: np.ones(12_500)).sum())"
    )
    output, errors = start(LIMITED_TO_50_KB + writes).communicate(timeout=300)
    assert output.split() == ["12500.0"] * 6 and not files_in(tmp_path)
    assert errors.count("\n") == 1
    assert all(part in errors for part in (str(tmp_path), "File too large", "PLACEREC_CACHE"))


def test_the_last_gigabyte_of_the_disk_is_left_for_checkpoints(tmp_path, monkeypatch, caplog):
    monkeypatch.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(free=900_000_000))
    for key in range(3):
        assert cached_array("inputs", [key], lambda: np.array([5])) == 5
    assert not files_in(tmp_path)
    assert len(caplog.records) == 1 and "nearly full" in caplog.text


def test_an_entry_with_a_damaged_header_is_made_again():
    entry = Entry("inputs", [1])
    entry.write(np.array([5]))
    entry.path.write_bytes(entry.path.read_bytes().replace(b"}", b"(", 1))
    assert entry.read() is None
