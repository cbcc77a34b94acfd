"""Finding loops a scan at a time."""

from bisect import bisect_left
from dataclasses import dataclass
from itertools import tee
from operator import itemgetter

import numpy as np

from placerec.errors import ConfigError
from placerec.geometry.twists import from_twist
from placerec.localization.closure import SUPPORT_PLACES, Closure, close_loops, needs_support
from placerec.localization.consistency import consistent
from placerec.localization.drift import Drift, GrowingDrift
from placerec.localization.loop_gate import fits_odometry, may_fit_odometry
from placerec.localization.map import Map, as_pose
from placerec.localization.pose_graph import EDGE, LOOP
from placerec.localization.query import Query
from placerec.localization.registration import guesses_from_above
from placerec.localization.steps import Step, yaw_bias
from placerec.localization.storage.disk_array import with_room
from placerec.localization.verification import Scope

_RESET_FROM, _RESET_TO = 10.0, 0.5  # metres from its origin, between which odometry jumps only when it restarts
# A revisit that the odometry rules out is dropped, but the user should hear of it. So every few places, the best-ranked
# place is aligned wherever it lies, and is searched for if it has this many times the least correlation.
_PROBE_EVERY, _STRIKING = 4, 2
_RECENT_STEPS = 30  # by which the odometry is judged for a submap


@dataclass(frozen=True, eq=False)
class Loop:
    query: int  # the numbers of the two scans, counted from 0
    match: int
    confidence: float
    T_match_query: np.ndarray


