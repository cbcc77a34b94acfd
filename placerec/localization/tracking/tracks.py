"""Hypotheses of the vehicle's pose, each followed from scan to scan until the map rules it out.

A track is judged by its share: how much of a scan lies on the map's surfaces, from 0 to 1.
"""

from dataclasses import dataclass, replace

import numpy as np

from placerec.geometry.transforms import separation
from placerec.localization.tracking.belief import Belief, isotropic
from placerec.localization.tracking.icp import Sample, align, lag_behind
from placerec.localization.tracking.local_map import LocalMap
from placerec.localization.tracking.scan_odometry import Motion
from placerec.localization.tracking.step_models import length_of

_MAX_SIGMAS = np.radians(1.5), 0.5  # A pose that is less certain is not reported.
_MAX_PREDICTION_SIGMA = 0.8  # metres. From a vaguer prediction, a scan may be registered to the wrong door.
_MAP_ERROR = isotropic(np.radians(2), 0.2)  # A map is not quite rigid, so its pose may differ from the prediction.
_MIN_SHARE = 0.5  # for a scan to fit
_GOOD_SHARE = 0.85  # With less on the nearest pass, the other passes are asked too.
_MAX_DROP = 0.18  # A track is in doubt if its share falls by this much.
_MAX_SUDDEN_LAG, _ODD_STEP_LAG, _RECOVERED_LAG = 0.6, 0.4, 0.2  # So it is if it lags so far behind its usual share.
_MAX_DOUBTED = 3  # scans, after which only a search can confirm the track again
_REVIEW_DROP = 0.12  # If the usual share falls this far below its best, other places are searched again.
_MEMORY = 0.3  # the weight of each new scan in the usual share
# A narrow sensor often faces what the map has never seen. Odometry may carry it on for so many metres and scans.
_MAX_COASTING = 15.0, 30
_MAX_BLIND = 5  # of its scans in a row that show nothing, and still get a pose
_MAX_TRACKS = 6
_SAME_POSE = np.radians(3), 0.4
_CHANCE_LAG, _MAX_LAG = 0.15, 0.5  # A track's lag behind the best is summed over the scans, less what chance explains.
_SURPRISE_LAG = 0.35  # for a step that the odometry rules out


