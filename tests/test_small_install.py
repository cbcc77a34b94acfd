"""The small install: small/pyproject.toml, the code that has to run there, and the thing itself."""

import ast
import json
import subprocess
import sys
import tomllib
import venv
from pathlib import Path

import numpy as np
import pytest
from packaging.requirements import Requirement

from placerec.errors import PlacerecError
from placerec.installation import FULL_INSTALL_ONLY, explaining_missing_packages
from placerec.simulation.route import Leg
from tests.localization.worlds import LIDAR, RING, TOWN, first_lap, poses_of, write_drive
from tests.support.drift import drifted
from tests.support.sensors import pose_error

CHECKOUT = Path(__file__).parents[1]
COMMANDS = "map", "locate", "track", "loops", "ros", "export", "info", "simulate"
PACKAGES = "cache", "datasets", "diagnosis", "geometry", "io", "localization", "ros", "simulation"
INSTALL = "pip install --no-compile ./small"

NUMPY_2_NAMES = {
    "np": "acos acosh asin asinh astype atan atan2 atanh bitwise_count bitwise_invert bitwise_left_shift "
    "bitwise_right_shift bool concat cumulative_prod cumulative_sum isdtype long matrix_transpose matvec permute_dims "
    "pow strings trapezoid ulong unique_all unique_counts unique_inverse unique_values unstack vecdot vecmat",
    "np.linalg": "cross diagonal matmul matrix_norm matrix_transpose outer svdvals tensordot trace vecdot vector_norm",
}
NUMPY_2_KEYWORDS = {
    **{"sort": "stable", "argsort": "stable", "unique": "sorted", "asarray": "copy", "reshape": "copy shape"},
    **{"std": "mean correction", "var": "mean correction", "quantile": "weights", "percentile": "weights"},
}


def numpy_2_uses(source):
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.Attribute):
            if node.attr in ("mT", *NUMPY_2_NAMES.get(ast.unparse(node.value), "").split()):
                yield node.lineno, node.attr
        elif isinstance(node, ast.Call) and isinstance(node.func, ast.Attribute):
            is_function = ast.unparse(node.func) == "np.clip"  # The method has always had these keywords.
            new = ("min max" if is_function else NUMPY_2_KEYWORDS.get(node.func.attr, "")).split()
            yield from ((node.lineno, keyword.arg) for keyword in node.keywords if keyword.arg in new)


@pytest.fixture(scope="module")
def loaded():
    """The file of each module that the small install's commands import, by the module's name."""
    script = f"""
import json, sys, placerec.cli, {", ".join(f"placerec.commands.{name}" for name in COMMANDS)}
print(json.dumps({{name: vars(module).get("__file__") for name, module in list(sys.modules.items())}}))
"""
    return json.loads(subprocess.check_output([sys.executable, "-c", script], cwd=CHECKOUT))


def test_the_small_commands_import_nothing_that_the_small_install_lacks(loaded):
    assert "placerec.localization.map" in loaded and not loaded.keys() & {*FULL_INSTALL_ONLY, "matplotlib", "PIL"}


def test_the_small_installs_code_uses_nothing_that_numpy_1_26_lacks(loaded):
    files = {Path(file) for name, file in loaded.items() if name.startswith("placerec.")}
    files |= {file for package in PACKAGES for file in (CHECKOUT / "placerec" / package).rglob("*.py")}
    assert [(file.name, *use) for file in files for use in numpy_2_uses(file.read_bytes())] == []

    faults = "R.mT; np.vecdot(a, b); np.linalg.cross(a, b); a.argsort(stable=True); np.clip(a, min=0)"
    found = [name for _, name in numpy_2_uses(f"{faults}; np.cross(a, b); a.clip(min=0); np.bool_")]
    assert sorted(found) == ["cross", "mT", "min", "stable", "vecdot"]


