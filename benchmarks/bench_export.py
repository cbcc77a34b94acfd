"""An exported file in ONNX Runtime beside eager torch and `describe`, from a simulated scan to its descriptor.

python benchmarks/bench_export.py [--paper-size]    # that adds C-LaV at the paper's size, and some minutes
"""

import sys
import tempfile
from pathlib import Path

from timing import compare, for_each

from placerec.datasets import kitti
from placerec.datasets.drive import Frame
from placerec.exporting.check import onnx_runner, two_places
from placerec.exporting.graph import to_onnx
from placerec.geometry.bev import BevProjection
from placerec.methods.clav import Clav
from placerec.methods.overlap_transformer import ImageSettings, OverlapTransformer
from placerec.nn.clav import HeadSettings
from placerec.nn.denoising.latent import DenoiserSettings
from placerec.nn.dinov2 import EncoderSettings
from placerec.nn.overlap_transformer import NetworkSettings


def time_export(title, model, rounds):
    model.build(kitti.SENSOR)
    for parameter in model.parameters():
        if not parameter.any():  # the exporter might fold away what starts at zero
            parameter.data.normal_(std=0.02)
    with tempfile.TemporaryDirectory() as folder:
        (file := Path(folder, "model.onnx")).write_bytes(to_onnx(model).SerializeToString())
        run, megabytes = onnx_runner(file), file.stat().st_size / 1e6
    ways = {
        "describe(exact=True): eager float32": lambda points: model.describe(points, exact=True),
        "ONNX Runtime, float32": lambda points: run(model.preprocess(Frame(points))[None]),
        "describe: this machine's fastest route": model.describe,
    }
    scans = two_places(model)
    compare(f"{title}, a file of {megabytes:.0f} MB", for_each(ways, scans), len(scans), "scan", rounds)


if __name__ == "__main__":
    official = OverlapTransformer(ImageSettings(values="whole_metres"), NetworkSettings(encoder="kitti"))
    time_export("OverlapTransformer at the paper's size", official, rounds=9)
    small = Clav(
        BevProjection(size=112),
        EncoderSettings("small", blocks=6, pretrained=False),
        DenoiserSettings(width=96, blocks=2, heads=3),
        HeadSettings(hidden=128, clusters=32, features=64),
    )
    time_export("C-LaV at the demo's size", small, rounds=5)
    if "--paper-size" in sys.argv:
        time_export("C-LaV at the paper's size", Clav(encoder=EncoderSettings(pretrained=False)), rounds=1)