@dataclass(frozen=True, eq=False)
class Track:
    belief: Belief
    share: float = 0.0  # of the last scan
    usual_share: float = 0.0
    best_share: float = 0.0  # the highest usual share since it was last confirmed
    votes: float = 0.0  # of the searches that have favoured it since then
    is_verified: bool = False  # whether the last search has accepted it outright
    is_confirmed: bool = False  # whether a search has ruled out all other places
    doubted: int = 0  # scans since it has suddenly begun to fit worse
    has_jumped: bool = False  # whether the odometry rules its last step out, so that the next scan must bear it out
    coasted: tuple[float, int] = 0.0, 0  # the metres and the scans since one last fitted, if that is excused
    is_narrow: bool = False  # whether the sensor is, by the last scan that showed anything
    blind: int = 0  # scans in a row that showed nothing
    lag: float = 0.0  # behind its best rival

    @property
    def fits(self) -> bool:
        is_coasting = self.coasted[1] > 0 and np.less_equal(self.coasted, _MAX_COASTING).all()
        return bool(self.share >= _MIN_SHARE or is_coasting) and self.blind <= _MAX_BLIND and self.is_precise

    @property
    def is_in_doubt(self) -> bool:
        return self.doubted > 0

    @property
    def is_precise(self) -> bool:
        return bool((self.belief.sigmas <= _MAX_SIGMAS).all())

    @property
    def is_sure(self) -> bool:
        return self.is_confirmed and self.fits and not (self.is_in_doubt or self.has_jumped)

    @property
    def needs_search(self) -> bool:
        """Also if it has come to fit much worse, as a track does that began in a place which only looked alike."""
        is_decaying = self.usual_share < self.best_share - _REVIEW_DROP
        return is_decaying or self.is_in_doubt or not (self.is_confirmed and self.fits)

    def with_votes(self, votes: float, novelty: float) -> "Track":
        return replace(self, votes=max(self.votes + novelty * votes, votes), is_verified=votes == 1)

    def with_no_votes(self) -> "Track":
        return replace(self, votes=0.0, is_verified=False)

    def confirmed(self) -> "Track":
        track = replace(self, is_confirmed=True, doubted=0, usual_share=self.share, best_share=self.share)
        return track.with_no_votes()

    def followed(self, step: Belief, motion: Motion, sample: Sample, local_map: LocalMap) -> "Track":
        """One step on, and registered to the map."""
        blind, lag = self.blind + 1 if sample.is_blind else 0, self.lag + _SURPRISE_LAG * motion.is_surprising(step.T)
        moved = replace(self, belief=self.belief.after(step), blind=blind, lag=lag)
        if moved.belief.sigmas[1] > _MAX_PREDICTION_SIGMA:
            moved = replace(moved, is_confirmed=False).with_no_votes()
        if sample.is_blind:  # A sensor that sees all around shows nothing only if it is covered.
            return moved if self.is_narrow else replace(moved, share=0.0)
        found = moved.registered(sample, local_map)
        has_jumped = motion.is_surprising(T_step := np.linalg.inv(self.belief.T) @ found.belief.T)
        found = replace(found, has_jumped=has_jumped, is_narrow=sample.is_narrow, coasted=(0.0, 0))
        drop = self.usual_share - found.share
        is_measured = motion.is_continuous or found.share >= _MIN_SHARE  # by the last scans, or by the map
        if sample.is_narrow and is_measured and motion.is_corroborated(T_step) and not self.is_in_doubt:
            if found.share < _MIN_SHARE and local_map.covers(found.belief.T[:3, 3]):
                found = replace(found, coasted=(self.coasted[0] + length_of(step.T), self.coasted[1] + 1))
        elif drop > _MAX_DROP or lag_behind(self.usual_share, found.share) > self._max_lag(motion, T_step):
            is_confirmed = found.is_confirmed and self.doubted < _MAX_DOUBTED
            return replace(found, doubted=self.doubted + 1, is_confirmed=is_confirmed)
        usual_share = self.usual_share - _MEMORY * drop
        return replace(found, doubted=0, usual_share=usual_share, best_share=max(self.best_share, usual_share))

    def _max_lag(self, motion: Motion, T_step: np.ndarray) -> float:
        """How far a scan may lag behind the usual share without raising a doubt. The odder the step, the less."""
        if self.is_in_doubt:
            return _RECOVERED_LAG
        if motion.is_as_predicted(T_step):
            return np.inf
        is_odd = motion.is_sudden or len(motion.steps) > 1 or motion.is_surprising(T_step)
        return _ODD_STEP_LAG if is_odd else _MAX_SUDDEN_LAG

    def fits_as_usual(self, step: Belief, sample: Sample, local_map: LocalMap) -> bool:
        found = replace(self, belief=self.belief.after(step)).registered(sample, local_map)
        return found.share >= _MIN_SHARE and not is_clearly_better(self.usual_share, found.share)

    def registered(self, sample: Sample, local_map: LocalMap) -> "Track":
        """If the scan does not fit the map here, the pose stays as predicted."""
        T_prior, prior = self.belief.T, self.belief.covariance + _MAP_ERROR
        if (target := local_map.around(T_prior[:3, 3], sample.voxel)) is None:
            return replace(self, share=0.0)
        found = align(target, sample, T_prior, prior)
        share = found.share
        if share < _GOOD_SHARE and (target := local_map.around(T_prior[:3, 3], sample.voxel, all_passes=True)):
            other = align(target, sample, T_prior, prior)
            found, share = other if share < _MIN_SHARE or found.fixed < other.fixed else found, max(share, other.share)
        if share < _MIN_SHARE:
            return replace(self, share=share)
        belief = self.belief.corrected(found.T_map_scan, found.kept, found.noise)
        return replace(self, belief=belief, share=share, usual_share=self.usual_share or share)

    def is_at(self, T_map_lidar: np.ndarray) -> bool:
        return bool((separation(self.belief.T, T_map_lidar) < _SAME_POSE).all())


def survivors(tracks: list[Track], weight: float) -> list[Track]:
    """The distinct tracks that keep up with the best. `weight` is how much of the scan is a new view, from 0 to 1."""
    if len(tracks) < 2:
        return [replace(track, lag=0.0) for track in tracks]
    outliers = np.array([lag_behind(1.0, track.share) for track in tracks])
    lags = np.array([track.lag for track in tracks]) + weight * (outliers - outliers.min() - _CHANCE_LAG).clip(0)
    lags -= lags.min()
    kept: list[Track] = []
    for index in np.lexsort([outliers, lags]):
        if lags[index] < _MAX_LAG and not any(tracks[index].is_at(other.belief.T) for other in kept):
            kept.append(replace(tracks[index], lag=float(lags[index])))
    if len(kept) <= _MAX_TRACKS:
        return kept
    # The right one may be among those that there is no room for.
    return [replace(track, is_confirmed=False).with_no_votes() for track in kept[:_MAX_TRACKS]]


def is_clearly_better(share: float, other: float) -> bool:
    return lag_behind(share, other) > _MAX_LAG
