import json
import shutil
import subprocess
import sys
from importlib import import_module
from pathlib import Path

import numpy as np
import pytest
import torch
from safetensors.torch import load_file, save_file

import placerec
from placerec.datasets import kitti
from placerec.datasets.synthetic.options import Options
from placerec.errors import CheckpointError
from placerec.methods.vggt_mpr.vggt_engine import VggtEngine
from placerec.simulation.output import synthetic_dataset

MAIN = Path(__file__).parents[3] / "main.py"
TINY = "--config", Path(__file__).parents[2] / "configs/tiny_vggt_mpr.yaml"
LIGHT = "light (random DINOv2, not VGGT)"


@pytest.fixture(scope="module")
def towns(small_towns, tmp_path_factory):
    return shutil.copytree(small_towns, tmp_path_factory.mktemp("camera_demo") / "towns")


def demo(root):
    rules = "--data.truth.radius", 12, "--data.labels", '{"radius": 16, "negative_radius": 20}'
    return "--config", "vggt_mpr_demo", *TINY, "--data.root", root, *rules


def size(height, width):
    return "--model.images.height", height, "--model.images.width", width


def test_vggt_trains_reranks_and_stays_out_of_the_checkpoint(towns, run, tiny_vggt, tmp_path, monkeypatch):
    vggt = "--model.engine.name", "vggt", *size(140, 140), "--model.reranking.candidates", 2
    folder = Path(run("fit", *demo(towns), *vggt, "--model.weights.vggt", tiny_vggt).strip())
    tracked, track = [], VggtEngine.track
    monkeypatch.setattr(VggtEngine, "track", lambda *arguments: tracked.append(track(*arguments)) or tracked[-1])
    metrics = json.loads(run("test", "--model.reranking.skip_ratio", "null"))
    assert metrics["engine"] == "VGGT-1B" and "recall@1_reranked" in metrics
    assert len(tracked) > metrics["queries"] / 2 and all(len(each) == 2 and 0 < each.mean() < 1 for each in tracked)

    best = folder / "checkpoints/best.ckpt"
    contents = torch.load(best, weights_only=True)
    assert all(key.startswith("network.fusion.") for key in contents["state_dict"])
    assert tiny_vggt.parent.name not in str(contents)
    saved = np.load(run("predict").strip())
    frame = kitti.read_drive(towns, "00")[int(saved["names"][3])]
    described = placerec.load(best).describe(frame.points, cameras=frame.cameras())
    np.testing.assert_allclose(described, saved["descriptors"][3], atol=1e-5)

    save_file({key: 2 * value for key, value in load_file(tiny_vggt).items()}, tmp_path / "other.safetensors")
    monkeypatch.setenv("PLACEREC_VGGT", str(tmp_path / "other.safetensors"))
    with pytest.raises(CheckpointError, match="not the VGGT weights that this model was trained on"):
        placerec.load(best).describe(frame.points, frame.cameras())
    contents["placerec"]["settings"]["engine"]["release"] = "../someone/else"
    torch.save(contents, tmp_path / "edited.ckpt")
    with pytest.raises(CheckpointError, match="do not make a vggt_mpr model"):
        placerec.load(tmp_path / "edited.ckpt")


@pytest.mark.slow
def test_two_ddp_ranks_give_the_metrics_of_one_reranking_included(towns, run):
    run("fit", *demo(towns), *size(56, 112), "--model.reranking.keypoints", 32)
    of_one = json.loads(run("test"))
    command = [sys.executable, MAIN, "test", "--trainer.devices=2", "--trainer.strategy=ddp"]
    finished = subprocess.run(command, capture_output=True, text=True, timeout=300)
    assert finished.returncode == 0, finished.stderr
    assert json.loads(finished.stdout) == of_one
    assert of_one["engine"] == LIGHT and of_one["recall@1_reranked"] != of_one["recall@1"]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("overlay", "engine", "modalities", "reranks"),
    [
        ("camera_only", LIGHT, "camera", False),
        ("lidar_only", "none", "lidar", False),
        ("no_densification", LIGHT, "both", True),
        ("no_reranking", LIGHT, "both", False),
    ],
)
def test_each_vggt_mpr_overlay_labels_its_engine_modalities_and_reranking(
    towns, run, overlay, engine, modalities, reranks
):
    metrics = json.loads(run("test", *demo(towns), "--config", f"variants/vggt_mpr_{overlay}", "--untrained"))
    assert (metrics["engine"], metrics["modalities"], "recall@1_reranked" in metrics) == (engine, modalities, reranks)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("dataset", "sets"),
    [("nuscenes", ["BS", "SON", "SQ"]), ("nclt", ["2012-02-05"]), ("kitti", ["00"]), ("boreas", ["rain", "snow"])],
)
def test_each_datasets_config_runs_on_its_layout(run, tmp_path, dataset, sets):
    layout = import_module(f"placerec.datasets.synthetic.layouts.{dataset}")
    with synthetic_dataset(root := tmp_path / dataset) as folder:
        layout.write(folder, Options(spacing=9, columns=60, image_scale=0.03))
    loops = ["--data.first_query", 0, "--data.exclude_frames", 10] if dataset == "kitti" else []
    run(
        "fit",
        "--config",
        f"vggt_mpr_{dataset}",
        "--config",
        "variants/vggt_mpr_light",
        *TINY,
        "--data.root",
        root,
        *loops,
    )
    metrics = json.loads(run("test"))
    assert metrics["engine"] == LIGHT
    assert all(metrics[f"{name}/queries"] and f"{name}/recall@1_reranked" in metrics for name in sets)


@pytest.mark.slow
def test_a_frame_without_an_image_is_a_miss_and_a_drive_without_any_is_refused(towns, run, refusal, tmp_path, caplog):
    own = Path(shutil.copytree(towns, tmp_path / "own"))
    whole = json.loads(run("test", *demo(own), "--untrained"))
    images = sorted(own.glob("sequences/00/image_2/*.png"))
    for image in (images[1], images[-1]):
        image.unlink()
    metrics = json.loads(run("test", *demo(own), "--untrained"))
    assert metrics["queries"] == whole["queries"] and metrics["evening_rain/partial"] and metrics["recall@20"] < 1
    assert f"scan {images[-1].stem} has no image of image_2" in caplog.text

    assert "'[image_2]'" in refusal("test", *demo(own), "--untrained", "--model.images.cameras", "[image_3]")
    shutil.rmtree(own / "sequences/03/image_2")
    assert "kitti/03: has no camera images" in refusal("fit", *demo(own))


@pytest.mark.slow
def test_fit_knows_at_its_start_how_much_it_will_cache(towns, run, tmp_path, monkeypatch):
    sizes, whole = [], ("--evaluation.full_validation", "true", "--evaluation.report", "true")
    monkeypatch.setenv("PLACEREC_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr("placerec.methods.vggt_mpr.method.warn_if_over_budget", sizes.append)
    run("fit", *demo(towns), "--data.sampling.places", 99, *whole)
    stored = sum(path.stat().st_size for kind in ("images", "latents") for path in tmp_path.glob(f"*/{kind}/*/*"))
    assert sizes == [pytest.approx(stored, rel=0.05)]


@pytest.mark.slow
def test_a_missing_mobile_sam_is_an_error_and_no_silent_fallback(towns, refusal):
    wanted = "--model.reranking.segmenter", "mobile_sam", "--model.weights.mobile_sam", "gone.pt"
    assert "gone.pt: no such file" in refusal("test", *demo(towns), "--untrained", *wanted)
    assert not any(Path().glob("*/*"))
