"""`describe` and overlap labelling against their plain versions, on real KITTI scans.

python benchmarks/bench_overlap_transformer.py [KITTI_ROOT [DRIVE]]    # DRIVE: more KITTI scans with poses, to label
"""

import copy
import sys
from dataclasses import replace
from itertools import permutations
from pathlib import Path
from unittest.mock import patch

import numpy as np
import torch
from timing import compare, for_each

from placerec.datasets import kitti
from placerec.datasets.drive import Frame
from placerec.datasets.recording import read_recording
from placerec.inference.cpu import has_fast_int8
from placerec.inference.runtime import has_fast_bfloat16, run_in_torch
from placerec.methods.overlap_transformer import ImageSettings, OverlapTransformer
from placerec.nn.overlap_transformer import NetworkSettings
from placerec.retrieval.matching import pair_overlaps
from tests.support.plain import plain_describer, plain_overlap, plain_range_image


def time_describe(drive):
    scans = [frame.points for frame in drive]
    torch.manual_seed(0)
    model = OverlapTransformer(ImageSettings(values="whole_metres"), NetworkSettings(encoder="kitti"))
    model.build(drive.sensor)

    def torch_bfloat16(points):
        with torch.autocast("cpu"):
            return run_in_torch(model.network, model.preprocess(Frame(points))[None])

    def compiled_for(machine, **capabilities):
        """`describe` by the route that it would choose on another processor."""
        other = copy.deepcopy(model)
        with patch("platform.machine", lambda: machine), patch("torch.cpu.get_capabilities", lambda: capabilities):
            for scan in scans:  # A scan with empty columns has a compiled network of its own.
                other.describe(scan)
        return other.describe

    ways = {
        "plain: NumPy sort, all rows, eager float32": plain_describer(model),
        "describe as on Arm or AVX2 alone: ONNX int8": compiled_for("aarch64"),
        **({"eager bfloat16": torch_bfloat16} if has_fast_bfloat16("cpu") else {}),
        "describe as without AVX2: OpenVINO float32": compiled_for("x86_64"),
        **({"describe as with VNNI alone": compiled_for("x86_64", avx_vnni=True)} if has_fast_int8() else {}),
        "describe": model.describe,
    }
    compare("Points to descriptor", for_each(ways, scans), len(scans), "scan", rounds=15)


def time_labelling(drive):
    pairs, projection = np.array(list(permutations(range(len(drive)), 2))), drive.sensor.projection

    def plain():
        # As favourable as it can be: each scan is read, and each query projected, only once.
        frames = list(drive)
        images = [plain_range_image(frame.points, projection) for frame in frames]
        T_lidar_world = np.linalg.inv(drive.T_world_lidar)
        return [
            plain_overlap(images[q], frames[r].points, T_lidar_world[q] @ frames[r].T_world_lidar, projection)
            for q, r in pairs
        ]

    ways = {"plain: NumPy sort": plain, "pair_overlaps": lambda: pair_overlaps(drive, drive, pairs)}
    compare(f"{len(drive)} scan files to the overlaps of their {len(pairs)} pairs", ways, len(pairs), "pair")


if __name__ == "__main__":
    root = Path(sys.argv[1] if len(sys.argv) > 1 else "data/kitti")
    if "00" not in kitti.list_drives(root):
        sys.exit(f"{root}: no scans of KITTI 00. Pass the dataset's folder; ten scans are enough.")
    first_scans = kitti.read_drive(root, "00").select(slice(10))
    print(f"{len(first_scans)} scans, {torch.get_num_threads()} threads, bfloat16: {has_fast_bfloat16('cpu')}")
    time_describe(first_scans)
    time_labelling(first_scans)
    for folder in sys.argv[2:]:
        time_labelling(replace(read_recording(Path(folder)).select(slice(20)), sensor=kitti.SENSOR))
