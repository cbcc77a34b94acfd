import os
import subprocess
import sys
from functools import cache
from pathlib import Path

import numpy as np
import onnx
import pytest
import torch

import placerec
from placerec.cli import main
from placerec.datasets import kitti
from placerec.datasets.drive import Frame
from placerec.exporting import check, graph
from placerec.exporting.metadata import metadata_of
from placerec.geometry.bev import BevProjection
from placerec.methods.checkpoint import HEADER_KEY, header
from placerec.methods.clav import Clav
from placerec.methods.overlap_transformer import ImageSettings, OverlapTransformer
from placerec.methods.vggt_mpr import VggtMpr
from placerec.methods.vggt_mpr.fusion import FusionSettings
from placerec.methods.vggt_mpr.views import ImageSettings as CameraSettings
from placerec.nn.clav import HeadSettings
from placerec.nn.denoising.latent import DenoiserSettings
from placerec.nn.dinov2 import EncoderSettings
from placerec.nn.overlap_transformer import NetworkSettings
from tests.support.builders import official_checkpoint

METHODS = "overlap_transformer", pytest.param("clav", marks=pytest.mark.slow)


def overlap_transformer(values="log"):
    image = ImageSettings(width=48, fov_up=4, max_range=45, values=values)
    return OverlapTransformer(image, NetworkSettings("kitti", 1, 16, 2, 16, 4, 32, batch_norm=True))


def clav(kind="flow", solver="euler", head="sinkhorn", views=4, steps=3, max_tokens=12):
    return Clav(
        BevProjection(size=42, reach=30, floor=-1.0, ceiling=3.0, saturation=8),
        EncoderSettings("small", blocks=1, pretrained=False),
        DenoiserSettings(kind, steps, solver=solver, width=16, blocks=1, heads=2),
        HeadSettings(head, clusters=4, features=8, context=8, hidden=16, views=views, max_tokens=max_tokens),
    )


def saved(method, path):
    """A checkpoint with random weights, also where training starts from zero and a denoiser would do nothing."""
    torch.manual_seed(0)
    method.build(kitti.SENSOR)
    for parameter in method.parameters():
        if not parameter.any():
            torch.nn.init.normal_(parameter, std=0.1)
    torch.save({HEADER_KEY: header(method.name, method.stored_settings()), "state_dict": method.state_dict()}, path)
    return path


def random_scan(seed):
    """With points beyond every bound, and some that mark a missing return."""
    rng = np.random.default_rng(seed)
    points = np.column_stack([rng.normal(0, [20, 12, 2], (6000, 3)), rng.random(6000)]).astype(np.float32)
    points[:3, :3] = [[0], [np.nan], [np.inf]]
    return points


def input_from_metadata(metadata, points):
    """The `recipe`, followed with nothing but NumPy."""
    points = points[np.isfinite(points[:, :3]).all(axis=1) & points[:, :3].any(axis=1)].astype(float)
    return {"range_image": range_image, "bev": bev}[metadata["input"]](metadata, *points.T)


def range_image(metadata, x, y, z, _):
    height, width, rows = (int(metadata[key]) for key in ("height", "width", "rows"))
    up, down, max_range = (float(metadata[key]) for key in ("fov_up", "fov_down", "max_range"))
    r = np.sqrt(x * x + y * y + z * z)
    row = np.floor(height * (up - np.degrees(np.arcsin(z / r))) / (up - down)).clip(0, height - 1).astype(int)
    column = np.floor(width * (1 - np.arctan2(y, x) / np.pi) / 2).clip(0, width - 1).astype(int)
    nearest = np.full((height, width), np.inf)
    np.minimum.at(nearest, (row, column), np.where(r < max_range, r, np.inf))
    values, empty = {
        "whole_metres": (np.rint(nearest), 0),
        "metres": (nearest, -1),
        "log": (np.log(1 + nearest) / np.log(1 + max_range), 1),
    }[metadata["values"]]
    assert f"An empty one holds {empty}." in metadata["recipe"]
    return np.where(np.isinf(nearest), empty, values)[:rows].astype(np.float32)


