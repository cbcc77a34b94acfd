"""After the user edits a preprocessor or a reader, the cache gives what an empty one would."""

import importlib
import multiprocessing
import os
import shutil
import subprocess
import sys
from collections import Counter
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass, replace
from pathlib import Path
from unittest.mock import Mock

import numpy as np
import pytest
from lightning import LightningModule, Trainer

from datamodules.base import PlaceDataModule
from datamodules.loading.frames import load_input
from placerec.cache import cache_root, command
from placerec.datasets.adverse import in_simulated_weather, with_nearest_scans
from placerec.datasets.augmented import augmented_drive
from placerec.datasets.drive import ScanFiles
from placerec.datasets.identity import scan_ids
from placerec.datasets.pooled import pooled
from placerec.errors import DataError
from placerec.geometry.range_image import RangeProjection
from placerec.io.scans import read_kitti_bin
from placerec.methods.overlap_transformer import RangeImagePreprocessor
from placerec.methods.preprocessing import Preprocessor
from placerec.retrieval import matching
from placerec.retrieval.matching import MatchRule
from tests.support.builders import RandomScans, drive_through

CHECKOUT = Path(__file__).parents[2]
DRIVE = drive_through([(0, 0), (1, 0)])
RANGES = RangeImagePreprocessor(RangeProjection(8, 30, 10.0, -10.0, 30.0), 8, "metres")
IMPORTS = """
import functools, os
from dataclasses import dataclass
import numpy as np
from placerec.datasets.drive import ScanFiles, Source
from placerec.io.scans import read_kitti_bin
from placerec.methods.overlap_transformer import RangeImagePreprocessor
from placerec.methods.preprocessing import Preprocessor
"""
MINE = """
@dataclass(frozen=True)
class Mine(Preprocessor):
    def __call__(self, frame): return np.float32([{}])
preprocess = Mine()
"""

# The user edits EDITED from 1 to 2. The module `helpers` holds `def helper(): return EDITED`.
PREPROCESSORS = {
    "its own code": MINE.format("EDITED"),
    "a helper module": "import helpers" + MINE.format("helpers.helper()"),
    "a constant": "SCALE = EDITED" + MINE.format("SCALE"),
    "a data file": MINE.format("np.loadtxt('scale' + '.txt')"),
    "an environment variable": MINE.format("os.environ['MY_SCALE']"),
    "a subclass of ours": "class Mine(RangeImagePreprocessor):\n def __call__(self, frame): return np.ones(1) * EDITED"
    "\npreprocess = Mine(None, 1, 'metres')",
    "a function that ours holds": "preprocess = RangeImagePreprocessor(lambda _: np.ones(1) * EDITED, 1, 'metres')",
}
POINTS = "np.random.default_rng({}).uniform(-9, 9, (3000, 4)).astype(np.float32)"
READ = f"def read(path): return {POINTS}\nsource = ScanFiles(paths, read)"
SOURCE = f"""
class Scans({{}}):
    def fingerprint(self, row): return str(row)
    def points(self, row): return {POINTS.format("EDITED")}
"""
READERS = {
    "a reading function": READ.format("EDITED"),
    "a helper module": "from helpers import helper\n" + READ.format("helper()"),
    "a data file": READ.format("int(np.loadtxt('scale.txt'))"),
    "a wrapper of our function": "@functools.wraps(read_kitti_bin)\n" + READ.format("EDITED"),
    "a source": SOURCE.format("Source") + "source = Scans()",
    "a subclass of ours": SOURCE.format("ScanFiles") + "source = Scans(paths, read_kitti_bin)",
}
VIEWS = [
    lambda drive: drive,
    lambda drive: in_simulated_weather(drive, "rain", "heavy"),
    augmented_drive,
    lambda drive: pooled([drive, DRIVE]),
    lambda drive: with_nearest_scans(DRIVE, drive),
]


@dataclass
class Counted(Preprocessor):
    """It adds a byte to a file at each call, in whichever process."""

    scale: float = 1.0
    convert: object = read_kitti_bin  # A function's `repr` shows its address, which differs in a spawned worker.

    def __call__(self, frame):
        with Path("calls").open("a") as file:
            file.write(".")
        return np.float32([self.scale])


class OneDrive(PlaceDataModule):
    def __init__(self, workers):
        super().__init__(Path(), MatchRule(), MatchRule(), num_workers=workers)

    def training_drives(self):
        return []

    def test_protocols(self):
        return []

    def prediction_drives(self):
        return [DRIVE]


