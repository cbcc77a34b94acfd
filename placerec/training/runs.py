"""Run folders: how they are named, what they hold and which is the newest."""

import re
import secrets
from datetime import datetime
from pathlib import Path
from typing import Any

from placerec.errors import CheckpointError
from placerec.training.configs import read_config

RUNS = Path("runs")
CONFIG_FILE = "config.yaml"
METRICS_FILE = "metrics.json"
DESCRIPTORS_FILE = "descriptors.npz"
REPORT_FILE = "report.html"
CANDIDATES_FILE = "candidates.npz"
CURVES_FILE = "curves.npz"
CHECKPOINTS = "checkpoints"
VALIDATION = "validation"  # the folder in a run that `validate` writes into
EARLIER = "earlier"  # the folder in a run that keeps results which were replaced
FULL_DISK_ADVICE = "Free some space and run the command again: `fit --resume` goes on from the last checkpoint."


def new_run(runs: Path, config_name: str) -> Path:
    """A path that no other run has, even one started in the same second."""
    return runs / f"{datetime.now():%Y%m%d-%H%M%S}-{secrets.token_hex(2)}-{config_name}"


def config_name_of(run: Path) -> str:
    return re.sub(r"^\d{8}-\d{6}-[0-9a-f]{4}-", "", run.name)


def best_checkpoint(run: Path) -> Path:
    return run / CHECKPOINTS / "best.ckpt"


def last_checkpoint(run: Path) -> Path:
    return run / CHECKPOINTS / "last.ckpt"


def trained_runs(runs: Path) -> list[Path]:
    """Those with a best checkpoint, starting with the one that trained last."""
    trained = [run for run in runs.glob("*") if best_checkpoint(run).is_file() and (run / CONFIG_FILE).is_file()]
    return sorted(trained, key=trained_at, reverse=True)


def trained_at(run: Path) -> int:
    return max(
        (path.stat().st_mtime_ns for path in (best_checkpoint(run), last_checkpoint(run)) if path.exists()), default=0
    )


def no_trained_run(runs: Path, config_name: str = "") -> CheckpointError:
    return CheckpointError(
        f"{runs}: no trained run{f' of {config_name}' if config_name else ''}. "
        "Train one with `fit --config CONFIG`, or pass --config and --ckpt_path."
    )


def config_of(run: Path) -> dict[str, Any]:
    return read_config(run / CONFIG_FILE)


def run_holding(path: Path, runs: Path) -> Path | None:
    """The run under `runs` that holds a checkpoint or config. A folder elsewhere may be a stranger's."""
    folder = path.absolute().parent
    run = folder.parent if folder.name == CHECKPOINTS else folder
    is_run = run.resolve().parent == runs.resolve() and (run / CONFIG_FILE).is_file()
    return runs / run.resolve().name if is_run else None
