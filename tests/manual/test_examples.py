"""The examples, used as docs/extending.md tells an outsider to: from a folder on the import path."""

import json
import os
import re
import shutil
import subprocess
import sys
from importlib import import_module
from pathlib import Path

import numpy as np
import onnx
import pytest
import torch
from PIL import Image

import placerec
from placerec.datasets.catalog import recognise
from placerec.datasets.drive import Frame
from placerec.datasets.recording import read_recording
from placerec.datasets.synthetic import demo
from placerec.exporting.check import onnx_runner, two_places
from placerec.geometry.range_image import RangeProjection
from placerec.geometry.transforms import pose, pose_from_rows
from placerec.methods.checkpoint import header
from placerec.methods.overlap_transformer import OverlapTransformer
from placerec.simulation.recording import write_recording
from placerec.simulation.town import Town
from placerec.simulation.trip import Trip, laps

MulranDataset = pytest.importorskip("kiss_icp.datasets.mulran").MulranDataset

CHECKOUT = Path(__file__).parents[2]
EXAMPLES = CHECKOUT / "examples"
BEAMS = RangeProjection(24, 120, fov_up=16.6, fov_down=-16.6, max_range=80.0)
T_base_ouster = MulranDataset._get_calibration(None)[0]
T_utm_town = pose(np.eye(3), np.array([353_000.0, 4_026_000.0, 19.0]))


@pytest.fixture
def examples(monkeypatch):
    monkeypatch.syspath_prepend(EXAMPLES)


@pytest.fixture(scope="module")
def mulran_root(tmp_path_factory):
    """Simulated towns in MulRan's files, with the mount that KISS-ICP's reader states. Poses outnumber scans."""
    root = tmp_path_factory.mktemp("mulran")
    for name, seed, visit in [("DCC01", 1, 0), ("DCC02", 1, 1), ("KAIST01", 2, 0), ("KAIST02", 2, 1)]:
        trip = Trip(town := Town(seed, blocks=1), laps(town, visit=visit), spacing=1.0)
        stamps = 1_561_000_000 * 10**9 + np.arange(len(trip)) * 10**8
        T_world_base = T_utm_town @ trip.T_world_vehicle
        T_world_base[:, 0, 3] += 2000 * seed
        (root / name / "Ouster").mkdir(parents=True)
        for frame in range(0, len(trip), 3):
            trip.scan(frame, T_base_ouster, BEAMS).tofile(root / name / "Ouster" / f"{stamps[frame]}.bin")
        rows = [",".join(map(str, [stamp, *T[:3].flat])) for stamp, T in zip(stamps, T_world_base, strict=True)]
        (root / name / "global_pose.csv").write_text("\n".join(rows))
    return root


def test_the_example_dataset_gives_the_true_poses_with_x_forward(examples, mulran_root):
    ours = import_module("mulran").read_drive(mulran_root, "KAIST02")
    theirs = MulranDataset(mulran_root / "KAIST02")
    T_ouster_lidar = np.diag([-1, -1, 1, 1])
    T_world_base = pose_from_rows(np.loadtxt(mulran_root / "KAIST02/global_pose.csv", delimiter=",")[::3, 1:])
    assert len(ours) == len(theirs) and not ours.skipped
    np.testing.assert_allclose(ours.T_world_lidar, T_world_base @ T_base_ouster @ T_ouster_lidar, rtol=0, atol=1e-3)
    np.testing.assert_array_equal(ours[5].points[:, :3] @ T_ouster_lidar[:3, :3], theirs[5][0])
    assert (ours.positions[6] - ours.positions[5]) @ ours.T_world_lidar[5, :3, 0] > 2.5


@pytest.mark.slow
def test_the_example_dataset_trains_and_tests(examples, mulran_root, fit_and_test):
    metrics = fit_and_test(EXAMPLES / "overlap_transformer_mulran.yaml", mulran_root)
    assert metrics["KAIST02/queries"] == len(list(mulran_root.glob("KAIST02/Ouster/*")))
    assert not metrics["partial"]


@pytest.mark.slow
def test_check_and_map_read_the_example_dataset_by_its_reader(examples, mulran_root, run, refusal):
    chosen = mulran_root, "--reader", "mulran", "--drive", "KAIST01"
    assert "recognised as mulran. Drives: DCC01, DCC02, KAIST01, KAIST02" in run("check", *chosen)
    run("map", *chosen, "--frames", ":8", "--out", "town.map")
    drive = import_module("mulran").read_drive(mulran_root, "KAIST01")
    np.testing.assert_allclose(placerec.Map.open("town.map").places.positions, drive.positions[:8])

    assert "cannot be imported" in refusal("check", mulran_root, "--reader", "absent")
    assert "json is no reader" in refusal("check", mulran_root, "--reader", "json")
    assert "kitti finds no drive there" in refusal("check", mulran_root, "--reader", "kitti")
    assert "--topic is for a recording" in refusal("check", *chosen, "--topic", "/points")


def test_an_installed_reader_is_found_without_an_option(examples, mulran_root, tmp_path, monkeypatch):
    (installed := tmp_path / "mulran-1.dist-info").mkdir()
    (installed / "METADATA").write_text("Name: mulran\nVersion: 1\n")
    (installed / "entry_points.txt").write_text("[placerec.datasets]\nmulran = mulran\n")
    monkeypatch.syspath_prepend(tmp_path)
    assert recognise(mulran_root).drives["DCC02"]().name == "mulran/DCC02"