class SecondPass(LightningModule):
    """It loads the frames once more in each step, with new workers, as a second epoch may."""

    def predict_step(self, batch):
        return list(self.trainer.datamodule.predict_dataloader())


@pytest.fixture(autouse=True)
def own_folder(tmp_path, monkeypatch):
    monkeypatch.setenv("PLACEREC_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.chdir(tmp_path)
    yield
    sys.modules.pop("helpers", None)


def cell(text, version, **variables):
    """Runs code as a notebook does, with no file behind it, and returns its variables."""
    Path("helpers.py").write_text(f"def helper(): return {version}")
    Path("scale.txt").write_text(str(version))
    sys.modules.pop("helpers", None)
    importlib.invalidate_caches()
    variables["__name__"] = "__main__"
    exec(IMPORTS + text.replace("EDITED", str(version)), variables)
    return variables


def entries():
    return sorted(Path("cache").rglob("*.npy"))


@contextmanager
def one_command():
    command.begin()
    try:
        yield
    finally:
        command.end(cache_root())


def overlaps(drive):
    return MatchRule()._cached_overlaps(drive, drive, np.array([[0, 1]]))


@pytest.mark.parametrize("context", [one_command, nullcontext], ids=["in commands", "outside commands"])
@pytest.mark.parametrize("edited", PREPROCESSORS)
def test_an_edited_preprocessor_never_gets_old_inputs(edited, context, monkeypatch):
    monkeypatch.setattr(shutil, "rmtree", Mock())  # The old entries stay, as those of a killed command do.
    for version in (1, 2):
        monkeypatch.setenv("MY_SCALE", str(version))
        with context():
            assert load_input(DRIVE, 0, cell(PREPROCESSORS[edited], version)["preprocess"]) == version
    assert len(entries()) == (2 if context is one_command else 0)


def test_an_input_follows_a_setting_that_changes_during_a_command():
    with one_command():
        assert [load_input(DRIVE, 0, Counted(scale)) for scale in (1, 2, 1)] == [1, 2, 1]
    assert Path("calls").read_text() == ".."


@pytest.mark.slow
@pytest.mark.parametrize("start", [None, "fork", "spawn"], ids=["no workers", "fork", "spawn"])
def test_a_user_s_inputs_are_made_once_in_each_command_and_deleted_after_it(start, monkeypatch):
    context = multiprocessing.get_context(start)
    monkeypatch.setattr("torch.multiprocessing.Process", context.Process)
    monkeypatch.setattr("torch.multiprocessing.Queue", context.Queue)
    monkeypatch.setattr("torch.multiprocessing.Event", context.Event)
    trainer = Trainer(accelerator="cpu", logger=False, enable_progress_bar=False)
    model, data = SecondPass(), OneDrive(1 if start else 0)
    model.preprocess = Counted()
    for commands in (1,) if start == "spawn" else (1, 2):  # A spawned worker takes seconds to start.
        trainer.predict(model, datamodule=data)
        assert len(Path("calls").read_text()) == commands * len(DRIVE)
        assert not any(cache_root().iterdir())


def test_a_command_that_fails_leaves_no_temporary_entries():
    model = SecondPass()
    model.preprocess, model.predict_step = Counted(), lambda batch: 1 / 0
    with pytest.raises(ZeroDivisionError):
        Trainer(accelerator="cpu", logger=False, enable_progress_bar=False).predict(model, datamodule=OneDrive(0))
    assert Path("calls").exists() and not entries() and command.token is None


@pytest.mark.slow
def test_the_command_line_uses_a_preprocessor_that_was_edited_after_training(run, small_towns, tmp_path):
    script = Path(shutil.copy(CHECKOUT / "examples/polar_net.py", "edited_net.py"))
    script.write_text(script.read_text().replace('"polar_net"', '"edited_net"'))
    config = (CHECKOUT / "examples/polar_net_demo.yaml").read_text().replace("polar_net.", "edited_net.")
    Path("config.yaml").write_text(config)
    options = "--data.root", small_towns, "--data.sampling.batches_per_epoch", 2, "--trainer.max_epochs", 1
    folder = Path(run("fit", "--config", "config.yaml", *options).strip())
    predict = "predict", "--ckpt_path", folder / "checkpoints/best.ckpt"
    run(*predict)
    before = np.load(folder / "descriptors.npz")["descriptors"]
    script.write_text(script.read_text().replace("np.log1p(image)", "np.sqrt(image[::-1])"))
    environment = os.environ | {"PYTHONPATH": os.pathsep.join([str(CHECKOUT), str(tmp_path)])}
    subprocess.run([sys.executable, "-B", "-m", "placerec", *predict], env=environment, check=True)
    assert not np.allclose(np.load(folder / "descriptors.npz")["descriptors"], before, atol=0.01)


@pytest.mark.parametrize("edited", READERS)
def test_an_edited_reader_never_gets_old_entries_and_an_unchanged_one_reuses_them(edited, tmp_path, monkeypatch):
    def made(version):
        drive = replace(DRIVE, source=cell(READERS[edited], version, paths=[Path(__file__)] * 2)["source"])
        with one_command():
            return [*(load_input(view(drive), 0, RANGES) for view in VIEWS), overlaps(drive), scan_ids(drive)]

    before, stored = made(1), entries()
    made(1)
    assert stored and entries() == stored
    after = made(2)
    monkeypatch.setenv("PLACEREC_CACHE", str(tmp_path / "empty"))
    for old, new, fresh in zip(before, after, made(2), strict=True):
        assert np.array_equal(new, fresh) and not np.array_equal(old, fresh)


def test_a_reader_that_is_changed_in_place_between_commands_gets_new_inputs():
    variables = cell("SEED = 1\n" + READ.format("SEED"), 1, paths=[Path(__file__)] * 2)
    drive, inputs = replace(DRIVE, source=variables["source"]), []
    for variables["SEED"] in (1, 2):
        with one_command():
            inputs.append(load_input(drive, 0, RANGES))
    assert not np.array_equal(*inputs)


def test_a_command_with_a_warm_cache_reads_each_of_a_user_s_scans_once():
    class CountedScans(RandomScans):
        def points(self, row):
            reads[row] += 1
            return super().points(row)

    drive = replace(DRIVE, source=CountedScans())
    for _ in range(2):
        reads = Counter()
        with one_command():
            overlaps(drive)
            scan_ids(drive)
            for view in 3 * VIEWS:
                load_input(view(drive), 0, RANGES)
    assert reads == {0: 1, 1: 1}


def test_our_reader_finds_its_entries_without_reading_a_scan(tmp_path, monkeypatch):
    DRIVE[0].points.tofile(path := tmp_path / "scan.bin")
    drive = replace(DRIVE, source=ScanFiles([path, path], read_kitti_bin))
    expected = [load_input(view(drive), 0, RANGES) for view in VIEWS]
    monkeypatch.setattr(ScanFiles, "points", Mock(side_effect=AssertionError))
    np.testing.assert_array_equal([load_input(view(drive), 0, RANGES) for view in VIEWS], expected)


def test_overlaps_of_a_user_s_reader_are_reused_although_a_scan_is_broken(monkeypatch):
    class OneBroken(RandomScans):
        def points(self, row):
            if row == 2:
                raise DataError("2.bin: truncated.")
            return super().points(row)

    drive = replace(drive_through([(0, 0), (1, 0), (2, 0)]), source=OneBroken())
    expected = overlaps(drive)
    monkeypatch.setattr(matching, "pair_overlaps", Mock(side_effect=AssertionError))
    assert overlaps(drive) == expected


@pytest.mark.parametrize(
    ("value", "change"),
    [
        ("frame.time", {"times": DRIVE.times + 1}),
        ("frame.T_world_lidar[0, 3]", {"T_world_lidar": DRIVE.T_world_lidar[::-1]}),
        ("frame.name", {"names": DRIVE.names[::-1]}),
        ("frame.sensor.name == 'other'", {"sensor": replace(DRIVE.sensor, name="other")}),
    ],
    ids=["time", "pose", "name", "sensor"],
)
def test_an_input_follows_all_that_a_frame_tells_a_preprocessor(value, change):
    preprocess = cell(MINE.format(value), 1)["preprocess"]
    with one_command():
        assert [load_input(drive, 0, preprocess) for drive in (DRIVE, replace(DRIVE, **change))] == [0, 1]


def test_an_input_that_was_made_from_cameras_is_not_stored(tmp_path):
    class WithCameras(RandomScans):
        def cameras(self, row):
            return list(tmp_path.glob("*.png"))

    drive = replace(DRIVE, source=WithCameras())
    preprocess = cell(MINE.format("len(frame.cameras())"), 1)["preprocess"]
    with one_command():
        assert load_input(drive, 0, preprocess) == 0
        (tmp_path / "front.png").touch()
        assert load_input(drive, 0, preprocess) == 1
