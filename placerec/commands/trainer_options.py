"""The trainer's settings that follow from the run, the machine and the launcher."""

import os
import re
from pathlib import Path
from typing import Any

import torch
from jsonargparse import Namespace
from lightning.pytorch.plugins import CheckpointIO
from lightning.pytorch.plugins.environments import ClusterEnvironment, LightningEnvironment

from placerec.commands.launchers import Launch
from placerec.commands.run_writers import RunLogger, WholeCheckpoints
from placerec.errors import ConfigError
from placerec.nn.runtime import has_fast_bfloat16


def trainer_overrides(given: Namespace, run: Path, trains: bool, launch: Launch | None) -> dict[str, Any]:
    """What to put in the place of the `given` settings."""
    if given.overfit_batches or re.search("spawn|fork|notebook", str(given.strategy)):
        raise ConfigError("overfit_batches and spawned DDP are not supported. Use limit_train_batches, or ddp.")
    if str(given.precision).endswith("16-true"):
        raise ConfigError("Descriptors need float32 weights. Use --trainer.precision bf16-mixed or 16-mixed.")
    if not launch and (given.num_nodes > 1 or int(os.environ.get("RANK", 0))):
        raise ConfigError("Several nodes need a launcher. Start the command with torchrun or srun on each of them.")

    plugins = given.plugins if isinstance(given.plugins, list) else [given.plugins] if given.plugins else []
    # Without a launcher Lightning starts a node's ranks itself, even as SLURM's only task.
    ours = {CheckpointIO: WholeCheckpoints(), ClusterEnvironment: launch.cluster if launch else LightningEnvironment()}
    missing = [plugin for kind, plugin in ours.items() if not any(isinstance(each, kind) for each in plugins)]
    overrides: dict[str, Any] = {"default_root_dir": run, "plugins": plugins + missing}
    if given.logger in (None, True):
        overrides["logger"] = RunLogger(run)
    if given.precision is None and trains:
        on_gpu = given.accelerator != "cpu" and torch.accelerator.is_available()
        device = str(torch.accelerator.current_accelerator()) if on_gpu else "cpu"
        overrides["precision"] = "bf16-mixed" if has_fast_bfloat16(device) else "32-true"
    return overrides | (launch.trainer_options(given) if launch else {})
