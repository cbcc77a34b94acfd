"""What ranks a map's places for a scan: the training-free signature, or a trained model's descriptor."""

import hashlib
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from placerec.errors import CheckpointError
from placerec.geometry.footprint import similarities
from placerec.localization.registration import PreparedScan
from placerec.localization.storage.keys import as_signatures
from placerec.localization.storage.map_file import ModelReference
from placerec.methods.loading import load
from placerec.methods.pretrained import checkpoint_file, portable_path

if TYPE_CHECKING:
    from placerec.methods.base import Method


class SignatureDescriber:
    reference = None

    def describe(self, points: np.ndarray, scan: PreparedScan) -> np.ndarray:
        return scan.footprint.signature.ravel().view(np.float32)

    def similarities(self, descriptors: np.ndarray, descriptor: np.ndarray) -> np.ndarray:
        return similarities(as_signatures(descriptors), as_signatures(descriptor)[0])


@dataclass(frozen=True, eq=False)
class ModelDescriber:
    model: "Method"
    reference: ModelReference

    @classmethod
    def of(cls, checkpoint: Path) -> "ModelDescriber":
        model = load(checkpoint)
        if model.cameras:
            raise CheckpointError(
                f"{checkpoint}: {model.title or model.name} needs cameras, and a map is searched with scans alone. "
                "Use a LiDAR method's checkpoint, or leave out `model=`."
            )
        if model.own_distance:
            raise CheckpointError(
                f"{checkpoint}: {model.title or model.name} has a distance of its own, and a map's index compares "
                "descriptors by their inner product. Use another method's checkpoint, or leave out `model=`."
            )
        with checkpoint_file(checkpoint).open("rb") as file:
            sha256 = hashlib.file_digest(file, "sha256").hexdigest()
        return cls(model, ModelReference(model.name, portable_path(checkpoint), sha256))

    def describe(self, points: np.ndarray, scan: PreparedScan) -> np.ndarray:
        return self.model.describe(points)

    def similarities(self, descriptors: np.ndarray, descriptor: np.ndarray) -> np.ndarray:
        return descriptors @ descriptor


Describer = SignatureDescriber | ModelDescriber


def describer_for(map_path: Path, needed: ModelReference | None, given: Path | None) -> Describer:
    """The describer that made a map. Its checkpoint, if not given, is sought at its old path and beside the map."""
    if needed is None:
        if given:
            raise CheckpointError(f"{map_path}: was made by the training-free method. Leave out `model=`.")
        return SignatureDescriber()
    need = f"{map_path}: needs the {needed.method} checkpoint {needed.path} (SHA-256 {needed.sha256[:12]})"
    paths = [given] if given else [Path(needed.path), map_path.with_name(Path(needed.path).name)]
    present = [path for path in paths if checkpoint_file(path).is_file()]
    for path in present:
        if (describer := ModelDescriber.of(path)).reference.sha256 == needed.sha256:
            return describer
    fault = f"{present[0]} is another" if present else f"{paths[0]} does not exist"
    raise CheckpointError(f"{need}, but {fault}. Pass the right one as `model=`, or rebuild the map.")