def bev(metadata, x, y, z, intensity):
    size = int(metadata["size"])
    reach, floor, ceiling, saturation = (float(metadata[key]) for key in ("reach", "floor", "ceiling", "saturation"))
    row, column = (np.floor(size * (reach - each) / (2 * reach)).astype(int) for each in (x, y))
    kept = (row >= 0) & (row < size) & (column >= 0) & (column < size) & (z >= floor)
    cells = row[kept], column[kept]
    highest, total, n = np.zeros((3, size, size))
    np.maximum.at(highest, cells, z[kept] - floor)
    np.add.at(total, cells, intensity[kept])
    np.add.at(n, cells, 1)
    channels = highest / (ceiling - floor), total / np.maximum(n, 1), np.log(1 + n) / np.log(1 + saturation)
    return np.rint(255 * np.dstack(channels).clip(0, 1)).astype(np.uint8)


def error_from_metadata_alone(checkpoint, file, scans):
    """How far the file's descriptors lie from `describe`'s, and the least distance between two of those."""
    metadata = {entry.key: entry.value for entry in onnx.load(file).metadata_props}
    ours = check.onnx_runner(file)(np.stack([input_from_metadata(metadata, scan) for scan in scans]))
    expected = placerec.load(checkpoint).describe_batch(scans, exact=True)
    gaps = np.linalg.norm(expected - np.roll(expected, 1, axis=0), axis=1)
    return np.linalg.norm(ours - expected, axis=1).max(), gaps.min()


@pytest.fixture(scope="module")
def exported(tmp_path_factory):
    """A method's checkpoint and its ONNX file, which are made on first use."""
    folder = tmp_path_factory.mktemp("exported")

    @cache
    def exported(name):
        method = {"overlap_transformer": overlap_transformer, "clav": clav}[name]()
        checkpoint, file = saved(method, folder / f"{name}.ckpt"), folder / f"{name}.onnx"
        main(["export", str(checkpoint), "--out", str(file)])
        return checkpoint, file

    return exported


@pytest.mark.parametrize("method", METHODS)
def test_the_metadata_alone_leads_to_the_descriptors_of_describe(method, exported):
    error, gap = error_from_metadata_alone(*exported(method), [random_scan(seed) for seed in range(3)])
    assert error < min(1e-4, gap / 100)


@pytest.mark.parametrize("values", ["whole_metres", "metres", "log"])
def test_the_recipe_gives_each_kind_of_range_image(values):
    method = overlap_transformer(values)
    method.build(kitti.SENSOR)
    image, scan = input_from_metadata(metadata_of(method), random_scan(0)), random_scan(0)[3:]
    assert image.shape == (27, 48)
    np.testing.assert_allclose(image, method.preprocess(Frame(scan)), rtol=1e-6)


@pytest.mark.parametrize("method", METHODS)
def test_the_onnx_file_is_valid_self_contained_and_free_of_local_paths(method, exported):
    file = exported(method)[1]
    onnx.checker.check_model(file, full_check=True)
    assert {path.suffix for path in file.parent.iterdir()} == {".ckpt", ".onnx"}
    traces = str(Path(placerec.__file__).parent), sys.prefix, str(file.parent), "stack_trace", '.py", line'
    assert [trace for trace in traces if trace.encode() in file.read_bytes()] == []


@pytest.fixture
def untraced(exported, monkeypatch):
    """The OverlapTransformer's checkpoint, for which `export` takes the graph that was already made."""
    checkpoint, file = exported("overlap_transformer")
    model = onnx.load(file)
    monkeypatch.setattr(graph, "to_onnx", lambda method: model)
    return checkpoint, model


def test_a_file_is_replaced_only_if_asked(untraced, run, refusal):
    checkpoint, _ = untraced
    Path("model.onnx").write_text("mine")
    assert "--overwrite" in refusal("export", checkpoint, "--out", "model.onnx")
    assert "checkpoint itself" in refusal("export", checkpoint, "--out", checkpoint, "--overwrite")
    assert Path("model.onnx").read_text() == "mine"
    assert "from torch's" in run("export", checkpoint, "--out", "model.onnx", "--overwrite")
    onnx.checker.check_model("model.onnx")


