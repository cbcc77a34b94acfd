"""BEVPlace++'s network (Luo et al., 2025): a ResNet made equivariant by running it at several yaws, and NetVLAD."""

import math
from functools import reduce

import torch
from torch import Tensor, nn
from torch.nn.functional import grid_sample, interpolate, normalize

from placerec.errors import CheckpointError

STRIDE = 8  # pixels between the encoder's features
_ENCODER, _FEATURES = "resnet34.tv_in1k", 128
_NEAREST_OVER_SECOND = 100  # how much more a feature is first assigned to its nearest cluster than to the next


def resnet_stages(pretrained: bool) -> nn.Module:
    """ResNet-34 up to its second stage. Its first filters are summed over RGB, which is exact for a grey image."""
    import timm

    try:
        return timm.create_model(_ENCODER, pretrained, in_chans=1, features_only=True, out_indices=(2,))
    except Exception as error:  # the hub's client has no one error type for being offline
        raise CheckpointError(
            f"timm/{_ENCODER}: cannot be fetched from huggingface.co ({type(error).__name__}). Run once with a "
            "connection, or copy the Hugging Face cache (HF_HOME) from a machine that has it."
        ) from error


class NetVLAD(nn.Module):
    """B×N×`features` unit features to B×(`clusters`·`features`) unit descriptors."""

    def __init__(self, features: int, clusters: int) -> None:
        super().__init__()
        self.assign = nn.Linear(features, clusters, bias=False)
        self.centres = nn.Parameter(normalize(torch.randn(clusters, features)))

    @torch.no_grad()
    def start_from(self, centres: Tensor, features: Tensor) -> None:
        """Take k-means' centres of N features, with an assignment that is nearly hard on those features."""
        directions = normalize(centres)
        nearest, second = (features @ directions.T).topk(2).values.T
        self.centres.copy_(centres)
        self.assign.weight.copy_(
            directions * math.log(_NEAREST_OVER_SECOND) / (nearest - second).mean().clamp(min=1e-3)
        )

    def forward(self, features: Tensor) -> Tensor:
        assignment = self.assign(features).softmax(dim=2).transpose(1, 2)  # B×clusters×N
        residuals = assignment @ features - assignment.sum(dim=2, keepdim=True) * self.centres
        return normalize(normalize(residuals.float(), dim=2).flatten(1))


class BevPlaceNetwork(nn.Module):
    """B×S×S uint8 BEVs to B×(`clusters`·128) unit descriptors."""

    def __init__(self, rotations: int, clusters: int) -> None:
        super().__init__()
        self.rotations, self.encoder, self.pool = rotations, resnet_stages(False), NetVLAD(_FEATURES, clusters)

    def local_features(self, bevs: Tensor) -> Tensor:
        """B×(S/4)²×128 unit features, each the maximum over the rotations."""
        images = bevs[:, None].to(self.pool.centres.dtype) / 256

        def features_at(turn: float) -> Tensor:
            turned = _turned(images, turn).contiguous(memory_format=torch.channels_last)
            return _turned(self.encoder(turned)[0], -turn)

        # With one rotation at a time, a CPU keeps the feature maps in its cache.
        strongest = reduce(torch.maximum, (features_at(step / self.rotations) for step in range(self.rotations)))
        resampled = interpolate(strongest, bevs.shape[-1] // 4, mode="bicubic", align_corners=True)
        return normalize(resampled.flatten(2).transpose(1, 2), dim=2)

    def forward(self, bevs: Tensor) -> Tensor:
        return self.pool(self.local_features(bevs))


def _turned(images: Tensor, turn: float) -> Tensor:
    """B×C×S×S images turned about their centre by a share of a full turn. Quarter turns need no interpolation."""
    quarters, rest = divmod(4 * turn, 1)
    if rest:
        cosine, sine = math.cos(rest * math.pi / 2), math.sin(rest * math.pi / 2)
        x = torch.linspace(-1, 1, images.shape[-1], dtype=images.dtype, device=images.device)
        grid = torch.stack([cosine * x - sine * x[:, None], sine * x + cosine * x[:, None]], dim=2)
        images = grid_sample(images, grid[None].expand(images.shape[0], -1, -1, -1), "bicubic", align_corners=True)
    for _ in range(int(quarters) % 4):  # OpenVINO lacks rot90.
        images = images.flip(3).transpose(2, 3)
    return images
