"""Recall@1 by weather, without a denoiser and with one at several step counts. It trains three small models.

python benchmarks/weather_table.py --config clav_demo
python benchmarks/weather_table.py --config clav_drive --data.root DRIVE
"""

import io
import json
import sys
from contextlib import redirect_stdout

from placerec.cli import main

WEATHERS = ("clear", "rain", "fog", "snow", "adverse")
# The denoiser, and the step counts at which its one model is tested.
MODELS = {"none": [1], "flow": [50, 2, 1], "bridge": [1]}


def command(*arguments):
    with redirect_stdout(io.StringIO()) as output:
        main(arguments)
    return output.getvalue().strip()


def rows(options):
    for kind, step_counts in MODELS.items():
        checkpoint = command("fit", *options, "--model.denoiser.kind", kind) + "/checkpoints/best.ckpt"
        for steps in step_counts:
            results = json.loads(command("test", "--ckpt_path", checkpoint, "--model.solver_steps", str(steps)))
            yield kind, steps, {weather: results[f"{weather}/recall@1"] for weather in WEATHERS}


if __name__ == "__main__":
    table = list(rows(sys.argv[1:]))
    baseline = table[0][2]
    print(f"| Denoiser | Steps | {' | '.join(WEATHERS)} | Won back |\n{'|---' * (len(WEATHERS) + 3)}|")
    for kind, steps, recall in table:
        cost = baseline["clear"] - baseline["adverse"]
        won_back = f"{(recall['adverse'] - baseline['adverse']) / cost:.0%}" if kind != "none" and cost > 0 else ""
        figures = " | ".join(f"{value:.3f}" for value in recall.values())
        print(f"| {kind} | {steps if kind != 'none' else ''} | {figures} | {won_back} |")
