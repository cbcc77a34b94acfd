"""The OverlapTransformer network (Ma et al., 2022, section III)."""

from dataclasses import dataclass
from typing import Literal, NamedTuple

import torch
from torch import Tensor, nn
from torch.nn.functional import normalize

from placerec.errors import ConfigError, require_positive
from placerec.nn.netvlad import GatedNetVLAD
from placerec.nn.transformer import TransformerBlock


@dataclass(frozen=True)
class NetworkSettings:
    """The network's shape. The defaults are the paper's, but for the encoder.

    Attributes:
        encoder: The official KITTI (64 rows) or Haomo (32 rows) encoder, or one derived for the image's height.
        transformer_blocks: How many; 0 leaves the transformer out.
        token_width: Channels of a column in the transformer.
        heads: Attention heads.
        feature_width: Channels of a column in NetVLAD.
        clusters: NetVLAD clusters.
        descriptor_size: Length of the descriptor.
        batch_norm: Normalise in the encoder and NetVLAD, which the official network does not.
    """

    encoder: Literal["kitti", "haomo", "derived"] = "derived"
    transformer_blocks: int = 1
    token_width: int = 256
    heads: int = 4
    feature_width: int = 1024
    clusters: int = 64
    descriptor_size: int = 256
    batch_norm: bool = False

    def __post_init__(self) -> None:
        require_positive(self, "token_width", "heads", "feature_width", "clusters", "descriptor_size")
        if self.transformer_blocks < 0 or self.token_width % self.heads:
            raise ConfigError("transformer_blocks must be 0 or more, and token_width a multiple of heads.")


class Layer(NamedTuple):
    """A convolution along the image's height alone, without padding."""

    channels: int
    kernel: int
    stride: int


_OFFICIAL_HEIGHTS = {"kitti": 64, "haomo": 32}
_OFFICIAL_LAYERS = {
    "kitti": [(16, 5, 1), (32, 3, 2), (64, 3, 2), (64, 3, 2), (128, 2, 2), *[(128, 1, 2)] * 6],
    "haomo": [
        (16, 2, 2),
        (16, 5, 1),
        (32, 3, 1),
        (64, 3, 1),
        (64, 3, 1),
        (128, 3, 1),
        (128, 3, 1),
        (128, 1, 2),
    ],
}


def encoder_layers(encoder: str, height: int) -> list[Layer]:
    """The layers that reduce `height` rows to one."""
    if encoder in _OFFICIAL_LAYERS:
        if height != _OFFICIAL_HEIGHTS[encoder]:
            raise ConfigError(
                f"The {encoder} encoder needs {_OFFICIAL_HEIGHTS[encoder]} rows, not {height}. "
                "Pass `network.encoder=derived`."
            )
        return [Layer(*layer) for layer in _OFFICIAL_LAYERS[encoder]]
    layers: list[Layer] = []
    while height > 4:
        kernel = 4 - height % 2  # so that the last window ends on the last row
        layers.append(Layer(min(16 * 2 ** len(layers), 64), kernel, stride=2))
        height = (height - kernel) // 2 + 1
    return [*layers, Layer(128, height, 1), Layer(128, 1, 1)]


def rows_read(layers: list[Layer]) -> int:
    """How many rows, from the top, reach the output: 27 for KITTI's encoder, 30 for Haomo's, else all."""
    rows = 1
    for layer in reversed(layers):
        rows = (rows - 1) * layer.stride + layer.kernel
    return rows


class OverlapTransformerNetwork(nn.Module):
    """B×H×W range images to B×D unit descriptors. No step depends on the order of the columns."""

    def __init__(self, settings: NetworkSettings, height: int) -> None:
        super().__init__()
        layers, width = encoder_layers(settings.encoder, height), settings.token_width
        self.rows = rows_read(layers)
        # A trained batch norm magnifies the rounding of the range image, and moves the descriptor by up to 0.14.
        self.bfloat16_safe = not settings.batch_norm
        # Only `mix` has no residual path around it, and so needs its mean exact. NetVLAD's projection stays out:
        # nothing averages its rounding, which moves the descriptor by 0.016.
        self.int8_safe = {} if settings.batch_norm else {"transformer": False, "mix": True}
        self.encoder = nn.Sequential()
        channels = 1
        for layer in layers:
            convolution = nn.Conv2d(channels, layer.channels, (layer.kernel, 1), (layer.stride, 1), bias=False)
            # Torch's default would shrink the signal by half in each of up to eleven layers.
            nn.init.kaiming_normal_(convolution.weight, nonlinearity="relu")
            norm = nn.BatchNorm2d(layer.channels) if settings.batch_norm else nn.Identity()
            self.encoder.append(nn.Sequential(convolution, norm, nn.ReLU(inplace=True)))
            channels = layer.channels
        self.embed = nn.Linear(channels, width, bias=False)
        blocks = [TransformerBlock(width, settings.heads) for _ in range(settings.transformer_blocks)]
        self.transformer = nn.Sequential(*blocks)
        self.mix = nn.Linear(2 * width, settings.feature_width, bias=False)
        self.netvlad = GatedNetVLAD(
            settings.feature_width, settings.clusters, settings.descriptor_size, settings.batch_norm
        )

    def forward(self, range_images: Tensor) -> Tensor:
        # III-A, range image encoder: each column becomes a token.
        channels_last = range_images[:, : self.rows, :, None].permute(0, 3, 1, 2)
        tokens = self.embed(self.encoder(channels_last)[:, :, 0].transpose(1, 2)).relu()  # B×W×token_width
        # III-B, transformer module, joined to its own input as in the official code.
        features = self.mix(torch.cat([tokens, self.transformer(tokens)], dim=-1)).relu()
        # III-C, global descriptor generator.
        return self.netvlad(normalize(features, dim=-1))