def test_the_two_installs_agree():
    full, small = (
        tomllib.loads((folder / "pyproject.toml").read_text())["project"] for folder in (CHECKOUT, CHECKOUT / "small")
    )
    assert all(full[key] == small[key] for key in ("name", "license", "requires-python", "scripts"))
    assert set(small["dependencies"]) - set(full["dependencies"]) == {"numpy>=1.26"}
    left_out = {Requirement(each).name for each in set(full["dependencies"]) - set(small["dependencies"])}
    assert {name.replace("-", "_") for name in left_out} == {*FULL_INSTALL_ONLY, "matplotlib", "numpy", "pillow"}
    assert f"`{INSTALL}`" in (CHECKOUT / "docs/installing.md").read_text(encoding="utf-8")


def test_only_a_package_that_may_be_absent_is_explained(monkeypatch):
    monkeypatch.setitem(sys.modules, "rclpy", None)
    with pytest.raises(PlacerecError, match=r"needs rclpy.*setup\.bash"), explaining_missing_packages():
        import rclpy.node  # noqa: F401
    with pytest.raises(ModuleNotFoundError), explaining_missing_packages():
        import placerec.absent  # noqa: F401


@pytest.mark.slow
def test_the_small_install_maps_closes_loops_locates_and_tracks_under_numpy_1_26(tmp_path, monkeypatch):
    def call(program, *arguments, cwd=tmp_path, status=0):
        result = subprocess.run([environment / "bin" / program, *arguments], cwd=cwd, capture_output=True, text=True)
        assert result.returncode == status, result.stderr
        return result.stderr if status else result.stdout

    def megabytes():
        return sum(file.lstat().st_size for file in environment.glob("lib/**/*") if file.is_file()) / 1e6

    monkeypatch.delenv("PYTHONPATH", raising=False)
    venv.create(environment := tmp_path / "environment", with_pip=True)
    empty = megabytes()
    call(*INSTALL.split(), "numpy==1.26.4", cwd=CHECKOUT)
    print(f"The small install takes {(size := megabytes() - empty):.1f} MB.")
    assert size < 650

    route = LIDAR.drive(TOWN, [Leg(RING[:2], 1)], 1, np.random.default_rng(3))[:40]
    scans = [*first_lap(), *route[::4]]
    write_drive(tmp_path / "lap", scans, drifted(poses_of(scans), 0.02))
    call("placerec", "map", "lap", "--out", "town.map", "--close-loops")
    assert json.loads(call("placerec", "info", "town.map", "--json"))["loops"] > 0
    assert call("placerec", "loops", "lap", "--out", "loops.csv").endswith("scans: loops.csv, loops.g2o\n")
    call("placerec", "export", "town.map", "--out", "grid.yaml")

    (write_drive(tmp_path / "route", route) / "poses.txt").unlink()
    found = json.loads(call("placerec", "locate", "town.map", "route/10.bin", "--json"))
    assert (pose_error(route[10][1], np.array(found["pose"])) < (0.3, 1)).all()
    call("placerec", "map", "route", "--out", "by_odometry.map")
    call("placerec", "track", "town.map", "route", "--out", "track.txt")
    tracked = np.loadtxt(tmp_path / "track.txt")
    assert len(tracked) >= 35
    assert all(np.linalg.norm(row[1:4] - route[int(row[0])][1][:3, 3]) < 0.3 for row in tracked)

    (tmp_path / "model.ckpt").write_bytes(b"PK")
    for command in "fit --config clav_demo", "test", "reproduce .", "info model.ckpt", "export model.ckpt --out a.onnx":
        (message,) = call("placerec", *command.split(), status=1).splitlines()
        assert "`pip install .`" in message
    assert "`pip install matplotlib`" in call("placerec", "check", "lap", status=1)
    assert "setup.bash" in call("placerec", "ros", "town.map", status=1)
    launch_file = Path(call("placerec", "ros", "--launch-file").strip())
    assert launch_file.is_relative_to(environment) and launch_file.with_name("localize.rviz").is_file()
    assert launch_file.is_file()
    assert "`pip install .`" in call("python", "-c", "import placerec; placerec.load('model.ckpt')", status=1)
    assert "locate" in call("placerec", "--help")
