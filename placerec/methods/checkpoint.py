"""The checkpoint format: Lightning's, plus a header of plain values. Reading one runs no code from it."""

import os
import pickle
from dataclasses import dataclass, field, replace
from typing import Any

import torch
from torch import Tensor

from placerec.errors import CheckpointError
from placerec.methods.history import TrainingHistory
from placerec.methods.official_weights import convert_official, is_official
from placerec.methods.pretrained import checkpoint_file

FORMAT_VERSION = 1
HEADER_KEY = "placerec"


@dataclass(frozen=True)
class Checkpoint:
    origin: str  # for messages
    method: str  # a key of `loading.METHODS`
    settings: dict[str, dict[str, Any]]  # all that shapes the preprocessing and the network
    weights: dict[str, Tensor]
    history: TrainingHistory = field(default_factory=lambda: TrainingHistory(places=None))
    seed: int | None = None  # of the run that trained the weights
    step: int = 0  # optimiser steps so far
    epoch: int = 0
    path: str | None = None  # of the file, if it was read from one
    format_version: int | None = None  # None for official weights


def header(method: str, settings: dict[str, dict[str, Any]]) -> dict[str, Any]:
    return {"format_version": FORMAT_VERSION, "method": method, "settings": settings}


def read_checkpoint(path: str | os.PathLike[str]) -> Checkpoint:
    """Read one of our checkpoints, "pretrained", or an official OverlapTransformer `.pth.tar`."""
    if not (file := checkpoint_file(path)).is_file():
        raise CheckpointError(f"{path}: no such checkpoint. Check the path, or train one with `fit`.")
    try:
        contents = torch.load(file, map_location="cpu", weights_only=True)
    except pickle.UnpicklingError as error:
        raise CheckpointError(
            f"{path}: refused, because it holds more than tensors and plain values, and opening it could run "
            "foreign code. Use a checkpoint written by placerec, or the official OverlapTransformer weights."
        ) from error
    except Exception as error:  # torch has no one error type for a damaged file
        raise CheckpointError(f"{path}: truncated or not a checkpoint. Copy or download it again.") from error
    return replace(parse_checkpoint(contents, str(path)), path=str(path))


def _integer(value: object) -> int | None:
    """An optional entry of another type counts as absent."""
    return value if type(value) is int else None


def parse_checkpoint(contents: Any, origin: str) -> Checkpoint:
    match contents:
        case {"placerec": {"format_version": int(version)}} if version > FORMAT_VERSION:
            raise CheckpointError(
                f"{origin}: written in format {version}, and this release reads up to {FORMAT_VERSION}. "
                "Upgrade placerec."
            )
        case {
            "placerec": {"format_version": int(version), "method": str(method), "settings": dict(settings)},
            "state_dict": dict(weights),
        }:
            history, seed = TrainingHistory.from_header(contents[HEADER_KEY]), contents[HEADER_KEY].get("seed")
            step, epoch = (_integer(contents.get(key)) or 0 for key in ("global_step", "epoch"))
            return Checkpoint(
                origin, method, settings, weights, history, _integer(seed), step, epoch, format_version=version
            )
        case {"state_dict": dict(weights)} if is_official(weights):
            return Checkpoint(origin, "overlap_transformer", *convert_official(weights, origin))
    raise CheckpointError(
        f"{origin}: neither a placerec checkpoint nor official OverlapTransformer weights. "
        "Use best.ckpt or last.ckpt from a run's checkpoints folder."
    )
