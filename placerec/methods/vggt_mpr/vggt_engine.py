"""VGGT as the geometry engine."""

import math
from collections.abc import Sequence
from contextlib import AbstractContextManager
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from placerec.cache import Entry, record
from placerec.errors import CheckpointError, ConfigError
from placerec.inference.precision import full_float32
from placerec.inference.runtime import has_fast_bfloat16
from placerec.methods.vggt_mpr.depth import merge_depth
from placerec.methods.vggt_mpr.engine import EngineSettings, GeometryEngine
from placerec.methods.vggt_mpr.vggt import weights
from placerec.methods.vggt_mpr.vggt.model import Vggt
from placerec.methods.vggt_mpr.vggt.tracker import MIN_SIDE
from placerec.nn.pixels import as_rgb_batch

# Image pairs in a batch. A GPU needs several to be busy, but on a CPU they only overflow the caches.
_PAIRS_ON_A_GPU, _PAIRS_ON_A_CPU = 5, 1


class VggtEngine(GeometryEngine):
    """Each image passes alone, so that what is cached for it does not depend on its batch."""

    def __init__(self, settings: EngineSettings, image_size: tuple[int, int], path: Path | None = None) -> None:
        super().__init__(settings, image_size)
        if min(image_size) < MIN_SIDE:
            raise ConfigError(f"VGGT needs images of at least {MIN_SIDE} pixels a side, not {image_size}.")
        for name, release in weights.RELEASES.items():  # Only the file's name tells the releases apart.
            if path and path.suffix == ".pt" and path.name == release.file and name != settings.release:
                raise ConfigError(f"{path}: is {name}. Pass `engine.release={name}`.")
        self.path, self.shape = path, weights.RELEASES[settings.release].shape
        self.channels = 2 * self.shape.width
        self._model: Vggt | None = None
        self._weights_hash = ""  # Unlike the fingerprint, it covers every value.

    @property
    def cached_bytes(self) -> int:
        return 2 * (self.channels * math.prod(self.grid) + math.prod(self.image_size))

    def load(self) -> str | None:
        if self._model is None:
            path = self.path or weights.fetch(self.settings.release)
            with torch.inference_mode(False):
                model = weights.load_vggt(path, self.shape)
            fingerprint = weights.fingerprint(model)
            if self.settings.fingerprint not in (None, fingerprint):
                raise CheckpointError(
                    f"{path}: not the VGGT weights that this model was trained on, so its descriptors would mean "
                    "nothing. Pass those as `weights.vggt=`, or train anew with engine.fingerprint null."
                )
            self._weights_hash = weights.file_hash(path)
            self._model, self.settings = model, replace(self.settings, fingerprint=fingerprint)
        return self.settings.fingerprint

    @property
    def model(self) -> Vggt:
        self.load()
        assert self._model is not None
        with torch.inference_mode(False):
            return self._model if next(self._model.parameters()).device == self.device else self._model.to(self.device)

    @torch.no_grad()
    def perceive(
        self, images: Sequence[np.ndarray], returns: Sequence[np.ndarray] | None = None
    ) -> tuple[Tensor, Tensor | None]:
        embeddings = self._empty(len(images), *self.grid, self.channels)
        dense = None if returns is None else self._empty(len(images), *self.image_size)
        for index, image in enumerate(images):
            embedding, log_depth = self._perceive_one(image)
            embeddings[index].copy_(torch.from_numpy(embedding).to(self.device))
            if dense is not None and returns is not None:
                merge_depth(log_depth, returns[index], dense[index])
        return embeddings, dense

    def _empty(self, *shape: int) -> Tensor:
        if self.device.type == "cpu":  # NumPy asks for huge pages. Faulting in torch's takes longer than filling them.
            return torch.from_numpy(np.empty(shape, np.float32))
        return torch.empty(shape, dtype=torch.float32, device=self.device)

    @torch.no_grad()
    def track(self, query: np.ndarray, keypoints: np.ndarray, candidates: np.ndarray) -> np.ndarray:
        """Track into each candidate alone. One sequence of all k + 1 images is cheaper, but changes the scores."""
        encoded_query, confidences = self.encoded(query, keep=True), []
        batch = _PAIRS_ON_A_CPU if self.device.type == "cpu" else _PAIRS_ON_A_GPU
        for start in range(0, len(candidates), batch):
            encoded = torch.cat([self.encoded(image, keep=True) for image in candidates[start:][:batch]])
            layers = self._aggregated([encoded_query, encoded])
            with self._precision(reduced=False):
                points = torch.from_numpy(keypoints).to(self.device).expand(len(encoded), -1, -1)
                confidences.append(self.model.track(layers, points).confidence[:, 1])
        return torch.cat(confidences).cpu().numpy()

    def _perceive_one(self, image: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Its embedding and the logarithm of its relative depth, in float16 whether or not they come from the cache."""
        entry = self._entry("outputs", image, self.settings.pooling)
        if (stored := entry.read()) is None:
            layers = self._aggregated([self.encoded(image, keep=self.tracking_follows)])
            with self._precision(reduced=False):
                # The last round has no norm after it. Normalising keeps its few huge channels within float16.
                tokens = torch.layer_norm(layers[-1][0], [self.channels])
                computed = self.pooled(tokens)[0], self.model.depth(layers)[0][0, 0].log().clamp(-30, 30)
            embedding, log_depth = (each.half().cpu().numpy() for each in computed)
            stored = entry.write(record(embedding=embedding, log_depth=log_depth))
        return stored["embedding"], stored["log_depth"]

    def encoded(self, image: np.ndarray, keep: bool) -> Tensor:
        """The image's tokens, which are 30% of a pair's work. `keep` caches them, unrounded so scores stay exact."""
        entry = self._entry("image_tokens", image)
        if (tokens := entry.read()) is None:
            with self._precision(reduced=True):
                tokens = self.model.encode(as_rgb_batch(image[None], self.device)).float().cpu().numpy()
            if keep:
                entry.write(tokens)
        return torch.from_numpy(tokens).to(self.device)

    def _aggregated(self, frames: list[Tensor]) -> list[Tensor]:
        with self._precision(reduced=True):
            return [layer.float() for layer in self.model.aggregate(frames)]

    @property
    def _bfloat16(self) -> bool:
        return self.settings.bfloat16 and has_fast_bfloat16(self.device.type)

    def _precision(self, reduced: bool) -> AbstractContextManager:
        """A precision that overrides the trainer's. Autocast's cache is off, as it would copy the weights."""
        if reduced and self._bfloat16:
            return torch.autocast(self.device.type, torch.bfloat16, cache_enabled=False)
        return full_float32(self.device)

    def _entry(self, kind: str, image: np.ndarray, *more: object) -> Entry:
        """A cache entry. These take hours to make, so only edits to this module and its imports invalidate them."""
        self.load()
        key = [self._weights_hash, self.device.type, self._bfloat16, image, *more]
        return Entry(f"vggt_{kind}", key, module=__name__)

    def __getstate__(self) -> dict[str, Any]:
        return self.__dict__ | {"_model": None}
