"""Hypotheses of the vehicle's pose, each followed from scan to scan until the map rules it out."""

from dataclasses import dataclass, replace

import numpy as np

from placerec.localization.tracking.belief import Belief, isotropic, separation
from placerec.localization.tracking.icp import Sample, align
from placerec.localization.tracking.local_map import LocalMap
from placerec.localization.tracking.scan_odometry import Motion

MAX_SIGMAS = (
    np.radians(1.5),
    0.5,
)  # A pose that is less certain is not reported, and may be registered to the wrong tree.
MIN_SHARE = 0.5  # of a scan's upright points, which must lie on the map
_MAP_ERROR = isotropic(np.radians(2), 0.2)  # A map is not quite rigid, so its pose may differ from the prediction.
_SUDDEN_DROP = 0.08  # in that share, which casts doubt on a track if the scan differs from the last ones too
_MEMORY = 0.2  # the weight of each new scan in a track's usual share
_MAX_BLIND = 3  # scans in a row that show nothing, and still get a pose
_GOOD_SHARE, _CLEARLY_BETTER = 0.75, 0.1  # With less on the nearest pass, all passes are used if they explain so much more.
_MAX_TRACKS = 6
_SAME_POSE = np.radians(3), 0.4
# A track lags by the logarithm of how many times the best one's outliers it has, summed over the scans.
_MIN_OUTLIERS, _CHANCE_LAG, _MAX_LAG = 0.04, 0.15, 0.5


@dataclass(frozen=True, eq=False)
class Track:
    belief: Belief
    share: float = 0.0  # of the last scan's upright points that lie on the map, or 0 if it was not registered
    usual_share: float = 0.0
    is_confirmed: bool = False  # whether a search has ruled out all other places, and nothing has cast doubt since
    blind: int = 0  # scans in a row that showed nothing
    verified: int = 0  # how many searches have accepted it
    travelled: float = 0.0  # metres since it was found
    lag: float = 0.0  # how much less than its best rival it has explained

    @property
    def fits(self) -> bool:
        return self.share >= MIN_SHARE and self.blind <= _MAX_BLIND and self.is_precise

    @property
    def is_precise(self) -> bool:
        return bool((self.belief.sigmas <= MAX_SIGMAS).all())

    def followed(self, step: Belief, motion: Motion, sample: Sample, local_map: LocalMap, max_drop: float) -> "Track":
        """One step on, and registered to the map. If the scan does not fit there, the pose is only predicted."""
        travelled = self.travelled + float(np.linalg.norm(step.T[:3, 3]))
        moved = replace(self, belief=self.belief.after(step), travelled=travelled, blind=0)
        if sample.is_blind:
            return replace(moved, blind=self.blind + 1)
        found = moved.registered(sample, local_map)
        if found.share < self.usual_share - (_SUDDEN_DROP if motion.is_sudden else max_drop):
            return found.in_doubt()
        return found

    def registered(self, sample: Sample, local_map: LocalMap) -> "Track":
        T_prior, prior = self.belief.T, self.belief.covariance + _MAP_ERROR
        if (target := local_map.around(T_prior[:3, 3], sample.voxel)) is None:
            return replace(self, share=0.0)
        found = align(target, sample, T_prior, prior)
        if found.share < _GOOD_SHARE and (target := local_map.around(T_prior[:3, 3], sample.voxel, all_passes=True)):
            other = align(target, sample, T_prior, prior)
            found = other if other.share > found.share + _CLEARLY_BETTER else found
        if found.share < MIN_SHARE:
            return replace(self, share=found.share)
        usual_share = self.usual_share + _MEMORY * (found.share - self.usual_share) if self.usual_share else found.share
        belief = self.belief.corrected(found.T_map_scan, found.kept, found.noise)
        return replace(self, belief=belief, share=found.share, usual_share=usual_share)

    def in_doubt(self) -> "Track":
        return replace(self, is_confirmed=False, verified=0, travelled=0.0)

    def is_at(self, T_map_lidar: np.ndarray) -> bool:
        return bool((separation(self.belief.T, T_map_lidar) < _SAME_POSE).all())


def survivors(tracks: list[Track], weight: float) -> list[Track]:
    """The distinct tracks that keep up with the best. `weight` is how much of the scan is a new view, from 0 to 1."""
    if len(tracks) < 2:
        return tracks
    outliers = np.log([1 - track.share + _MIN_OUTLIERS for track in tracks])
    lags = np.array([track.lag for track in tracks]) + weight * (outliers - outliers.min() - _CHANCE_LAG).clip(0)
    lags -= lags.min()
    kept: list[Track] = []
    for index in np.lexsort([outliers, lags]):
        if lags[index] < _MAX_LAG and not any(tracks[index].is_at(other.belief.T) for other in kept):
            kept.append(replace(tracks[index], lag=float(lags[index])))
    # The right one may be among those that there is no room for.
    return kept if len(kept) <= _MAX_TRACKS else [track.in_doubt() for track in kept[:_MAX_TRACKS]]