@pytest.mark.parametrize("factor", [1.01, np.nan])
def test_a_graph_that_is_slightly_wrong_fails_the_check_and_leaves_no_file(factor, untraced, refusal):
    checkpoint, model = untraced
    (weight,) = (tensor for tensor in model.graph.initializer if tensor.name == "netvlad.gate.weight")
    weight.CopyFrom(onnx.numpy_helper.from_array(onnx.numpy_helper.to_array(weight) * np.float32(factor), weight.name))
    assert "not exported" in refusal("export", checkpoint, "--out", "model.onnx")
    assert list(Path().iterdir()) == []
    Path("model.onnx").write_text("mine")
    refusal("export", checkpoint, "--out", "model.onnx", "--overwrite")
    assert [path.read_text() for path in Path().iterdir()] == ["mine"]


def test_the_export_tolerance_follows_how_far_apart_places_lie():
    assert check.Agreement(error=5e-4, gap=0.5).passed
    assert not check.Agreement(error=5e-4, gap=0.03).passed
    assert not check.Agreement(error=0, gap=0).passed


def test_what_cannot_be_exported_is_refused_with_the_reason(refusal, monkeypatch):
    def reason(method):
        return refusal("export", saved(method, Path("best.ckpt")), "--out", "model.onnx")

    fusion = FusionSettings(width=8, clusters=2, descriptor_size=16)
    assert "best.ckpt: VGGT-MPR cannot" in reason(VggtMpr(CameraSettings(["image_2"], 140, 140), network=fusion))
    assert "DDPM" in reason(clav("ddpm"))
    monkeypatch.setattr(graph, "_MAX_WEIGHT_BYTES", 2_000_000)  # which only the frozen encoder's weights pass
    assert "an ONNX file holds 2" in reason(clav())
    assert "no such checkpoint" in refusal("export", "absent.ckpt", "--out", "model.onnx")
    assert not Path("model.onnx").exists()


def test_telemetry_is_off_before_onnx_runtime_can_start():
    code = (
        "import os, sys, placerec.exporting; print(os.environ['ORT_DISABLE_TELEMETRY'], 'onnxruntime' in sys.modules)"
    )
    environment = os.environ | {"ORT_DISABLE_TELEMETRY": "0"}
    assert subprocess.check_output([sys.executable, "-c", code], env=environment, text=True).split() == ["1", "False"]


@pytest.mark.slow
@pytest.mark.parametrize(
    "settings",
    [
        {"kind": "bridge", "solver": "heun", "head": "softmax", "views": 2},
        {"kind": "flow", "steps": 1, "max_tokens": None},
        {"kind": "unet", "head": "netvlad"},
        {"kind": "none", "views": 1},
    ],
    ids=lambda settings: settings["kind"],
)
def test_each_variant_of_clav_exports_with_the_same_descriptors(settings, run):
    run("export", saved(clav(**settings), Path("best.ckpt")), "--out", "model.onnx")
    error, gap = error_from_metadata_alone("best.ckpt", Path("model.onnx"), [random_scan(seed) for seed in range(3)])
    assert error < min(1e-4, gap / 100)


@pytest.mark.slow
@pytest.mark.parametrize("network", ["kitti", "haomo"])
def test_official_weights_give_the_official_codes_descriptors(network, shared, run):
    checkpoint, file = official_checkpoint(shared, network, Path("official.pth.tar")), Path("model.onnx")
    run("export", checkpoint, "--out", file)
    expected = np.load(shared / "expected/overlap_transformer.npz")
    ranges = expected["range_images"]
    images = np.rint(ranges[:, :27]).clip(min=0) if network == "kitti" else ranges[:, :60:2]
    assert np.linalg.norm(check.onnx_runner(file)(images) - expected[f"{network}_descriptors"], axis=1).max() < 1e-4

    scans = [placerec.read_scan(shared / f"kitti/sequences/00/velodyne/{n:06d}.bin") for n in expected["frames"]]
    assert error_from_metadata_alone(checkpoint, file, scans)[0] < 0.002  # a few points lie on a pixel's edge
