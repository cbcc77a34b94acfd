"""The official OverlapTransformer `.pth.tar` files, translated to our names and settings."""

from typing import Any

from torch import Tensor

from placerec.errors import CheckpointError

_CONVOLUTIONS = {
    "kitti": [f"conv{n}" for n in range(1, 12)],
    "haomo": ["conv1", "conv1_add", *(f"conv{n}" for n in range(2, 8))],
}
# The files store no preprocessing. This is what the official code feeds each network.
_IMAGES = {
    "kitti": {"height": 64, "fov_up": 3.0, "fov_down": -25.0, "values": "whole_metres"},
    "haomo": {"height": 32, "fov_up": 15.0, "fov_down": -16.0, "values": "metres"},
}
_TRANSFORMER = "transformer_encoder.layers."


def is_official(weights: dict[str, Tensor]) -> bool:
    return "net_vlad.hidden1_weights" in weights


def _block_key(key: str) -> str:
    key = key.replace("self_attn.in_proj_", "qkv.").replace("self_attn.out_proj", "out")
    return key.replace(_TRANSFORMER, "transformer.")


def convert_official(official: dict[str, Tensor], origin: str) -> tuple[dict[str, Any], dict[str, Tensor]]:
    """Our settings and state dict. Layers that the official network stores but never calls are dropped."""
    encoder = "haomo" if "conv1_add.weight" in official else "kitti"
    try:
        weights = {
            **{f"encoder.{i}.0.weight": official[f"{n}.weight"] for i, n in enumerate(_CONVOLUTIONS[encoder])},
            "embed.weight": official["convLast1.weight"].flatten(1),
            **{_block_key(k): v for k, v in official.items() if _TRANSFORMER in k},
            "mix.weight": official["convLast2.weight"].flatten(1),
            "netvlad.assign.weight": official["net_vlad.cluster_weights"].T,
            "netvlad.assign.bias": official["net_vlad.cluster_biases"],
            "netvlad.centres": official["net_vlad.cluster_weights2"][0],
            "netvlad.project.weight": official["net_vlad.hidden1_weights"].T,
            "netvlad.gate.weight": official["net_vlad.context_gating.gating_weights"].T,
            "netvlad.gate.bias": official["net_vlad.context_gating.gating_biases"],
        }
    except KeyError as error:
        raise CheckpointError(f"{origin}: official weights that lack {error}. Download them again.") from error
    blocks = len({key.split(".")[1] for key in weights if key.startswith("transformer.")})
    settings = {
        "image": {"width": 900, "max_range": 80.0, **_IMAGES[encoder]},
        "network": {"encoder": encoder, "transformer_blocks": blocks},
    }
    return settings, {f"network.{key}": value.contiguous() for key, value in weights.items()}
