"""The shipped weights' `describe` against OverlapTransformer's, on real KITTI scans.

python benchmarks/bench_pretrained.py [KITTI_ROOT]
"""

import sys
from pathlib import Path

from timing import compare, for_each

import placerec
from placerec.datasets import kitti
from placerec.methods.overlap_transformer import ImageSettings, OverlapTransformer
from placerec.nn.overlap_transformer import NetworkSettings

if __name__ == "__main__":
    root = Path(sys.argv[1] if len(sys.argv) > 1 else "data/kitti")
    if "00" not in kitti.list_drives(root):
        sys.exit(f"{root}: no scans of KITTI 00. Pass the dataset's folder; ten scans are enough.")
    drive = kitti.read_drive(root, "00").select(slice(10))
    baseline = OverlapTransformer(ImageSettings(values="whole_metres"), NetworkSettings(encoder="kitti"))
    baseline.build(drive.sensor)  # random weights take as long as trained ones
    ways = {"OverlapTransformer": baseline.describe, "pretrained": placerec.load("pretrained").describe}
    compare("Points to descriptor", for_each(ways, [frame.points for frame in drive]), len(drive), "scan", rounds=15)
