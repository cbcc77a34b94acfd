"""CPU time around VGGT-MPR's network for a cached nuScenes training batch, beside another checkout's.

python benchmarks/bench_vggt_host.py NUSCENES_ROOT [OTHER_CHECKOUT]

The batch has the 36 frames of `vggt_mpr_nuscenes`, with six real images each. If the folder has fewer frames, they
repeat. The cache is filled beforehand, by a stand-in for VGGT whose outputs are random and have the real sizes.

The loader's time runs from the files to a batch in shared memory. The step's runs from there to the inputs of the
trainable network. Its tensor operations, which a GPU would take over, are also timed apart.
"""

import json
import os
import subprocess
import sys
import tempfile
from itertools import cycle, islice
from pathlib import Path
from time import process_time

import numpy as np
import torch
from torch.overrides import TorchFunctionMode

FRAMES, ROUNDS = 36, 3
COLUMNS = "loader", "step", "step without tensor operations"


class StandIn(torch.nn.Linear):
    def __init__(self, path, shape):
        super().__init__(1, 1)
        self.channels = 2 * shape.width

    def encode(self, images):
        self.size = images.shape[2:]
        return images[..., :1, :1]

    def aggregate(self, frames):
        return [torch.rand(1, 1, self.size[0] // 14, self.size[1] // 14, self.channels)]

    def depth(self, layers):
        return 1 + torch.rand(1, 1, *self.size), None


class TensorClock(TorchFunctionMode):
    seconds = 0.0

    def __torch_function__(self, function, types, arguments=(), options=None):
        start = process_time()
        result = function(*arguments, **options or {})
        self.seconds += process_time() - start
        return result


def serve(root, checkout, folder):
    """Time one batch with this checkout's code, for each line of standard input."""
    sys.path.insert(0, str(checkout))
    from placerec.datasets import nuscenes
    from placerec.methods.vggt_mpr.method import ImageSettings, VggtMpr, WeightFiles
    from placerec.methods.vggt_mpr.vggt_engine import weights

    if (checkout / "datamodules/frames.py").exists():
        from datamodules.frames import load_input, stack_inputs
    else:
        from datamodules.loading.frames import load_input, stack_inputs

    torch.set_num_threads(1)
    weights.load_vggt = StandIn
    (path := folder / "weights").touch()
    drives = [nuscenes.read_drive(root, name) for name in nuscenes.list_drives(root)]
    frames = list(islice(((drive, index) for drive in drives for index in range(len(drive))), FRAMES))
    model = VggtMpr(ImageSettings(nuscenes.CAMERAS), weights=WeightFiles(path))
    model.build(drives[0].sensor)
    model.network.fusion.forward = lambda features: features

    def timed(frames):
        start = process_time()
        batch = stack_inputs([load_input(*frame, model.preprocess) for frame in frames], model.preprocess)
        inputs, loaded = batch["inputs"].share_memory_(), process_time()
        with TensorClock() as tensors:
            features = model.network(inputs)  # They are freed later, as a GPU's would be at no cost.
        step = process_time() - loaded
        assert batch["usable"].all() and len(features["camera"]) == len(frames)
        return loaded - start, step, step - tensors.seconds

    timed(frames)
    for _ in sys.stdin:
        print(json.dumps(timed(list(islice(cycle(frames), FRAMES)))), flush=True)


def compare(root, checkouts):
    """The checkouts take turns, so that a busy spell hits both alike."""
    with tempfile.TemporaryDirectory() as scratch:
        servers, rounds = [], []
        for number, checkout in enumerate(checkouts):
            (folder := Path(scratch, str(number))).mkdir()
            command = [sys.executable, __file__, "--serve", root, checkout, folder]
            environment = os.environ | {"PLACEREC_CACHE": str(folder), "PLACEREC_CACHE_GB": "5", "OMP_NUM_THREADS": "1"}
            servers.append(subprocess.Popen(command, 0, stdin=subprocess.PIPE, stdout=subprocess.PIPE, env=environment))
        for server in ROUNDS * servers:
            server.stdin.write(b"\n")
            rounds.append(json.loads(server.stdout.readline()))
        for server in servers:
            server.communicate()
    seconds = np.median(np.reshape(rounds, (ROUNDS, len(servers), -1)), axis=0)
    print(f"CPU-seconds a batch, the median of {ROUNDS}: {' and '.join(map(str, checkouts))}")
    for name, each in zip([*COLUMNS, "loader and step"], [*seconds.T, seconds[:, :2].sum(axis=1)], strict=True):
        ratio = f"{each[0] / each[-1]:8.1f}x" if len(each) > 1 else ""
        print(f"  {name:<32}{''.join(f'{value:8.3f}' for value in each)}{ratio}")


if __name__ == "__main__":
    if sys.argv[1] == "--serve":
        serve(*map(Path, sys.argv[2:]))
    else:
        compare(sys.argv[1], [Path(each).resolve() for each in (*sys.argv[2:3], Path(__file__).parents[1])])
