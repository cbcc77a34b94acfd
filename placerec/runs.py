"""Run folders: how they are named, what they hold and which is the newest."""

import re
import secrets
from collections.abc import Collection
from datetime import datetime
from pathlib import Path
from typing import Any

from placerec.errors import CheckpointError

RUNS = Path("runs")
CONFIG_FILE = "config.yaml"
METRICS_FILE = "metrics.json"
DESCRIPTORS_FILE = "descriptors.npz"
REPORT_FILE = "report.html"
RESULT_FILES = METRICS_FILE, DESCRIPTORS_FILE, REPORT_FILE
CHECKPOINTS = "checkpoints"
FULL_DISK_ADVICE = "Free some space and run the command again: `fit --resume` goes on from the last checkpoint."

# Settings that change how fast a result comes or how it is shown, never the result.
_NEUTRAL = {"num_workers", "batch_size", "check_poses", "cache_latents", "report", "yaw_queries"}
_NEUTRAL_IN_TRAINER = {
    *("accelerator", "strategy", "num_nodes", "plugins", "default_root_dir", "num_sanity_val_steps", "detect_anomaly"),
    *("logger", "log_every_n_steps", "enable_progress_bar", "enable_model_summary", "profiler"),
}


def new_run(runs: Path, config_name: str) -> Path:
    """A path that no other run has, even one started in the same second."""
    return runs / f"{datetime.now():%Y%m%d-%H%M%S}-{secrets.token_hex(2)}-{config_name}"


def config_name_of(run: Path) -> str:
    return re.sub(r"^\d{8}-\d{6}-[0-9a-f]{4}-", "", run.name)


def best_checkpoint(run: Path) -> Path:
    return run / CHECKPOINTS / "best.ckpt"


def last_checkpoint(run: Path) -> Path:
    return run / CHECKPOINTS / "last.ckpt"


def experiment_of(config: dict[str, Any], stored_settings: Collection[str]) -> list[object]:
    """The parts of a full config that change results. A checkpoint overrides the model's `stored_settings`."""
    limits = {key: value for key, value in config["trainer"].items() if key.startswith(("limit_", "fast_dev"))}
    return [limits, *(_effective(config[part], stored_settings) for part in ("model", "data", "evaluation"))]


def training_of(config: dict[str, Any]) -> dict[str, Any]:
    """The parts of a full `fit` config that change the weights that it ends with."""
    trainer = {key: value for key, value in config["trainer"].items() if key not in _NEUTRAL_IN_TRAINER}
    parts = {part: _effective(config[part]) for part in ("model", "data")}
    return parts | {"trainer": trainer} | {key: config[key] for key in ("seed_everything", "monitor", "ckpt_path")}


def _effective(part: dict[str, Any], overridden: Collection[str] = ()) -> dict[str, Any]:
    settings = {key: value for key, value in part.get("init_args", {}).items() if key not in {*_NEUTRAL, *overridden}}
    return {"class_path": part["class_path"], **settings}


def newest_run(runs: Path, config_names: Collection[str] = ()) -> Path:
    """Of the runs with a best checkpoint, and of one of the configs if any are named, the one that trained last."""
    trained = [
        run
        for run in runs.glob("*")
        if best_checkpoint(run).is_file() and (not config_names or config_name_of(run) in config_names)
    ]
    if not trained:
        raise CheckpointError(
            f"{runs}: no trained run{f' of {min(config_names)}' if config_names else ''}. "
            "Train one with `fit --config CONFIG`, or pass --config and --ckpt_path."
        )
    return max(trained, key=lambda run: max(path.stat().st_mtime_ns for path in run.glob(f"{CHECKPOINTS}/*.ckpt")))


def run_holding(path: Path, runs: Path) -> Path | None:
    """The run under `runs` that holds a checkpoint or config. A folder elsewhere may be a stranger's."""
    folder = path.absolute().parent
    run = folder.parent if folder.name == CHECKPOINTS else folder
    is_run = run.resolve().parent == runs.resolve() and (run / CONFIG_FILE).is_file()
    return runs / run.resolve().name if is_run else None
