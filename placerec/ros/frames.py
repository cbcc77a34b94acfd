"""The robot's frames over time, from /tf, /tf_static and an odometry topic alike. Times are in nanoseconds.

The node keeps this tree itself because tf2's buffer takes a bag that starts anew for stale data, and ignores it.
"""

import math
import threading
import time
from bisect import bisect_left, insort
from dataclasses import dataclass, field
from operator import itemgetter
from typing import Any

import numpy as np
from scipy.spatial.transform import Rotation

from placerec.datasets.recording.bag_topics import frame_name
from placerec.errors import DataError
from placerec.geometry.transforms import pose

SECOND = 10**9
MAX_DISORDER = SECOND  # A stamp that lies further behind the latest one means that time has jumped back.
_HISTORY = 10 * SECOND
_MAX_DELAY = 0.5  # seconds by which a transform may come later than its scan, as that of a LiDAR odometry does

Numbers = tuple[float, ...]  # x, y, z, and a quaternion's x, y, z, w


def numbers_of(origin: str, position: Any, quaternion: Any) -> Numbers:
    """The seven numbers of a geometry_msgs Pose or Transform."""
    numbers = position.x, position.y, position.z, quaternion.x, quaternion.y, quaternion.z, quaternion.w
    if not (math.isfinite(sum(numbers)) and abs(math.hypot(*numbers[3:]) - 1) < 0.01):
        raise DataError(f"{origin}: a pose is not finite, or has no unit quaternion. Check the node that sends it.")
    return numbers


def matrix_of(numbers: Numbers | np.ndarray) -> np.ndarray:
    return pose(Rotation.from_quat(numbers[3:]).as_matrix(), np.array(numbers[:3]))


@dataclass(eq=False)
class _Link:
    """A frame's pose in its parent: a fixed one, or samples that are ordered by time."""

    parent: str
    fixed: np.ndarray | None = None
    samples: list[tuple[int, Numbers]] = field(default_factory=list)

    def is_about_to_reach(self, stamp: int) -> bool:
        return bool(self.samples) and 0 < stamp - self.samples[-1][0] <= _MAX_DELAY * SECOND

    def at(self, stamp: int, child: str) -> np.ndarray:
        if self.fixed is not None:
            return self.fixed
        first, last = self.samples[0][0], self.samples[-1][0]
        if not first <= stamp <= last:
            fault = "ends before" if stamp > last else "begins after"
            raise DataError(
                f"The transform from {self.parent} to {child} {fault} the scan's stamp. "
                "Check that it is still published, and on the LiDAR's clock."
            )
        index = bisect_left(self.samples, stamp, key=itemgetter(0))
        if self.samples[index][0] == stamp:
            return matrix_of(self.samples[index][1])
        (start, end), ends = zip(*self.samples[index - 1 : index + 1], strict=True)
        before, after = np.array(ends)
        after[3:] *= math.copysign(1, before[3:] @ after[3:])
        # Between samples up to 20° apart, this straight line keeps within 0.01° of the arc.
        return matrix_of(before + (stamp - start) / (end - start) * (after - before))


class FrameTree:
    """One thread may add transforms while another looks them up."""

    def __init__(self) -> None:
        self._links: dict[str, _Link] = {}
        self._changed = threading.Condition()

    def fix(self, parent: str, child: str, T_parent_child: np.ndarray) -> None:
        with self._changed:
            self._links[frame_name(child)] = _Link(frame_name(parent), T_parent_child)

    def add(self, parent: str, child: str, stamp: int, numbers: Numbers) -> None:
        with self._changed:
            link = self._links.get(frame_name(child))
            goes_on = link and link.parent == frame_name(parent) and link.samples
            if not (link and goes_on) or stamp < link.samples[-1][0] - MAX_DISORDER:
                link = self._links[frame_name(child)] = _Link(frame_name(parent))
            insort(link.samples, (stamp, numbers), key=itemgetter(0))
            del link.samples[: bisect_left(link.samples, stamp - _HISTORY, key=itemgetter(0))]
            self._changed.notify_all()

    def lookup(self, a: str, b: str, stamp: int) -> np.ndarray:
        """`T_a_b` at a time. It waits a little for transforms that are just behind, and never extrapolates."""
        deadline = time.monotonic() + _MAX_DELAY
        with self._changed:
            while True:
                sides = self._paths(frame_name(a), frame_name(b))
                is_behind = any(self._links[frame].is_about_to_reach(stamp) for side in sides for frame in side)
                if not (is_behind and self._changed.wait(deadline - time.monotonic())):
                    break
            T_root_a, T_root_b = (self._chain(side, stamp) for side in self._paths(frame_name(a), frame_name(b)))
        return np.linalg.solve(T_root_a, T_root_b)

    def _paths(self, a: str, b: str) -> tuple[list[str], list[str]]:
        """The frames from each of two up to the first one that they share, without it."""
        above_a, above_b = self._ancestors(a), self._ancestors(b)
        if (root := next((frame for frame in above_a if frame in above_b), None)) is None:
            known = sorted({*self._links, *(link.parent for link in self._links.values())})
            raise DataError(
                f"No transform joins the frames {a!r} and {b!r}. The known ones are: {', '.join(known) or 'none'}."
            )
        return above_a[: above_a.index(root)], above_b[: above_b.index(root)]

    def _ancestors(self, frame: str) -> list[str]:
        path = [frame]
        while (link := self._links.get(path[-1])) and link.parent not in path:  # A faulty tree may hold a loop.
            path.append(link.parent)
        return path

    def _chain(self, frames: list[str], stamp: int) -> np.ndarray:
        T = np.eye(4)
        for frame in frames:
            T = self._links[frame].at(stamp, frame) @ T
        return T
