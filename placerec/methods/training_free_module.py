"""The training-free method as a LightningModule, so that `test` can score it like the others."""

import numpy as np

from placerec.datasets.drive import Drive, Frame
from placerec.geometry.footprint import Footprint, similarities
from placerec.geometry.scene import OUTDOOR_VOXEL
from placerec.lru import LruCache
from placerec.methods.training_free import FourierDescriptor, footprint_of
from placerec.methods.weightless import WeightlessMethod
from placerec.retrieval.reranking import Reranker, Reranking

_MAX_ALIGNED = 16  # candidates that are registered in 2D
_MAX_CACHED = 400  # BEV spectra of database frames, which successive queries share
_MIN_CORRELATION, _SHARE_OF_BEST = 0.22, 0.75  # what a candidate needs to count as the same place


class FootprintReranker(Reranker):
    """Registers the candidates' BEVs in 2D. Of those that correlate almost as well as the best, the nearest wins."""

    depth = 50

    def __init__(self, voxel: float = OUTDOOR_VOXEL) -> None:
        self.voxel = voxel
        self._footprints: LruCache[Footprint] = LruCache(_MAX_CACHED)

    def __call__(self, query: Frame, database: Drive, candidates: np.ndarray, distances: np.ndarray) -> Reranking:
        own, others = footprint_of(query, self.voxel), [self._footprint(database, index) for index in candidates]
        similarity = similarities(np.array([each.signature for each in others]), own.signature)
        poses = {index: own.poses_in(others[index])[0] for index in np.argsort(-similarity)[:_MAX_ALIGNED]}
        threshold = max(_MIN_CORRELATION, _SHARE_OF_BEST * max(planar.score for planar in poses.values()))
        scores = similarity - 2.0  # those that are not aligned rank below all that are
        for index, planar in poses.items():
            scores[index] = 1 + 1 / (1 + planar.distance) if planar.score >= threshold else planar.score
        return Reranking(scores)

    def _footprint(self, database: Drive, index: int) -> Footprint:
        key = database.source, int(database.rows[index])
        return self._footprints.get(key, lambda: footprint_of(database[index], self.voxel))


class TrainingFree(WeightlessMethod):
    """The polar Fourier magnitude of a scan from above. Its second stage aligns the best candidates in 2D.

    Args:
        voxel: The scale in metres: 0.4 outdoors, 0.2 or 0.1 in rooms.
    """

    name, title, is_quick = FourierDescriptor.name, "Training-free method", True

    def __init__(self, voxel: float = OUTDOOR_VOXEL) -> None:
        super().__init__(FourierDescriptor(voxel))
        self.voxel = voxel

    def reranker(self) -> Reranker:
        return FootprintReranker(self.voxel)
