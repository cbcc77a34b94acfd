"""What has trained a model, so that a test can refuse its scans and say whether it shares its places."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Self

import numpy as np
import torch

from placerec.datasets.drive import Drive
from placerec.datasets.identity import NO_SCAN, hash64, place_ids, scan_ids

_RECORDING, _SYNTHETIC = "recording/", "synthetic/"
_NO_IDS = np.empty(0, np.int64)


@dataclass(frozen=True, eq=False)
class TrainingHistory:
    """Hashes alone, since a checkpoint may be passed on. Those of frames and scans cover validation too."""

    frames: np.ndarray = field(default_factory=_NO_IDS.copy)  # `Drive.frame_ids`
    scans: np.ndarray = field(default_factory=_NO_IDS.copy)  # `scan_ids`
    places: dict[str, np.ndarray] | None = field(default_factory=dict)  # `place_ids` by world; None if not recorded

    def extended(self, trained: Sequence[Drive], validated: Sequence[Drive], synthetic: bool) -> "TrainingHistory":
        seen = [*trained, *validated]
        frames = np.union1d(self.frames, np.concatenate([drive.frame_ids for drive in seen]))
        scans = np.union1d(self.scans, np.concatenate([scan_ids(drive) for drive in seen]))
        if (places := self.places) is not None:
            for drive in trained:
                world = _world_key(drive, synthetic)
                places = places | {world: np.union1d(places.get(world, _NO_IDS), place_ids(drive))}
        return TrainingHistory(frames, scans[scans != NO_SCAN], places)

    @property
    def is_synthetic(self) -> bool:
        """Whether all training is known to have been in simulation."""
        return self.places is not None and all(world.startswith(_SYNTHETIC) for world in self.places)

    def has_seen(self, drive: Drive) -> np.ndarray:
        """(N,) bool. A frame is known by its scan, wherever that lies now, or else by its name and position."""
        seen = np.isin(drive.frame_ids, self.frames)
        return seen | np.isin(scan_ids(drive), self.scans) if len(self.scans) else seen

    def has_trained_near(self, drives: Sequence[Drive], synthetic: bool) -> bool | None:
        """Whether any of the drives' frames lies within 5 to 14 m of a training frame. None if that cannot be told."""
        if self.places is None:
            return None
        is_certain = True
        for drive in drives:
            world = _world_key(drive, synthetic)
            if np.isin(place_ids(drive, with_neighbours=True), self.places.get(world, _NO_IDS)).any():
                return True
            # A user's recording may lie anywhere, but a dataset's worlds lie apart, and simulated ones nowhere.
            others = [other for other in self.places if other != world and not other.startswith(_SYNTHETIC)]
            is_certain &= synthetic or not any(_RECORDING in world + other for other in others)
        return False if is_certain else None

    def as_header(self) -> dict[str, Any]:
        places = None if self.places is None else {world: torch.tensor(ids) for world, ids in self.places.items()}
        return {
            "seen_frames": torch.tensor(self.frames),
            "seen_scans": torch.tensor(self.scans),
            "trained_places": places,
        }

    @classmethod
    def from_header(cls, header: dict[str, Any]) -> Self:
        places = header.get("trained_places")
        places = {world: _ids(ids) for world, ids in places.items()} if isinstance(places, dict) else None
        return cls(_ids(header.get("seen_frames")), _ids(header.get("seen_scans")), places)


def _ids(stored: object) -> np.ndarray:
    return stored.cpu().numpy() if isinstance(stored, torch.Tensor) else _NO_IDS


def _world_key(drive: Drive, synthetic: bool) -> str:
    """A recording's world is its path, which a checkpoint must not show."""
    world = drive.world
    if Path(world).is_absolute():
        world = f"{_RECORDING}{hash64(world.encode(errors='surrogateescape'))}"
    return _SYNTHETIC + world if synthetic else world
