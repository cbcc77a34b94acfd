"""The table of every LiDAR method on the real samples, with three seeds for each method that trains.

python benchmarks/method_table.py FOLDER, where FOLDER holds nclt_drive and kitti_bev

It takes one to two hours of one CPU core. Started again, it keeps its trainings. Further options go to `fit`.
"""

import argparse
import io
from contextlib import redirect_stdout
from itertools import product
from pathlib import Path

from placerec.cli import main

READY = {"scan_context": [], "training_free": [], "fourier_net": ["--ckpt_path", "pretrained"]}
TRAINED = "overlap_transformer", "clav", "bevplace"
# Each sample's configs, and the options of its test.
SAMPLES = {
    "nclt_drive": ("drive", ["--data.weather", "{rain: null, fog: null, snow: null}"]),
    "kitti_bev": ("kitti_bev", ["--data.test", "[5, 6]", "--data.random_yaw", "true"]),
}
# Every model is taken at the end of its training, so validation would change nothing.
FIT = "--resume", "--trainer.limit_val_batches", 0
TEST = "--evaluation.sequence=10", "--evaluation.report=false"


def command(*arguments):
    with redirect_stdout(io.StringIO()) as output:
        main([str(each) for each in arguments])
    return output.getvalue().strip()


def weights_of(method, experiment, seeds, fit_options):
    """The options that name each of the method's models. They are trained as they are asked for."""
    if method in READY:
        yield READY[method]
        return
    for seed in range(seeds):
        run = command("fit", *experiment, "--seed_everything", seed, *FIT, *fit_options)
        yield ["--ckpt_path", f"{run}/checkpoints/last.ckpt"]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0], allow_abbrev=False)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--methods", nargs="+", choices=[*READY, *TRAINED], default=[*READY, *TRAINED])
    parser.add_argument("--samples", nargs="+", choices=SAMPLES, default=list(SAMPLES))
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--runs", type=Path, default=Path("runs/method_table"))
    options, fit_options = parser.parse_known_args()
    for method, sample in product(options.methods, options.samples):
        dataset, test = SAMPLES[sample]
        experiment = ["--config", f"{method}_{dataset}", "--data.root", options.folder / sample]
        experiment += ["--trainer.default_root_dir", options.runs]
        for weights in weights_of(method, experiment, options.seeds, fit_options):
            command("test", *experiment, *weights, *test, *TEST)
    main(["compare", *(str(file.parent) for file in sorted(options.runs.glob("*/metrics.json")))])
