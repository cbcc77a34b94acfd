"""C-LaV at the paper's size, from a real KITTI scan to its descriptor, against 50 float32 steps.

python benchmarks/bench_clav.py [KITTI_ROOT]
"""

import sys
from pathlib import Path

from timing import measure, print_table

from placerec.datasets import kitti
from placerec.methods.clav import Clav
from placerec.nn.clav import HeadSettings
from placerec.nn.denoising.latent import DenoiserSettings


def model(steps=DenoiserSettings.steps, **head):
    clav = Clav(denoiser=DenoiserSettings(steps=steps), head=HeadSettings(**head))
    clav.build(kitti.SENSOR)  # an untrained denoiser and head take as long as trained ones
    return clav


if __name__ == "__main__":
    scan = kitti.read_drive(Path(sys.argv[1] if len(sys.argv) > 1 else "data/kitti"), "00")[0].points
    paper, whole_views, default = model(50, views=1), model(max_tokens=None), model()
    ways = {
        "the paper: 50 steps, 1 view, float32": lambda: paper.describe(scan, exact=True),
        "describe: 1 step, 4 whole views": lambda: whole_views.describe(scan),
        "the default, exact=True": lambda: default.describe(scan, exact=True),
        "the default: 1 step, 512 patches of 4 views": lambda: default.describe(scan),
    }
    print_table("Points to descriptor", measure(ways, rounds=1), 1, "scan")
