"""Geometric verification as a re-ranker of any LiDAR method's candidates."""

import numpy as np

from placerec.datasets.drive import Drive, Frame
from placerec.errors import ConfigError
from placerec.geometry.footprint import Footprint, similarities
from placerec.geometry.registration import WORTH_REFINING, Surface
from placerec.geometry.scene import OUTDOOR_VOXEL
from placerec.localization.recent import Recent
from placerec.localization.search import MOST_TRIES, SHORTLIST
from placerec.methods.training_free import footprint_of, view_of
from placerec.retrieval.reranking import Reranker, Reranking

_KEPT = 400
_CLOSE_SCORE = 0.75  # against the best


class GeometricReranker(Reranker):
    """Aligns each candidate from above and, of those that fit about as well as the best, puts the nearest first.

    With `refine`, the first that GICP confirms wins, and gives the pose. No pose of the dataset is used.
    """

    depth = 50

    def __init__(self, refine: bool, voxel: float = OUTDOOR_VOXEL) -> None:
        self.refine, self.voxel = refine, voxel
        self._views: Recent[Surface | Footprint] = Recent(_KEPT)

    def __call__(self, query: Frame, database: Drive, candidates: np.ndarray, distances: np.ndarray) -> Reranking:
        own, views = view_of(query, self.voxel), [self._view(database, index) for index in candidates]
        footprint, footprints = footprint_of(own), [footprint_of(view) for view in views]
        alike = similarities(np.array([each.signature for each in footprints]), footprint.signature)
        poses = {index: footprint.poses_in(footprints[index])[0] for index in np.argsort(-alike)[:SHORTLIST]}
        least = max(WORTH_REFINING, _CLOSE_SCORE * max(planar.score for planar in poses.values()))
        scores = alike - 2.0  # below all that were aligned
        for index, planar in poses.items():
            scores[index] = 1 + 1 / (1 + planar.distance) if planar.score >= least else planar.score
        if not self.refine:
            return Reranking(scores)

        results = {}
        for index in np.argsort(-scores, kind="stable")[:MOST_TRIES]:
            if not isinstance(own, Surface) or not isinstance(target := views[index], Surface):
                raise ConfigError(f"{database.name}: holds images, and verification needs points. Leave out `verify`.")
            results[index] = own.refine(target, poses[index])
            if results[index].trusted:
                break
        best = max(results, key=lambda index: results[index].agreement)
        scores[best] = 3
        return Reranking(scores, results[best].T_target_source)

    def _view(self, database: Drive, index: int) -> Surface | Footprint:
        key = database.source, int(database.rows[index])
        return self._views.get(key, lambda: view_of(database[index], self.voxel))
