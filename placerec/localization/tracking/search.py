"""Finding the vehicle while no track is sure: when to search, where, and which poses become tracks."""

from itertools import product

import numpy as np

from placerec.localization.map import Map
from placerec.localization.recent_scans import RecentScans
from placerec.localization.tracking.belief import Belief
from placerec.localization.tracking.icp import Sample
from placerec.localization.tracking.local_map import LocalMap
from placerec.localization.tracking.scan_odometry import Motion
from placerec.localization.tracking.sightings import find_sightings
from placerec.localization.tracking.tracks import Track, is_clearly_better, survivors

_MAX_VIEWS, _MAX_SCANS = 3, 10  # Searches that fail are repeated less and less often, down to one in so many.
_MAX_SIGMA = 10.0  # metres, beyond which dead reckoning is given up
_SURE_SHARE = 0.75  # One search confirms a pose that explains this much of the scan.
_MIN_VOTES = 1.9  # Any other needs the votes of about two.


class Search:
    def __init__(self, map: Map, local_map: LocalMap, start: Belief | None) -> None:
        self._map, self._local_map, self._recent = map, local_map, RecentScans()
        self._expected = start  # and later the last sure pose, moved on by the odometry
        # The best share of the last sure track, for as long as every scan has clearly followed the one before.
        self._share_to_beat: float | None = None
        self._failures, self._views, self._scans = 0, 0.0, 0

    def found(self, track: Track) -> None:
        """The vehicle's pose is sure."""
        self._expected, self._share_to_beat = track.belief, track.best_share

    def moved(self, step: Belief, motion: Motion, novelty: float) -> None:
        self._views, self._scans = self._views + novelty, self._scans + 1
        if self._expected is not None:
            self._expected = self._expected.after(step)
            self._expected = self._expected if self._expected.sigmas[1] < _MAX_SIGMA else None
        if self._expected is None or not motion.is_continuous:
            self._share_to_beat = None
        if not motion.is_continuous:
            self.reset()

    def reset(self) -> None:
        """Forget the submap, and be ready to search at the next scan."""
        self._recent.clear()
        self._failures = 0

    def run(self, tracks: list[Track], points: np.ndarray, sample: Sample, T_odometry_lidar: np.ndarray) -> list[Track]:
        """The tracks, with one more for each new pose of the scan or the submap. A last one left is confirmed."""
        self._recent.add(points, T_odometry_lidar)
        is_promising = any(track.votes and not track.is_confirmed for track in tracks)
        if self._views >= min(self._failures / 4, 1 if is_promising else _MAX_VIEWS) or self._scans >= _MAX_SCANS:
            # The same view would give the same answer, and is no more evidence.
            tracks = survivors(self._with_sightings(tracks, points, sample, min(self._views, 1)), 1.0)
            self._failures, self._views, self._scans = self._failures + 1, 0.0, 0
        if len(tracks) != 1:
            return tracks
        is_clear = tracks[0].is_verified and tracks[0].share >= _SURE_SHARE
        return [tracks[0].confirmed()] if is_clear or tracks[0].votes >= _MIN_VOTES else tracks

    def _with_sightings(self, tracks: list[Track], points: np.ndarray, sample: Sample, novelty: float) -> list[Track]:
        """Near the expected pose first, and the single scan before the submap, until one gives a verified pose."""
        queries = [points, self._recent.joined()] if len(self._recent) > 1 else [points]
        scopes = [None] if self._expected is None else [self._expected, None]
        if len(tracks) == 1 and tracks[0].is_sure:  # A review must not hold up the poses for long.
            scopes, queries = [None], [queries[-1] if sample.is_narrow else points]
        tracks, votes = list(tracks), dict[int, float]()
        for expected, query in product(scopes, queries):
            is_lenient = sample.is_narrow and query is queries[-1]
            for sighting in find_sightings(self._map, query, expected, is_lenient):
                if not (new := Track(sighting.pose).registered(sample, self._local_map)).fits:
                    continue
                index = next((i for i, track in enumerate(tracks) if track.is_at(new.belief.T)), len(tracks))
                if index == len(tracks):
                    if expected is None and not self._is_credible(new, tracks):
                        continue
                    tracks.append(new)
                elif not tracks[index].fits:
                    tracks[index] = new
                votes[index] = max(votes.get(index, 0.0), sighting.votes)
            if 1 in votes.values():
                break
        tracks = [track.with_votes(votes.get(index, 0.0), novelty) for index, track in enumerate(tracks)]
        return [track for track in tracks if track.fits] or tracks

    def _is_credible(self, new: Track, tracks: list[Track]) -> bool:
        """A vehicle that has driven into an unmapped aisle is not in a mapped one, however alike the two look.

        So a pose far from the expected one must fit better than the old track ever did, or the map must refute that.
        """
        if self._share_to_beat is None or self._expected is None:
            return True
        is_refuted = self._local_map.covers(self._expected.T[:3, 3]) and not any(
            track.is_confirmed and track.fits for track in tracks
        )
        return is_refuted or is_clearly_better(new.share, self._share_to_beat)
