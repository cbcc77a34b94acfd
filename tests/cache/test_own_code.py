"""A copy of placerec is edited, as an upgrade would, between processes and while one runs."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import placerec

PRELUDE = """
import importlib, pathlib
import numpy as np
from placerec.cache import Entry, cached_array, command

def edit(value):
    pathlib.Path("placerec/geometry/value.py").write_text(f"VALUE = {value}")

def value():
    return np.array(importlib.import_module("placerec.geometry.value").VALUE)

def show(kind="inputs", key=0):
    print(cached_array(kind, [key], value))
"""


@pytest.fixture
def python(tmp_path):
    """Runs a script with the copy, and returns the words that it prints and its messages."""
    shutil.copytree(Path(placerec.__file__).parent, tmp_path / "placerec", ignore=shutil.ignore_patterns("__pycache__"))
    (tmp_path / "placerec/geometry/value.py").write_text("VALUE = 1")
    environment = os.environ | {"PYTHONPATH": str(tmp_path), "PLACEREC_CACHE": str(tmp_path / "cache")}

    def python(script):
        command = [sys.executable, "-B", "-c", PRELUDE + script]
        done = subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
        return done.stdout.split(), done.stderr

    return python


@pytest.mark.slow
def test_no_kind_of_entry_outlasts_an_edit_to_placerec(python, tmp_path):
    script = "for kind in ('inputs', 'latents', 'masks', 'overlaps', 'odometry'): show(kind)"
    for version in "1121":
        (tmp_path / "placerec/geometry/value.py").write_text(f"VALUE = {version}")
        assert python(script) == ([version] * 5, "")
    assert len(list(tmp_path.glob("cache/**/*.npy"))) == 10  # the same source finds its entries again


def test_a_run_keeps_its_cache_through_an_edit_that_it_does_not_load(python, tmp_path):
    assert python("show(); edit(2); show(key=1)") == (["1", "1"], "")
    assert len(list(tmp_path.glob("cache/**/*.npy"))) == 2
    assert python("show(); show(key=1)") == (["2", "2"], "")


@pytest.mark.slow
@pytest.mark.parametrize(
    ("script", "printed"),
    [
        ("value(); edit(2); show(key=1)", ["1"]),
        ("Entry('inputs', [0]); edit(2); show(key=1)", ["2"]),
        ("show(); edit(2); importlib.reload(importlib.import_module('placerec.geometry.value')); show()", ["1", "2"]),
    ],
    ids=["before the first key", "before a late import", "before a reload"],
)
def test_an_edit_while_python_runs_neither_meets_nor_leaves_a_stale_entry(python, tmp_path, script, printed):
    words, messages = python("import time; time.sleep(0.05)\n" + script)  # file times come from a coarse clock
    assert words == printed
    for version in "21":
        (tmp_path / "placerec/geometry/value.py").write_text(f"VALUE = {version}")
        assert python("show(key=1)") == ([version], "")
    assert messages.count("\n") == 1 and "Start Python anew" in messages


def test_each_command_sees_the_latest_edit_that_autoreload_has_patched_in(python):
    script = """
import sys, time
sys.modules["IPython.extensions.autoreload"] = sys
for version in (1, 2, 3):
    if version > 1:
        time.sleep(0.05)
        edit(version)
        sys.modules["placerec.geometry.value"].VALUE = version  # Like autoreload, this keeps the module's spec.
    command.begin()
    show()
    print(cached_array("inputs", [0], lambda: 1 / 0))
"""
    assert python(script)[0] == list("112233")


@pytest.mark.slow
def test_vggts_entries_depend_on_the_code_that_makes_them_and_on_no_other(python, tmp_path):
    script = "print(Entry('vggt_depths', [0], module='placerec.methods.vggt_mpr.vggt_engine').path)"
    paths = [python(script)]
    for edited in ("methods/vggt_mpr/method.py", "methods/vggt_mpr/vggt/layers.py"):
        with (tmp_path / "placerec" / edited).open("a") as file:
            file.write("EDITED = True\n")
        paths.append(python(script))
    assert paths[0] == paths[1] != paths[2]
