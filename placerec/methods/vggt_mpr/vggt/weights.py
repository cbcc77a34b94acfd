"""Fetching and loading VGGT's official checkpoints."""

import hashlib
from dataclasses import dataclass
from pathlib import Path

import huggingface_hub
import numpy as np
import torch
from safetensors import safe_open
from torch import Tensor

from placerec.cache import cached_array
from placerec.errors import CheckpointError
from placerec.files import file_stamp
from placerec.methods.vggt_mpr.vggt.model import Shape, Vggt

_UNUSED_HEADS = ("camera_head.", "point_head.")


@dataclass(frozen=True)
class Release:
    file: str
    shape: Shape


# The keys are repositories under facebook/ on Hugging Face. A checkpoint can name no other download.
RELEASES = {
    "VGGT-1B": Release("model.safetensors", Shape()),
    "VGGT-1B-Commercial": Release("vggt_1B_commercial.pt", Shape()),
    "VGGT_tracker_fixed": Release("model_tracker_fixed_e20.pt", Shape(track_uv_code=True)),
}


def fetch(release: str) -> Path:
    """The release's file in the Hugging Face cache, downloaded first if need be."""
    repository, file = f"facebook/{release}", RELEASES[release].file
    try:
        return Path(huggingface_hub.hf_hub_download(repository, file))
    except Exception as error:  # the hub's client has no one error type for being offline
        raise CheckpointError(
            f"{repository}: {file} (5 GB) cannot be fetched from huggingface.co ({type(error).__name__}). Connect, "
            "with `hf auth login` if the model is gated; or pass a copy as `weights.vggt=`; or use the light "
            "engine with the config variants/vggt_mpr_light."
        ) from error


def load_vggt(path: Path, shape: Shape) -> Vggt:
    """The frozen model, whose parameters map the file rather than copy it. Only unused heads may be left over."""
    weights = _read(path)
    with torch.device("meta"):
        model = Vggt(shape)
    wanted = {key: tuple(value.shape) for key, value in model.state_dict().items()}
    found = {key: tuple(value.shape) for key, value in weights.items()}
    if wrong := sorted(key for key in wanted.keys() | found.keys() if wanted.get(key) != found.get(key)):
        raise CheckpointError(
            f"{path}: not VGGT's weights: {len(wrong)} tensors are missing, unexpected or of another shape, such as "
            f"{wrong[0]}. Use model.safetensors or model.pt from huggingface.co/facebook/VGGT-1B."
        )
    model.load_state_dict(weights, assign=True)
    return model.float().eval().requires_grad_(False)


def fingerprint(model: Vggt) -> str:
    """A hash of the start of every tensor, which identifies the weights without reading gigabytes."""
    starts = (value.flatten()[:256].cpu().numpy().tobytes() for _, value in sorted(model.state_dict().items()))
    return hashlib.sha256(b"".join(starts)).hexdigest()[:32]  # checkpoints store it, so it must never change


def file_hash(path: Path) -> str:
    """A hash of the whole file. That takes seconds, so it is kept for as long as the file is unchanged."""

    def compute() -> np.ndarray:
        with path.open("rb") as file:
            return np.array(hashlib.file_digest(file, "sha256").hexdigest())

    return str(cached_array("vggt_weights", [file_stamp(path)], compute))


def _read(path: Path) -> dict[str, Tensor]:
    if not path.is_file():
        raise CheckpointError(f"{path}: no such file. Give VGGT's model.safetensors or model.pt, or null to fetch it.")
    try:
        if path.suffix == ".safetensors":
            with safe_open(path, "pt") as file:
                return {key: file.get_tensor(key) for key in file.keys() if not key.startswith(_UNUSED_HEADS)}  # noqa: SIM118
        contents = torch.load(path, map_location="cpu", weights_only=True, mmap=True)
        return {key: value.detach() for key, value in contents.items() if not key.startswith(_UNUSED_HEADS)}
    except Exception as error:  # neither library has one error type for a damaged file
        raise CheckpointError(f"{path}: truncated, or not a file of tensors alone. Download it again.") from error
