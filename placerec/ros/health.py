"""What the node says about itself in its diagnostics."""

import threading
import time
from collections import defaultdict
from dataclasses import dataclass

OK, WARN, ERROR, STALE = 0, 1, 2, 3  # the levels of diagnostic_msgs/DiagnosticStatus
SCANS, ODOMETRY, LOCALIZATION = "scans", "odometry", "localization"

_HOLD = 2.0  # seconds for which a single fault stays in view, so that no reader misses it


@dataclass(frozen=True)
class Status:
    level: int
    message: str


class Health:
    """The state of each part, and its latest fault. Threads may share it.

    Args:
        timeout: The seconds for which a part counts as OK without being found so again.
    """

    def __init__(self, timeout: float) -> None:
        self._timeout, self._lock = timeout, threading.Lock()
        self._states = {SCANS: (0.0, Status(WARN, "Waiting.")), LOCALIZATION: (0.0, Status(WARN, "searching"))}
        self._faults: dict[str, tuple[float, Status]] = {}
        self._values: dict[str, dict[str, float]] = defaultdict(dict)

    def set(self, part: str, level: int, message: str, **values: float) -> None:
        with self._lock:
            self._states[part] = time.monotonic(), Status(level, message)
            self._values[part].update(values)

    def fault(self, part: str, message: str) -> None:
        """A message that could not be used."""
        with self._lock:
            self._faults[part] = time.monotonic(), Status(ERROR, message)
        self.count(part, "faults")

    def count(self, part: str, name: str) -> None:
        with self._lock:
            self._values[part][name] = self._values[part].get(name, 0) + 1

    def report(self) -> dict[str, tuple[Status, dict[str, float]]]:
        with self._lock:
            now, stale = time.monotonic(), Status(STALE, f"No scan was used in the last {self._timeout:g} s.")
            states = {
                part: stale if status.level == OK and now > when + self._timeout else status
                for part, (when, status) in self._states.items()
            }
            states |= {part: status for part, (when, status) in self._faults.items() if now < when + _HOLD}
            return {part: (status, dict(self._values[part])) for part, status in states.items()}