class LoopCloser:
    """Builds a map from odometry, and looks for each new scan among the earlier ones by its appearance.

    Args:
        map: An empty map to fill, if it is to use a trained model.
        min_travel: Metres that must lie between a loop's two scans. None: 50 outdoors, and less in rooms.
    """

    def __init__(self, map: Map | None = None, min_travel: float | None = None) -> None:
        if min_travel is not None and not min_travel > 0:
            raise ConfigError(f"`min_travel=` must be above 0, not {min_travel}.")
        self.map, self.min_travel = Map() if map is None else map, min_travel
        if len(self.map):
            raise ConfigError("A LoopCloser starts from an empty map. To search a filled one, use its `locate`.")
        self.loops: list[Loop] = []  # those found so far. `close` leaves those that it accepts together.
        self.steps: list[Step] = []
        self.ambiguous = self.beyond_odometry = 0  # scans whose loop was dropped at once
        self._scans: list[tuple[int, np.ndarray]] = []  # each scan's place, and its pose in that place's frame
        self._spans: list[float] = []  # the metres of travel that each place's submap spans
        self._T_given = np.eye(4)  # of the last place
        self._found: list[tuple] = []  # as rows of `EDGE`
        self._closure: Closure | None = None
        self._drift, self._has_matched = GrowingDrift(), False  # the latter by the last place's search
        # For each place, its pose by the steps alone, and that moved onto the latest loop. Users correct neither.
        self._poses = np.empty((0, 2, 4, 4))

    def add(self, points: np.ndarray, T_odometry_lidar: np.ndarray, name: str | None = None) -> Loop | None:
        """Take the next N×4 or N×3 scan, and return the loop that it closes, if any."""
        with self.map.in_use():
            T_given, query = as_pose(T_odometry_lidar), self.map.next_scan(points)
            place = self._add_place(query, T_given, self.map.name_for(name, len(self._scans)))
            self._scans.append((len(self.map) - 1, np.linalg.inv(self._T_given) @ T_given))
            self.map.contents.work_on_index()
            return self._search(place, len(self.map) - 1) if place else None

    @property
    def odometry(self) -> np.ndarray:
        """N×4×4: each place's pose as it was given, apart from the steps that the scans contradict."""
        return self._poses[: len(self.map), 0]

    def close(self) -> Closure:
        """Judge all loops so far together, and correct the drift with those that hold."""
        if self._closure is None:
            found, drift = np.array(self._found, EDGE), Drift.of(self.odometry, self.steps)
            self._closure = close_loops(self.map.places, drift, self.steps, found, self._earlier, self.map.settings)
            self.map.contents.edges = np.concatenate([self._closure.steps, self._closure.loops])
            self.loops = [self._loop(edge) for edge in self._closure.loops]
        return self._closure

    def optimised_poses(self) -> np.ndarray:
        """N×4×4, one for each place: the odometry bent to agree with the loops. The first pose stays where it is."""
        return self.close().T_map_lidar.copy()

    def scan_poses(self) -> np.ndarray:
        """The same with one pose for each scan that was added, also for those at which the sensor stood still."""
        T_map_lidar = self.close().T_map_lidar
        return np.array([T_map_lidar[row] @ T_place_scan for row, T_place_scan in self._scans]).reshape(-1, 4, 4)

    def _add_place(self, query: Query, T_given: np.ndarray, name: str) -> Query | None:
        """The scan or the submap that the place is made of, or None if the sensor stands still."""
        places, row, poses, steps = self.map.places, len(self.map), [T_given] * 3, []
        drive = self.map.current_drive
        # Steps are measured between single scans. Two submaps share scans, and would only repeat the odometry.
        if row:
            T_step, earlier = np.linalg.inv(self._T_given) @ T_given, drive.last_scan or places.scan(row - 1)
            if self.map.stands_still(query, T_step):
                return None
            was_reset = np.linalg.norm(T_given[:3, 3]) < _RESET_TO and np.linalg.norm(T_step[:3, 3]) > _RESET_FROM
            later = query.scan(earlier.scene.voxel)
            steps = [step := Step.measured(earlier, later, T_step, bool(was_reset), self.map.settings)]
            # Each kind of pose goes on from its last value. One that nothing has corrected stays exactly as given.
            poses = [
                T_given if step.T_earlier_later is T_step and (self._T_given == T).all() else T @ step.T_earlier_later
                for T in (places.pose(row - 1), *self._poses[row - 1])
            ]
        query = drive.with_recent_scans(query, self._step_to_join(step) if steps and drive.sensor.is_narrow else None)
        self.map.add_place(query, poses[0], name)
        if row == len(self._poses):
            self._poses = with_room(self._poses, 16)
        self._poses[row], self._T_given, self._closure = poses[1:], T_given, None
        self.steps += steps
        self._spans.append(drive.recent.span)
        return query

    def _step_to_join(self, step: Step) -> np.ndarray | None:
        """A bias in yaw would bend a submap, and is taken out. One registration of narrow scans is too noisy to use."""
        turn = yaw_bias([*self.steps[-_RECENT_STEPS:], step]) * np.linalg.norm(step.T_earlier_later[:3, 3])
        return None if step.is_cut else step.T_earlier_later @ from_twist(np.pad(turn, (0, 3))[None])[0]

    def _earlier(self, row: int) -> np.ndarray:
        """A mask of the places with which one can close a loop."""
        places, travelled = self.map.places, self.map.places.table["travelled"]
        least = self.min_travel or self.map.settings.loop_travel_voxels * places.voxel_of(row)
        # A place that shares scans with this one's submap would match it whatever the odometry says.
        return travelled[row] - travelled >= max(least, self._spans[row] + places.voxel_of(row))

    def _search(self, query: Query, row: int) -> Loop | None:
        settings, anchored, drift = self.map.settings, self._poses[:, 1], self._drift
        if not (allowed := self._earlier(row)).any():
            return None
        drift.extend(self.odometry, self.steps)
        scope = Scope(allowed, settings.loop_reach_voxels, anchored)
        rankings, copies = tee(self.map.rankings(query, scope))
        if not (self._has_matched or any(self._is_promising(query, row, ranked) for ranked in copies)):
            return None
        verdict = self.map.search(query, scope, rankings)
        self._has_matched = bool(verdict.accepted)
        self.ambiguous += verdict.reason == "ambiguous"
        if not (winner := verdict.accepted):
            return None
        found = winner.registration
        edge = np.array([(winner.row, row, LOOP, verdict.confidence, found.T_target_source, found.covariance)], EDGE)
        if not fits_odometry(drift, edge, settings):
            self.beyond_odometry += 1
            return None
        recent = np.array([each for each in self._found[-1:] if row - each[1] <= SUPPORT_PLACES], EDGE)
        self._found += edge.tolist()
        is_supported = len(recent) and consistent(np.concatenate([recent, edge]), drift, drift, settings.gate).all()
        if needs_support(self.odometry, edge, settings)[0] and not is_supported:
            return None  # `close` accepts it after all if the next loop agrees.
        anchored[row] = anchored[winner.row] @ found.T_target_source
        self.loops.append(self._loop(edge[0]))
        return self.loops[-1]

    def _is_promising(self, query: Query, row: int, ranked: np.ndarray) -> bool:
        places, settings = self.map.places, self.map.settings
        span = max(self._spans[row], self._spans[ranked[0]])
        if may_fit_odometry(self._drift, places, query, ranked, span, settings):
            return True
        if row % _PROBE_EVERY:
            return False
        best = places.scan(int(ranked[0]))
        (guess,) = guesses_from_above(best, query.scan(best.scene.voxel), 1)
        return guess.correlation >= _STRIKING * settings.min_correlation

    def _loop(self, edge: np.void) -> Loop:
        query, match = (bisect_left(self._scans, edge[end], key=itemgetter(0)) for end in ("second", "first"))
        return Loop(query, match, float(edge["confidence"]), edge["T_first_second"].copy())
