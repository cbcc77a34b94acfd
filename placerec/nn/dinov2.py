"""Frozen DINOv2 (Oquab et al., 2023), through timm."""

from dataclasses import dataclass
from typing import Literal

import numpy as np
import torch
from torch import Tensor, nn

from placerec.cache import Entry
from placerec.errors import CheckpointError, ConfigError
from placerec.nn.runtime import Runner, fast_runner, has_fast_bfloat16

PATCH = 14
_WIDTHS = {"small": 384, "base": 768}
_IMAGENET_MEAN, _IMAGENET_STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)


@dataclass(frozen=True)
class EncoderSettings:
    """The frozen DINOv2.

    Attributes:
        size: ViT-S/14 or ViT-B/14.
        blocks: How many of its 12 blocks run.
        pretrained: False gives fixed random weights, for trying things out without the download.
        bfloat16: Where the device has it, run in bfloat16 in tests too: 3 times faster, and slightly different.
    """

    size: Literal["small", "base"] = "base"
    blocks: int = 12
    pretrained: bool = True
    bfloat16: bool = False

    def __post_init__(self) -> None:
        if self.size not in _WIDTHS or not 1 <= self.blocks <= 12:
            raise ConfigError(f"The encoder is small or base, with 1 to 12 blocks, not {self}.")

    @property
    def width(self) -> int:
        return _WIDTHS[self.size]


class _PatchTokens(nn.Module):
    def __init__(self, settings: EncoderSettings, image_size: tuple[int, int]) -> None:
        super().__init__()
        import timm

        name = f"vit_{settings.size}_patch14_dinov2.lvd142m"
        with torch.device("cpu"), torch.random.fork_rng([]):
            torch.default_generator.manual_seed(0)
            try:
                self.vit = timm.create_model(name, settings.pretrained, img_size=image_size, init_values=1.0)
            except Exception as error:  # the hub's client has no one error type for being offline
                raise CheckpointError(
                    f"timm/{name}: cannot be fetched from huggingface.co ({type(error).__name__}). Run once with a "
                    "connection, or copy the Hugging Face cache (HF_HOME) from a machine that has it."
                ) from error
            self.vit.blocks = self.vit.blocks[: settings.blocks]  # type: ignore[index]
            self.mean = nn.Buffer(torch.tensor(_IMAGENET_MEAN)[:, None, None])
            self.std = nn.Buffer(torch.tensor(_IMAGENET_STD)[:, None, None])
        self.eval().requires_grad_(False)

    def forward(self, images: Tensor) -> Tensor:
        return self.vit.forward_features((images - self.mean) / self.std)[:, 1:]  # type: ignore[operator]


class FrozenDinov2(nn.Module):
    """B×3×H×W RGB in 0-1 to B×(H/14·W/14)×width patch tokens, row by row.

    Its weights are fetched on first use. They are no submodule, so no checkpoint, optimiser or DDP sees them.
    """

    def __init__(self, settings: EncoderSettings, image_size: tuple[int, int]) -> None:
        super().__init__()
        if any(side <= 0 or side % PATCH for side in image_size):
            raise ConfigError(f"DINOv2 needs image sides that are multiples of {PATCH}, not {image_size}.")
        self.settings, self.image_size = settings, image_size
        self._loaded: list[_PatchTokens] = []
        self._compiled: list[Runner] = []

    def module(self) -> nn.Module:
        if not self._loaded:
            self._loaded.append(_PatchTokens(self.settings, self.image_size))
        return self._loaded[0]

    def forward(self, images: Tensor) -> Tensor:
        return self.module().to(images.device)(images)

    @torch.no_grad()
    def cached(self, images: Tensor, keys: list[list[object]] | None = None) -> Tensor:
        """`forward` through the disk cache, in float16 steps whether or not it was there.

        An image's key is its content, unless `keys` gives something smaller that determines it.
        """
        bfloat16 = self.settings.bfloat16 and has_fast_bfloat16(images.device.type)
        identity = [self.settings, self.image_size, images.device.type, bfloat16]
        entries = [Entry("latents", identity + key) for key in keys or [[image] for image in images.cpu().numpy()]]
        tokens = [entry.read() for entry in entries]
        if missing := [index for index, found in enumerate(tokens) if found is None]:
            for index, computed in zip(missing, self._encode(images[missing], bfloat16), strict=True):
                tokens[index] = entries[index].write(computed.astype(np.float16))
        return torch.from_numpy(np.stack(tokens)).to(images.device).float()  # type: ignore[arg-type]

    def _encode(self, images: Tensor, bfloat16: bool) -> np.ndarray:
        if bfloat16 and images.is_cpu:  # one at a time, so that rounding cannot depend on the batch
            singles = images.float().contiguous().numpy()[:, None]
            if not self._compiled:
                self._compiled.append(fast_runner(self.module().cpu(), singles[0]))
            return np.concatenate([self._compiled[0](single) for single in singles])
        with torch.autocast(images.device.type, torch.bfloat16, enabled=bfloat16):
            return self(images.float()).float().cpu().numpy()

    def __getstate__(self) -> dict[str, object]:
        return self.__dict__ | {"_compiled": []}
