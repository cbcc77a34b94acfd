"""What a map or a checkpoint holds, as values that JSON can carry."""

import math
from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np

from placerec.geometry.transforms import path_lengths
from placerec.localization.map_frame import up_in_map
from placerec.localization.pose_graph import LOOP, MATCH
from placerec.localization.storage.map_file import read_map
from placerec.localization.storage.places import Places


def map_facts(path: Path) -> dict[str, Any]:
    """Lengths are in metres. The map's checkpoint, if it has one, is not opened."""
    contents = read_map(path)
    places, model, index = contents.places, contents.model, contents.index
    return {
        "kind": "map",
        "format_version": contents.version,
        "bytes": path.stat().st_size,
        "method": model.method if model else "training_free",
        "model": {key: value for key, value in asdict(model).items() if key != "method"} if model else None,
        "places": len(places),
        "drives": [_drive_facts(places, number, name) for number, name in enumerate(contents.drives)],
        "extent_m": {
            axis: _rounded(np.array([values.min(), values.max()]), 2)
            for axis, values in zip("xyz", places.positions.T, strict=True)
        },
        "up": _rounded(up_in_map(places), 3),
        "voxels_m": sorted(places.voxels),
        "loops": int(np.count_nonzero(contents.edges["kind"] == LOOP)),
        "matches_between_drives": int(np.count_nonzero(contents.edges["kind"] == MATCH)),
        "index": {"key_length": index.key_length, "trained_at": index.trained_at} if index else None,
    }


def _drive_facts(places: Places, number: int, name: str) -> dict[str, Any]:
    """A merged cloud has no length."""
    rows = np.flatnonzero(places.table["drive"] == number)
    length = round(float(path_lengths(places.positions[rows]).max(initial=0)), 1)
    return {"name": name, "places": len(rows), "length_m": None if places.is_rendered(rows).any() else length}


def checkpoint_facts(path: Path) -> dict[str, Any]:
    """No network is built, so the method need not be installed. Official weights have no format, epoch or step."""
    import torch

    from placerec.methods.checkpoint import read_checkpoint

    checkpoint = read_checkpoint(path)
    is_ours = checkpoint.format_version is not None
    tensors = [each for each in checkpoint.weights.values() if isinstance(each, torch.Tensor)]
    return {
        "kind": "checkpoint",
        "format_version": checkpoint.format_version,
        "bytes": path.stat().st_size,
        "method": checkpoint.method,
        "parameters": sum(tensor.numel() for tensor in tensors if tensor.is_floating_point()),
        "seed": checkpoint.seed,
        "epoch": checkpoint.epoch if is_ours else None,
        "step": checkpoint.step if is_ours else None,
        "settings": _plain(checkpoint.settings),
    }


def _rounded(values: np.ndarray, decimals: int) -> list[float]:
    return (values.round(decimals) + 0).tolist()  # Adding 0 turns -0.0 into 0.0.


def _plain(value: object) -> Any:
    """A setting with whatever JSON lacks, such as infinity or a tensor, turned into text."""
    if isinstance(value, dict):
        return {str(key): _plain(each) for key, each in value.items()}
    if isinstance(value, list | tuple):
        return [_plain(each) for each in value]
    is_plain = math.isfinite(value) if isinstance(value, float) else isinstance(value, str | int | None)
    return value if is_plain else str(value)
