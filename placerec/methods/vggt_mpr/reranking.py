"""Re-ranking without training: track the query's keypoints into each candidate, and score the confidences."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal

import numpy as np
from torch.nn.functional import normalize

from placerec.datasets.drive import Drive, Frame
from placerec.errors import ConfigError
from placerec.methods.vggt_mpr.depth import DepthView
from placerec.methods.vggt_mpr.engine import GeometryEngine
from placerec.methods.vggt_mpr.keypoints import find_keypoints, is_sky_or_road, road_by_lidar
from placerec.methods.vggt_mpr.views import ViewPreprocessor
from placerec.retrieval.reranking import Reranker, Reranking

_MIN_KEYPOINTS = 8  # A query with fewer is not re-ranked.


@dataclass(frozen=True)
class RerankingSettings:
    """Re-ranking. The paper publishes none of these constants, so all but the threshold are ours.

    Attributes:
        candidates: How many of the best are looked at again; 0 turns re-ranking off.
        skip_ratio: A candidate over this many times the best's squared descriptor distance is skipped. Null: none is.
        segmenter: What finds the sky and the road: mobile_sam, or lidar, which needs no weights.
        keypoints: The maximum number of keypoints to track.
        threshold: The confidence above which a point counts as found. VGGT's README takes 0.2.
        median_weight: The weight of the median confidence.
        share_weight: The weight of the share of points that are found.
        consistency_weight: The weight of 1 / (1 + the confidences' root-mean-square deviation from 1).
    """

    candidates: int = 5
    skip_ratio: float | None = 1.5
    segmenter: Literal["mobile_sam", "lidar"] = "mobile_sam"
    keypoints: int = 256
    threshold: float = 0.2
    median_weight: float = 1.0
    share_weight: float = 1.0
    consistency_weight: float = 0.25

    def __post_init__(self) -> None:
        if self.skip_ratio is not None and not self.skip_ratio >= 1:
            raise ConfigError(f"skip_ratio must be 1 or more, or null, not {self.skip_ratio}.")
        if min(self.candidates, self.median_weight, self.share_weight, self.consistency_weight) < 0:
            raise ConfigError(f"Neither candidates nor a weight may be negative: {self}.")
        if not 0 < self.threshold < 1 or self.keypoints < _MIN_KEYPOINTS:
            raise ConfigError(f"threshold must lie between 0 and 1, and keypoints be at least {_MIN_KEYPOINTS}.")

    def tracked(self, distances: np.ndarray) -> int:
        """How many candidates to track, given their sorted distances. It is 0 if the best has no close rival."""
        close = len(distances) if self.skip_ratio is None else int((distances <= self.skip_ratio * distances[0]).sum())
        return close if close > 1 else 0


def correspondence_score(confidences: np.ndarray, settings: RerankingSettings) -> np.ndarray:
    """One score for each row of k×N confidences. Raising a confidence never lowers it.

    The paper's third term falls with the standard deviation, and so rewards finding nothing at all. Here the deviation
    is from full confidence. Its square is the variance plus (1 - mean)², so at equal means the two agree in order.
    """
    deviation = np.sqrt(np.square(1 - confidences).mean(axis=1))
    return (
        settings.median_weight * np.median(confidences, axis=1)
        + settings.share_weight * (confidences > settings.threshold).mean(axis=1)
        + settings.consistency_weight / (1 + deviation)
    )


@dataclass(eq=False)
class TrackingReranker(Reranker):
    engine: GeometryEngine
    preprocess: ViewPreprocessor
    settings: RerankingSettings
    segment: Callable[[np.ndarray], np.ndarray] | None  # an image to its masks; None for the lidar segmenter

    def __post_init__(self) -> None:
        self.depth = self.settings.candidates

    def __call__(self, query: Frame, database: Drive, candidates: np.ndarray, distances: np.ndarray) -> Reranking:
        scores = np.full(len(candidates), -np.inf)  # Candidates that are not tracked keep their order.
        if close := self.settings.tracked(distances):
            view = self.preprocess.views(query)[0]
            if len(keypoints := self.keypoints(view)) >= _MIN_KEYPOINTS:
                images = [self._most_similar_view(view, database[index]) for index in candidates[:close]]
                confidences = self.engine.track(view.image, keypoints, np.stack(images))
                scores[:close] = correspondence_score(confidences, self.settings)
        return Reranking(scores)

    def keypoints(self, view: DepthView) -> np.ndarray:
        if self.segment is None:
            dropped = road_by_lidar(view)  # a clear sky has no corners
        else:
            masks = self.segment(view.image)
            dropped = masks[is_sky_or_road(masks, view)].any(axis=0)
        return find_keypoints(view.image, ~dropped, self.settings.keypoints)

    def _most_similar_view(self, query: DepthView, candidate: Frame) -> np.ndarray:
        """The candidate's image that is most like the query's: the rear one, say, if it passed the other way."""
        images = [view.image for view in self.preprocess.views(candidate)]
        if len(images) == 1:
            return images[0]
        embeddings = self.engine.perceive([query.image, *images])[0].flatten(1, 2)
        embeddings = normalize(embeddings - embeddings.mean(dim=(0, 1)), dim=2)
        return images[int((embeddings[0] @ embeddings[1:].mT).amax(dim=2).mean(dim=1).argmax())]
