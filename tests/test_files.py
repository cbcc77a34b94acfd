import subprocess
import sys

from placerec.files import replacing

WRITER = """
import sys, pathlib, placerec.files
with placerec.files.replacing(pathlib.Path(sys.argv[1])) as scratch:
    scratch.mkdir()
    (scratch / "half").touch()
    print(flush=True)
    input()
"""


def test_only_a_dead_writers_scratch_is_cleared(tmp_path):
    def names_after_a_write():
        with replacing(tmp_path / "other") as scratch:
            scratch.touch()
        return sorted(path.name for path in tmp_path.iterdir())

    (tmp_path / ".mine").touch()
    command = [sys.executable, "-c", WRITER, tmp_path / "data"]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as writer:
        writer.stdout.readline()
        assert any(name.endswith(".data") for name in names_after_a_write())
        writer.kill()
    assert names_after_a_write() == [".mine", "other"]
