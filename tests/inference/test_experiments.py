"""Each method through the real commands: at the papers' size on a GPU, and tiny on a CPU."""

import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import placerec
from placerec.cli import main
from placerec.datasets import kitti
from placerec.methods.vggt_mpr.vggt.model import Shape
from placerec.methods.vggt_mpr.vggt.weights import RELEASES, Release
from tests.methods.vggt_mpr.weights import TINY_SHAPE, write_checkpoint

pytestmark = pytest.mark.slow

TESTS = Path(__file__).parents[1]
TINY = {
    "overlap_transformer": TESTS / "configs/tiny_overlap_transformer.yaml",
    "clav": TESTS / "configs/tiny_clav.yaml",
    "vggt_mpr": TESTS / "configs/tiny_vggt_mpr.yaml",
}
SHORT_LOOPS = "--data.exclude_frames", 10, "--data.first_query", 10


@pytest.fixture
def root(device, tmp_path_factory):
    """A simulated KITTI, made once a device."""
    root = tmp_path_factory.getbasetemp() / f"kitti_for_{device}"
    if not root.exists():
        size = ["--columns=1900", "--image-scale=0.5"] if device == "cuda" else ["--columns=60", "--image-scale=0.05"]
        main(["simulate", str(root), "--layout", "kitti", "--spacing=4", *size])
    return root


@pytest.fixture
def command(device, run):
    """On a GPU the loaders fork workers, so each command gets a process of its own."""

    def in_a_process(*arguments):
        line = [sys.executable, TESTS.parent / "main.py", *map(str, arguments)]
        return subprocess.run(line, check=True, stdout=subprocess.PIPE, text=True).stdout

    return in_a_process if device == "cuda" else run


def options(method, device, tmp_path, monkeypatch):
    """The method's KITTI config, for two steps and without a download."""
    own = []
    if method == "overlap_transformer":
        own = [*SHORT_LOOPS]
        if device == "cpu":  # 60 columns fill few of the sensor's pixels
            own += ["--data.labels.min_overlap", 0.03, "--data.truth.min_overlap", 0.03]
    if method == "clav":
        own = ["--model.encoder.pretrained", "false"]
    if method == "vggt_mpr":
        shape = Shape() if device == "cuda" else TINY_SHAPE
        monkeypatch.setitem(RELEASES, "VGGT-1B", Release("model.safetensors", shape))
        monkeypatch.setenv("PLACEREC_VGGT", str(write_checkpoint(tmp_path / "vggt.safetensors", shape)))
        own = ["--model.engine.bfloat16", "false", "--model.reranking.segmenter", "lidar"]
        own += [*SHORT_LOOPS, "--model.reranking.candidates", 2]
        if device == "cpu":
            own += ["--model.images.height", 140, "--model.images.width", 140, "--data.spacing", 11]
    short = "--data.sampling.batches_per_epoch", 2, "--trainer.max_epochs", 1, "--trainer.devices", 1
    size = ("--config", TINY[method]) if device == "cpu" else ()
    return "--config", f"{method}_kitti", *size, *own, *short, "--trainer.accelerator", device


@pytest.mark.parametrize("method", TINY)
def test_a_method_fits_tests_and_agrees_with_the_cpu(method, device, root, command, tmp_path, monkeypatch):
    folder = Path(command("fit", *options(method, device, tmp_path, monkeypatch), "--data.root", root).strip())
    metrics = json.loads(command("test"))
    assert metrics["queries"] > 0 and 0 <= metrics["recall@1"] <= metrics["recall@5"] <= 1
    assert ("recall@1_reranked" in metrics) == (method == "vggt_mpr")

    saved = np.load(command("predict").strip())
    drive = kitti.read_drive(root, saved["drives"][0][-2:])
    frames = [drive[int(name)] for name in saved["names"][:3]]
    model = placerec.load(folder / "checkpoints/best.ckpt")
    scans, cameras = [frame.points for frame in frames], [frame.cameras() for frame in frames]
    on_cpu = model.describe_batch(scans, cameras, exact=True)
    moved = model.to(device).describe_batch(scans, cameras, exact=True)
    # Frozen features are rounded to float16, where the least difference can change the last of 11 bits.
    tolerance = 1e-4 if method == "overlap_transformer" else 5e-3
    for found in (saved["descriptors"][:3], moved):
        distances = np.linalg.norm(found[:, None] - on_cpu, axis=2)
        assert distances.diagonal().max() < tolerance and distances.argmin(axis=1).tolist() == [0, 1, 2]

    if method == "overlap_transformer":  # the others would take a CPU an hour
        on_cpu = json.loads(command("test", "--trainer.accelerator", "cpu"))
        assert on_cpu["queries"] == metrics["queries"]
        for key in ("recall@1", "recall@5"):  # two steps leave near ties, of which one may fall the other way
            assert on_cpu[key] == pytest.approx(metrics[key], abs=1.01 / metrics["queries"])
