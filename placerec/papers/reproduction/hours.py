"""Estimates of the jobs' GPU-hours: counted work at assumed rates. No GPU has been measured."""

from collections.abc import Iterable
from functools import partial
from importlib.resources import files
from pathlib import Path
from typing import Any

import numpy as np

from placerec.cache import cached_array
from placerec.cache.budget import limit as cache_budget
from placerec.files import file_stamp
from placerec.papers.reproduction.jobs import Job

# A third of an A100's peak in bfloat16, three quarters of its peak in float32, and a host that loads images.
_A_SECOND = np.array([100e12, 15e12, 1000])
ASSUMPTION = (
    f"counted work at an assumed {_A_SECOND[0] / 1e12:g} TFLOP/s in bfloat16, {_A_SECOND[1] / 1e12:g} TFLOP/s in "
    f"float32 and {_A_SECOND[2]:,.0f} loaded images a second"
)


def estimate_hours(jobs: Iterable[Job]) -> dict[Job, float]:
    """The hours of each unfinished job from its start, or NaN. A training that several need is counted once."""
    pending = [job for job in dict.fromkeys(jobs) if not job.finished_run]
    datamodules: dict[str, Any] = {}
    # The cache's own hash of the code leaves out these two packages, which choose the frames.
    folders = (Path(str(files(package))) for package in ("datamodules", "callbacks"))
    code = [file_stamp(path) for folder in folders for path in sorted(folder.rglob("*.py"))]

    def stages(job: Job) -> np.ndarray:
        """The hours of `fit` and of `test`. The folder's name is a hash of the job's settings and data."""
        key = [job.folder.name, *job.arguments, *map(_config_text, job.arguments), cache_budget(), *code]
        return (cached_array("work", key, partial(_count, job, datamodules)) / _A_SECOND).sum(axis=1) / 3600

    hours, trained = {}, set(pending)
    for job in pending:
        fit, test = stages(job)
        if source := job.trained_by:
            fit = 0 if source in trained or source.finished_run else stages(source)[0]
            trained.add(source)
        hours[job] = float(fit + test)
    return hours


def _config_text(argument: str) -> bytes | None:
    """A setting that changes only the speed is not in the folder's name."""
    return Path(argument.removeprefix("--config=")).read_bytes() if argument.startswith("--config=") else None


def _count(job: Job, datamodules: dict[str, Any]) -> np.ndarray:
    from placerec.papers.reproduction.run_work import count_work  # It imports torch, which a cached count spares.

    return count_work(job.arguments, job.trained_by.arguments if job.trained_by else None, datamodules)
