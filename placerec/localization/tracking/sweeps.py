"""The sensor's velocity from scan to scan, and with it the deskewing of each sweep."""

import numpy as np

from placerec.geometry.motion import deskew
from placerec.geometry.twists import from_twist, to_twist

_USUAL_PERIOD = 0.1  # seconds between scans, if nothing says otherwise
_MAX_EXTRAPOLATION = 10  # steps for which a velocity is taken to hold across a gap


class Sweeps:
    """Each sweep is deskewed to its middle. At its start, an error of the velocity would feed back and oscillate."""

    def __init__(self) -> None:
        self.T_middle_stamp = np.eye(4)  # from the pose at the scan's own time to that in the middle of its sweep
        self._twist, self._period = np.zeros(6), _USUAL_PERIOD  # of the last step
        self._elapsed = _USUAL_PERIOD
        self._middle = 0.0  # seconds from the scan's time to the middle of its sweep
        self._time: float | None = None
        self._T_given: tuple[np.ndarray, np.ndarray] | None = None  # the last odometry, at its time and in mid-sweep

    def add(
        self, points: np.ndarray, offsets: np.ndarray | None, time: float | None, T_given: np.ndarray | None
    ) -> tuple[np.ndarray, np.ndarray | None, np.ndarray]:
        """The deskewed N×4 points, the step by the given odometry if there is one, and that at the last velocity."""
        offsets = offsets if len(points) else None
        if time is not None and self._time is not None and time > self._time:
            self._elapsed = time - self._time
        elif offsets is not None and (time is None or self._time is None):
            self._elapsed = float(np.ptp(offsets)) or _USUAL_PERIOD
        self._time, last, self._middle, self.T_middle_stamp = time, self._T_given, 0.0, np.eye(4)

        if offsets is not None:
            velocity, self._middle = self._twist / self._period, float(offsets.min() + offsets.max()) / 2
            if T_given is not None and last is not None and _is_plausible(given := self._velocity(last[0], T_given)):
                velocity = given
            points = deskew(points, offsets - self._middle, np.roll(velocity, 3))
            self.T_middle_stamp = from_twist(-self._middle * velocity[None])[0]

        self._T_given = None if T_given is None else (T_given, T_given @ np.linalg.inv(self.T_middle_stamp))
        T_step = np.linalg.inv(last[1]) @ self._T_given[1] if last and self._T_given else None
        steps = min(self._elapsed / self._period, _MAX_EXTRAPOLATION)
        return points, T_step, from_twist(steps * self._twist[None])[0]

    def moved(self, T_step: np.ndarray) -> None:
        """Take the step that the scan has turned out to make."""
        self._twist, self._period = to_twist(T_step), self._elapsed
        if self._T_given is None:  # The velocity that was predicted is a step older than this one.
            self.T_middle_stamp = from_twist(-self._middle * self._twist[None] / self._period)[0]

    def _velocity(self, T_earlier: np.ndarray, T_later: np.ndarray) -> np.ndarray:
        return to_twist(np.linalg.inv(T_earlier) @ T_later) / self._elapsed


def _is_plausible(velocity: np.ndarray) -> bool:
    """Odometry that restarts seems to move faster than any vehicle: over 10 rad/s or 70 m/s."""
    return bool((np.linalg.norm(velocity.reshape(2, 3), axis=1) < (10, 70)).all())
