"""`python -m placerec.methods.shipping CHECKPOINT OUT`: a checkpoint that was trained in simulation, fit to ship."""

import argparse
from pathlib import Path

import torch

from placerec.errors import CheckpointError, PlacerecError
from placerec.files import writing
from placerec.methods.checkpoint import HEADER_KEY, header, read_checkpoint
from placerec.methods.history import TrainingHistory


def write_weights_alone(source: Path, out: Path) -> None:
    """Leave out the optimiser, the callbacks with their paths, and the hashes of the simulated training frames."""
    checkpoint = read_checkpoint(source)
    if not checkpoint.history.is_synthetic:
        raise CheckpointError(f"{source}: was not trained on simulation alone. Train with a `sites` config.")
    if out.exists():
        raise CheckpointError(f"{out}: exists already. Choose another name.")
    about = header(checkpoint.method, checkpoint.settings) | TrainingHistory().as_header() | {"seed": checkpoint.seed}
    progress = {"global_step": checkpoint.step, "epoch": checkpoint.epoch}
    with writing(out) as scratch, scratch.open("wb") as file:  # Given a path, torch would store the file's name.
        torch.save({HEADER_KEY: about, "state_dict": checkpoint.weights, **progress}, file)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("source", type=Path, metavar="CHECKPOINT")
    parser.add_argument("out", type=Path, metavar="OUT")
    try:
        write_weights_alone(**vars(parser.parse_args()))
    except PlacerecError as error:
        parser.exit(1, f"error: {error}\n")