@pytest.mark.slow
def test_the_example_method_exports(examples, run):
    model = import_module("polar_net").PolarNet()
    model.rebuild(model.stored_settings())
    torch.save({"placerec": header(model.name, model.stored_settings()), "state_dict": model.state_dict()}, "own.ckpt")
    run("export", "own.ckpt", "--out", "own.onnx")

    scan = two_places(model)[0]
    exported = onnx_runner(Path("own.onnx"))(model.preprocess(Frame(scan))[None])[0]
    np.testing.assert_allclose(exported, model.describe(scan, exact=True), atol=1e-4)
    metadata = {each.key: each.value for each in onnx.load("own.onnx").metadata_props}
    assert metadata["rings"] == str(model.image.rings) and "polar_net.PolarImage" in metadata["recipe"]


@pytest.mark.slow
def test_the_example_dataset_names_a_missing_folder(examples, refusal):
    assert "data/mulran: the dataset is not there" in refusal(
        "fit", "--config", EXAMPLES / "overlap_transformer_mulran.yaml"
    )


@pytest.mark.slow
def test_the_example_method_learns_loads_and_maps(examples, run, tmp_path, monkeypatch):
    monkeypatch.setattr(demo, "_SPACING", 4.0)
    monkeypatch.setattr(demo, "TRAINING_TOWNS", {"03": 1003, "04": 1004})
    config = "--config", EXAMPLES / "polar_net_demo.yaml", "--trainer.accelerator", "cpu"
    folder = Path(run("fit", *config, "--trainer.max_epochs", 1, "--model.width", 32).strip())
    trained = json.loads(run("test"))["recall@1"]
    assert trained > json.loads(run("test", *config, "--untrained"))["recall@1"] + 0.1

    model = placerec.load(checkpoint := folder / "checkpoints/best.ckpt")
    assert type(model) is import_module("polar_net").PolarNet and model.width == 32
    scans = sorted(tmp_path.glob("data/demo/sequences/00/velodyne/*"))
    here, beside, away = (model.describe(placerec.read_scan(scans[frame])) for frame in (10, 11, 60))
    assert np.linalg.norm(here - beside) < np.linalg.norm(here - away)
    assert np.linalg.norm(here - model.describe(placerec.read_scan(scans[10]), exact=True)) < 0.1

    run("map", "data/demo", "--drive", "00", "--frames", "0:20", "--out", "town.map", "--model", checkpoint)
    assert json.loads(run("locate", "town.map", scans[10], "--json"))["place"] == scans[10].stem


@pytest.mark.slow
def test_a_checkpoint_opens_an_installed_method_and_imports_nothing_else(examples, tmp_path):
    """In a new process, which has not imported the class. `polar_net` can be imported there all along."""
    model = import_module("polar_net").PolarNet()
    model.rebuild(model.stored_settings())
    for file, method in [("own.ckpt", "polar_net"), ("path.ckpt", "polar_net.PolarNet")]:
        contents = {"placerec": header(method, model.stored_settings()), "state_dict": model.state_dict()}
        torch.save(contents, tmp_path / file)
    (installed := tmp_path / "staged").mkdir()
    (installed / "METADATA").write_text("Name: polar-net\nVersion: 1\n")
    (installed / "entry_points.txt").write_text("[placerec.methods]\npolar_net = polar_net:PolarNet\n")
    shutil.copy(EXAMPLES / "polar_net.py", tmp_path)
    script = """
import os, sys, pytest, placerec
for file in ("own.ckpt", "path.ckpt"):
    with pytest.raises(placerec.CheckpointError, match="If it is your own, import its class first"):
        placerec.load(file)
assert "polar_net" not in sys.modules
os.rename("staged", "polar_net-1.dist-info")
os.utime(".", (0, 0))  # the listing of installed packages is cached by this time
print(type(placerec.load("own.ckpt")).__name__)
"""
    environment = os.environ | {"PYTHONPATH": str(tmp_path)}
    printed = subprocess.check_output([sys.executable, "-c", script], cwd=tmp_path, env=environment, text=True)
    assert printed.split() == ["PolarNet"]


def test_a_subclass_with_other_descriptors_does_not_open_as_its_parent():
    class OtherLoss(OverlapTransformer):
        def training_step(self, batch):
            return 2 * super().training_step(batch)

    class Mirrored(OverlapTransformer):
        def forward(self, inputs):
            return -super().forward(inputs)

    assert (OtherLoss.name, Mirrored.name) == ("overlap_transformer", "Mirrored")


def test_the_page_quotes_the_examples_as_they_are():
    page = (CHECKOUT / "docs/extending.md").read_text(encoding="utf-8")
    quotes = re.findall(r"<!-- from (\S+) -->\n```\w+\n(.*?)```", page, re.DOTALL)
    assert len(quotes) == page.count("<!-- from ") > 0
    for file, quote in quotes:
        assert quote in (CHECKOUT / file).read_text(encoding="utf-8"), file


def test_a_simulated_recording_reads_back(tmp_path):
    trip = Trip(town := Town(0, blocks=1), laps(town), spacing=20.0)
    drive = read_recording(write_recording(tmp_path / "drive", trip, BEAMS))
    np.testing.assert_allclose(drive.positions[:, :2], trip.T_world_vehicle[:, :2, 3], atol=0.1)


@pytest.mark.slow
def test_the_readmes_picture_can_be_redrawn(examples, tmp_path, capsys):
    import_module("draw_locate").draw(tmp_path / "locate.png")
    assert float(re.search(r"([\d.]+) m from the true position", capsys.readouterr().out)[1]) < 0.1
    assert Image.open(tmp_path / "locate.png").size == Image.open(CHECKOUT / "docs/images/locate.png").size
