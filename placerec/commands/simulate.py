"""`simulate`: write a synthetic dataset."""

import argparse
from dataclasses import replace
from pathlib import Path

from placerec.datasets.kitti import SENSOR
from placerec.errors import require_positive
from placerec.simulation.layouts.kitti import write_sequence
from placerec.simulation.output import synthetic_dataset
from placerec.simulation.town import Town


def main(arguments: list[str]) -> None:
    parser = argparse.ArgumentParser("placerec simulate", formatter_class=argparse.ArgumentDefaultsHelpFormatter)
    parser.add_argument("out", type=Path, help="a new or empty folder")
    parser.add_argument("--layout", choices=["kitti"], default="kitti", help="the dataset to imitate")
    parser.add_argument("--seed", type=int, default=0, help="the same seed gives the same files")
    parser.add_argument("--blocks", type=int, default=1, help="city blocks along each side of a town")
    parser.add_argument("--spacing", type=float, default=2.0, help="metres between scans")
    parser.add_argument("--columns", type=int, default=900, help="rays a beam and turn")
    options = parser.parse_args(arguments[1:])
    require_positive(options, "blocks", "spacing", "columns")
    beams = replace(SENSOR.projection, width=options.columns)
    with synthetic_dataset(options.out) as folder:
        for number in (0, 2, 3):
            town = Town(options.seed * 100 + number, options.blocks)
            write_sequence(folder, f"{number:02d}", town, beams, options.spacing)
    print(options.out)
