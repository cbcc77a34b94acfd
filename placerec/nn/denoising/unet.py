"""The ablation that denoises the BEV itself, before the encoder."""

from itertools import pairwise

import torch
from torch import Tensor, nn
from torch.nn.functional import interpolate, max_pool2d

_WIDTHS = (16, 32, 64, 128)


def _stage(inputs: int, outputs: int) -> nn.Module:
    return nn.Sequential(
        *(nn.Conv2d(inputs, outputs, 3, padding=1), nn.GroupNorm(8, outputs), nn.ReLU(inplace=True)),
        *(nn.Conv2d(outputs, outputs, 3, padding=1), nn.GroupNorm(8, outputs), nn.ReLU(inplace=True)),
    )


class BevUNet(nn.Module):
    """B×3×S×S to the same. It predicts a correction, which starts at zero."""

    def __init__(self) -> None:
        super().__init__()
        self.down = nn.ModuleList(_stage(a, b) for a, b in pairwise((3, *_WIDTHS)))
        self.up = nn.ModuleList(_stage(a + b, b) for a, b in pairwise(reversed(_WIDTHS)))
        self.out = nn.Conv2d(_WIDTHS[0], 3, 1, bias=False)
        nn.init.zeros_(self.out.weight)

    def forward(self, bev: Tensor) -> Tensor:
        levels: list[Tensor] = []
        for stage in self.down:
            levels.append(stage(max_pool2d(levels[-1], 2) if levels else bev))
        features = levels.pop()
        for stage, finer in zip(self.up, reversed(levels), strict=True):
            features = stage(torch.cat([interpolate(features, finer.shape[2:]), finer], dim=1))
        return bev + self.out(features).float()
