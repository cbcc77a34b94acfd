"""Finding the vehicle while no track is sure: when to search, where, and which poses become tracks."""

import numpy as np

from placerec.localization.map import Map
from placerec.localization.recent_scans import RecentScans
from placerec.localization.tracking.belief import Belief
from placerec.localization.tracking.icp import Sample
from placerec.localization.tracking.local_map import LocalMap
from placerec.localization.tracking.scan_odometry import Motion
from placerec.localization.tracking.sightings import SLACK, UNVERIFIED_VOTES, Sighting, find_sightings
from placerec.localization.tracking.tracks import Track, is_clearly_better, survivors

_MAX_VIEWS, _MAX_SCANS = 3, 10  # Searches that fail are repeated less and less often, down to one in so many.
_REVIEW_VIEWS = 10  # between two searches for a better place than that of a sure track
_MAX_SIGMA = 10.0  # metres, beyond which dead reckoning is given up
_STOREY, _HEIGHT_SIGMAS = 1.5, 0.3  # Dead reckoning keeps its height within these metres and this share of its sigma.
_SURE_SHARE = 0.75  # One search confirms a pose that was expected, or that explains this much of the scan.
_MIN_VOTES = 1.9  # Any other needs the votes of about two.
_LAST_ONE_SHARE = 0.9  # A pose that only outlasts its rivals gets votes if it explains this much.
_MIN_NOVELTY = 0.25  # The same view again is little evidence, but a robot may need a pose before it can move.


class Search:
    def __init__(self, map: Map, local_map: LocalMap, start: Belief | None) -> None:
        self._map, self._local_map, self._recent = map, local_map, RecentScans()
        self._expected = start  # and later the last sure pose, moved on by the odometry
        self._share_to_beat: float | None = None  # the best share of the track which that pose came from
        self._failures, self._views, self._scans = 0, 0.0, 0

    def found(self, track: Track) -> None:
        """The vehicle's pose is sure."""
        self._expected, self._share_to_beat = track.belief, track.best_share

    def moved(self, step: Belief, motion: Motion, novelty: float, has_cast_doubt: bool) -> None:
        """`has_cast_doubt` says that a track was sure before this step, and now is not."""
        self._views, self._scans = self._views + novelty, self._scans + 1
        if self._expected is not None:
            self._expected = self._expected.after(step)
            self._expected = self._expected if self._expected.sigmas[1] < _MAX_SIGMA else None
        may_be_carried = not motion.is_continuous or (has_cast_doubt and (motion.is_sudden or len(motion.steps) > 1))
        if self._expected is None or (may_be_carried and self._share_to_beat is not None):
            self._expected = self._share_to_beat = None
        if may_be_carried:
            self.reset()

    def reset(self) -> None:
        """Forget the submap, and be ready to search at the next scan."""
        self._recent.clear()
        self._failures = 0

    def run(self, tracks: list[Track], points: np.ndarray, sample: Sample, T_odometry_lidar: np.ndarray) -> list[Track]:
        """The tracks, with one more for each new pose of the scan or the submap. A last one left is confirmed."""
        self._recent.add(points, T_odometry_lidar)
        if self._is_due(tracks):
            tracks = self._with_sightings(tracks, points, sample)
            self._failures, self._views, self._scans = self._failures + 1, 0.0, 0
        if len(tracks) != 1:
            return tracks
        track, expected = tracks[0], self._expected
        is_expected = expected is not None and expected.allows(track.belief.T, SLACK)
        is_clear = track.is_verified and (is_expected or track.share >= _SURE_SHARE)
        return [track.confirmed()] if is_clear or track.votes >= _MIN_VOTES else tracks

    def _is_due(self, tracks: list[Track]) -> bool:
        if _is_review(tracks):
            return not self._failures or self._views >= _REVIEW_VIEWS
        if any(track.votes >= _MIN_VOTES for track in tracks):  # Its rivals need time to fall behind, not more company.
            return self._scans >= _MAX_SCANS
        is_promising = any(track.votes and not track.is_confirmed for track in tracks)
        return self._views >= min(self._failures / 4, 1 if is_promising else _MAX_VIEWS) or self._scans >= _MAX_SCANS

    def _with_sightings(self, tracks: list[Track], points: np.ndarray, sample: Sample) -> list[Track]:
        """Near the expected pose, and then anywhere. The submap is tried if the single scan is not verified."""
        queries = [points, self._recent.joined()] if len(self._recent) > 1 else [points]
        scopes = [None] if self._expected is None else [self._expected, None]
        if _is_review(tracks):  # It must not hold up the poses for long.
            scopes, queries = [None], [queries[-1] if sample.is_narrow else points]
        tracks, votes = list(tracks), dict[int, float]()
        for expected in scopes:
            held = [track.share for i, track in enumerate(tracks) if track.is_confirmed or votes.get(i) == 1]
            for query in queries:
                for sighting in find_sightings(self._map, query, expected, sample.is_narrow and query is queries[-1]):
                    new = Track(sighting.pose).registered(sample, self._local_map)
                    index = next((i for i, track in enumerate(tracks) if track.is_at(new.belief.T)), len(tracks))
                    is_known = index < len(tracks)
                    if new.fits and (is_known or self._is_credible(new, sighting, tracks, expected, held)):
                        tracks[index : index + 1] = [tracks[index] if is_known and tracks[index].fits else new]
                        # Only the search of the whole map can confirm a pose that fits worse than the old track did.
                        counts = expected is None or not is_clearly_better(self._share_to_beat or 0.0, new.share)
                        votes[index] = max(votes.get(index, 0.0), sighting.votes * counts)
                if 1 in votes.values():
                    break
        novelty = min(max(self._views, _MIN_NOVELTY * (1 in votes.values())), 1)
        tracks = [track.with_votes(votes.get(index, 0.0), novelty) for index, track in enumerate(tracks)]
        left = survivors([track for track in tracks if track.fits] or tracks, 1.0)
        # `locate` may see no clear winner where the map around each pose, and the scans since, leave only one.
        is_found_again = len(left) == 1 and any(left[0].is_at(tracks[index].belief.T) for index in votes)
        if is_found_again and not any(votes.values()) and left[0].share >= _LAST_ONE_SHARE:
            return [left[0].with_votes(UNVERIFIED_VOTES, novelty)]
        return left

    def _is_credible(
        self, new: Track, sighting: Sighting, tracks: list[Track], expected: Belief | None, held: list[float]
    ) -> bool:
        """A vehicle that has driven into an unmapped aisle is not in a mapped one, however alike the two look.

        So a pose far from the expected one must fit better than the old track ever did, or the map must refute that.
        `held` has the shares of confirmed and verified poses. A rival of those must be verified too, or clearly better.
        """
        if sighting.votes < 1 and not all(is_clearly_better(new.share, share) for share in held):
            return False
        if self._share_to_beat is None or self._expected is None:
            return True
        if expected is not None:
            rise = abs((new.belief.T - self._expected.T)[:3, 3] @ self._local_map.up)
            is_other_storey = rise > _STOREY + _HEIGHT_SIGMAS * self._expected.sigmas[1]
            return not (is_other_storey and is_clearly_better(self._share_to_beat, new.share))
        is_beaten = not _is_review(tracks) or is_clearly_better(new.share, tracks[0].usual_share)
        is_refuted = is_beaten and self._local_map.covers(self._expected.T[:3, 3])
        return is_refuted or is_clearly_better(new.share, self._share_to_beat)


def _is_review(tracks: list[Track]) -> bool:
    return len(tracks) == 1 and tracks[0].is_confirmed and tracks[0].fits and not tracks[0].is_in_doubt
