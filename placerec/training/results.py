"""The files that an evaluation leaves in a run. A new result never destroys an earlier one."""

import io
import json
import logging
import tempfile
from collections.abc import Mapping
from datetime import datetime
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from placerec.files import reporting_failure, writing
from placerec.training.runs import CANDIDATES_FILE, CURVES_FILE, EARLIER, FULL_DISK_ADVICE, METRICS_FILE, REPORT_FILE

log = logging.getLogger("placerec")


class ResultFolder:
    """One command's access to a folder. A file that it would change first moves to a new folder under `earlier`."""

    def __init__(self, path: Path) -> None:
        self.path = path

    def write_metrics(self, results: Mapping[str, Any]) -> None:
        """Other figures take the files that show the old ones away with them."""
        content = (json.dumps(results, indent=2) + "\n").encode()
        if not self._holds(METRICS_FILE, content):
            self._set_aside(REPORT_FILE, CANDIDATES_FILE, CURVES_FILE)
        self.write(METRICS_FILE, content)

    def write_arrays(self, name: str, arrays: Mapping[str, Any]) -> None:
        np.savez(content := io.BytesIO(), **arrays)
        self.write(name, content.getbuffer())

    def write(self, name: str, content: bytes | memoryview) -> None:
        if not self._holds(name, content):
            with writing(self.path / name, FULL_DISK_ADVICE) as scratch:
                scratch.write_bytes(content)
                self._set_aside(name)

    def _holds(self, name: str, content: bytes | memoryview) -> bool:
        path = self.path / name
        return path.is_file() and path.stat().st_size == len(content) and path.read_bytes() == content

    def _set_aside(self, *names: str) -> None:
        for path in (self.path / name for name in names):
            if path.is_file():
                with reporting_failure(path, FULL_DISK_ADVICE):
                    path.rename(self._earlier / path.name)

    @cached_property
    def _earlier(self) -> Path:
        (self.path / EARLIER).mkdir(exist_ok=True)
        folder = Path(tempfile.mkdtemp(prefix=f"{datetime.now():%Y%m%d-%H%M%S}-", dir=self.path / EARLIER))
        folder.chmod(self.path.stat().st_mode)  # mkdtemp's own mode would hide it from the user's group
        log.info(f"The earlier results differ, and are now in {folder}")
        return folder
