"""Commands in a read-only container, and under Ctrl-C."""

import shutil
import signal
import subprocess
import sys
from pathlib import Path

import pytest

import placerec
from placerec import read_only
from tests.localization.worlds import first_lap, write_drive


@pytest.mark.slow
def test_a_read_only_install_with_a_read_only_home_runs(tmp_path):
    """Files stand where the folders would be, since permissions do not stop root."""
    ignored = shutil.ignore_patterns("__pycache__")
    install = shutil.copytree(Path(placerec.__file__).parent, tmp_path / "install/placerec", ignore=ignored)
    for package in list(install.rglob("__init__.py")):
        package.with_name("__pycache__").touch()
    (tmp_path / "home").touch()
    (tmp_path / "tmp").mkdir()
    (write_drive(tmp_path / "drive", first_lap()[:3]) / "poses.txt").unlink()  # Odometry uses our own cache.
    folders = {"HOME": tmp_path / "home", "TMPDIR": tmp_path / "tmp", "PYTHONPATH": install.parent}
    script = "import numba, placerec.cli; placerec.cli.main()"  # A user's program may import numba first.
    command = sys.executable, "-c", script, "loops", "drive", "--out", "loops.csv"
    result = subprocess.run(command, env=folders, cwd=tmp_path, capture_output=True, text=True)
    assert result.returncode == 0 and (tmp_path / "loops.png").exists(), result.stderr
    assert "cache cannot be written" in result.stderr and "matplotlib" not in result.stderr.lower()
    assert list((tmp_path / "tmp").rglob("*.nbi")), "The next command should not compile again."


def test_a_spare_folder_that_others_may_write_is_not_used(tmp_path, monkeypatch):
    monkeypatch.setenv("TMPDIR", str(tmp_path))
    usual = read_only._spare_folder()
    assert read_only._spare_folder() == usual
    usual.chmod(0o777)
    assert read_only._spare_folder() != usual


@pytest.mark.slow
def test_ctrl_c_ends_a_command_quietly_and_writes_nothing(tmp_path):
    write_drive(tmp_path / "drive", first_lap())
    # The signal comes at a fixed point, since one that arrives while a compiled module is imported can be swallowed.
    script = """
import signal, placerec, placerec.cli
add = placerec.LoopCloser.add
def add_until_ctrl_c(closer, *arguments):
    return signal.raise_signal(signal.SIGINT) if len(closer.map) == 3 else add(closer, *arguments)
placerec.LoopCloser.add = add_until_ctrl_c
placerec.cli.main()
"""
    command = sys.executable, "-c", script, "loops", tmp_path / "drive", "--out", tmp_path / "loops.csv"
    result = subprocess.run(command, capture_output=True, text=True, preexec_fn=_hear_ctrl_c)
    assert result.returncode == 130 and "frames found" in result.stderr and len(result.stderr.splitlines()) == 1
    assert list(tmp_path.iterdir()) == [tmp_path / "drive"]


def _hear_ctrl_c():
    signal.signal(signal.SIGINT, signal.SIG_DFL)  # A background job inherits an ignored SIGINT.


@pytest.mark.parametrize("disguise", [SystemError(), SystemExit(1), placerec.DataError("unreadable")])
def test_ctrl_c_that_a_library_turned_into_another_error_is_quiet_too(run, monkeypatch, disguise):
    def interrupted(_):
        try:
            raise KeyboardInterrupt
        except KeyboardInterrupt:
            raise disguise from None

    monkeypatch.setattr("placerec.commands.locate.main", interrupted)
    with pytest.raises(SystemExit) as stopped:
        run("locate")
    assert stopped.value.code == 130
