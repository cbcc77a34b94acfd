"""LightningCLI, with our run folders and checkpoints that are only data."""

import argparse
import json
import logging
import os
import re
import shutil
import sys
import traceback
import warnings
from contextlib import redirect_stdout
from pathlib import Path
from typing import Any

import torch
import yaml
from jsonargparse import Namespace
from lightning import Callback, LightningDataModule, Trainer
from lightning.pytorch.callbacks import TQDMProgressBar
from lightning.pytorch.cli import LightningArgumentParser, LightningCLI
from lightning.pytorch.loggers import TensorBoardLogger
from lightning.pytorch.utilities.exceptions import MisconfigurationException

from placerec import runs
from placerec.commands.experiment import RUN_VARIABLE, Request
from placerec.commands.run_callbacks import BestCheckpoint, LastCheckpoint, OnStart
from placerec.config_files import DEFAULTS
from placerec.errors import ConfigError, PlacerecError
from placerec.files import replacing
from placerec.methods.base import Method
from placerec.methods.checkpoint import read_checkpoint
from placerec.nn.runtime import has_fast_bfloat16

log = logging.getLogger("placerec")

# Advice that does not apply: the loaders choose their own workers, and resuming reuses a folder on purpose.
_NEEDLESS_WARNINGS = (
    ".*args parameter is intended",
    ".*does not have many workers",
    ".*exists and is not empty",
    ".*is smaller than the logging interval",
    ".*Using `DistributedSampler` with the dataloaders",
    ".*LeafSpec",
)


def run(request: Request) -> None:
    logging.getLogger("lightning.pytorch.utilities.rank_zero").setLevel(logging.WARNING)
    with warnings.catch_warnings():
        for message in _NEEDLESS_WARNINGS:
            warnings.filterwarnings("ignore", message)
        try:
            ExperimentCLI(request)
        except argparse.ArgumentError as error:
            raise ConfigError(f"{_reason(error)}\nSee `{request.arguments[0]} --help` for the options.") from error
        except MisconfigurationException as error:
            raise ConfigError(f"{error} Check the --trainer options.") from error
        except ValueError as error:
            if isinstance(error.__cause__, PlacerecError):  # from a constructor, wrapped by jsonargparse
                raise error.__cause__ from None
            if "lightning" in Path(traceback.extract_tb(error.__traceback__)[-1].filename).parts:
                raise ConfigError(f"{error} Check the --trainer options.") from error
            raise


def _reason(error: argparse.ArgumentError) -> str:
    """jsonargparse's report without its account of every type that it tried."""
    chatter = ("Does not validate", "Subtypes:", "Errors:", "Given value type", "Expected a <class 'NoneType'>")
    lines = [line.strip().removeprefix("- ") for line in str(error).splitlines()]
    return " ".join(line for line in lines if not line.startswith(chatter) and "Namespace(" not in line)


class ExperimentCLI(LightningCLI):
    model: Method

    def __init__(self, request: Request) -> None:
        self.request = request
        parser_options = {"exit_on_error": False, "default_config_files": [str(DEFAULTS)]}
        super().__init__(
            Method,
            LightningDataModule,
            subclass_mode_model=True,
            subclass_mode_data=True,
            save_config_callback=None,
            auto_configure_optimizers=False,
            load_from_checkpoint_support=False,
            parser_kwargs={"prog": "placerec", "exit_on_error": False, request.arguments[0]: parser_options},
            args=request.arguments,
        )

    @staticmethod
    def subcommands() -> dict[str, set[str]]:
        ours = {"weights_only", "verbose", "return_predictions"}
        return {name: skipped | ours for name, skipped in LightningCLI.subcommands().items()}

    def add_arguments_to_parser(self, parser: LightningArgumentParser) -> None:
        parser.add_subclass_arguments(Callback, "evaluation")
        parser.add_argument("--monitor", default="val/recall@1", help="The best checkpoint maximises this.")
        parser.epilog = "Pass --untrained in place of a checkpoint to evaluate random weights, as a baseline."

    def _parse_ckpt_path(self) -> None:
        """The stock version would import the class that the checkpoint names."""

    @property
    def settings(self) -> Namespace:
        return self.config[self.subcommand]

    def before_instantiate_classes(self) -> None:
        path = self.settings.ckpt_path
        self.checkpoint = read_checkpoint(path) if path else None
        self.own_run = self._own_run()
        folder = self.own_run or runs.new_run(self.request.runs_folder, self.request.config_name)
        self.run_folder = Path(os.environ.setdefault(RUN_VARIABLE, str(folder)))

    def instantiate_trainer(self, **kwargs: Any) -> Trainer:
        """A trainer that keeps its logs and checkpoints in the run folder."""
        options = self.config_init[self.subcommand]
        callbacks = [options.evaluation, OnStart(self._save_config)]
        if options.trainer.enable_progress_bar is not False:
            callbacks.append(TQDMProgressBar())
        if self.subcommand == "fit" and options.trainer.enable_checkpointing is not False:
            callbacks += [BestCheckpoint(self.run_folder, options.monitor), LastCheckpoint(self.run_folder)]
        overrides: dict[str, Any] = {"default_root_dir": self.run_folder}
        if options.trainer.logger in (None, True):
            overrides["logger"] = TensorBoardLogger(self.run_folder, name="", version="", default_hp_metric=False)
        if options.trainer.precision is None and self.subcommand == "fit":
            on_gpu = options.trainer.accelerator != "cpu" and torch.accelerator.is_available()
            device = str(torch.accelerator.current_accelerator()) if on_gpu else "cpu"
            overrides["precision"] = "bf16-mixed" if has_fast_bfloat16(device) else "32-true"
        if options.trainer.overfit_batches or re.search("spawn|fork|notebook", str(options.trainer.strategy)):
            raise ConfigError("overfit_batches and spawned DDP are not supported. Use limit_train_batches, or ddp.")
        if str(options.trainer.precision).endswith("16-true"):
            raise ConfigError("Descriptors need float32 weights. Use --trainer.precision bf16-mixed or 16-mixed.")
        return self._instantiate_trainer({**vars(options.trainer), **overrides}, callbacks)

    def _run_subcommand(self, subcommand: str) -> None:
        options: dict[str, Any] = {} if subcommand == "fit" else {"verbose": False}
        if subcommand == "predict":
            options = {"return_predictions": False}
        if self.checkpoint:
            self.model.restore(self.checkpoint)
            log.info(f"Preprocessing, network and weights come from {self.checkpoint.origin}")
            if subcommand == "fit" and self.own_run:
                options = {"ckpt_path": self.settings.ckpt_path, "weights_only": True}
        is_new = not self.run_folder.exists()
        try:
            with redirect_stdout(sys.stderr):  # Lightning prints its progress to standard output
                getattr(self.trainer, subcommand)(self.model, datamodule=self.datamodule, **options)
        finally:
            if is_new and self.trainer.is_global_zero and not (self.run_folder / runs.CONFIG_FILE).exists():
                shutil.rmtree(self.run_folder, ignore_errors=True)  # it never started
        if self.trainer.is_global_zero:
            self._print_result()

    def _print_result(self) -> None:
        log.info(f"Run folder: {self.run_folder}")
        if self.subcommand == "fit":
            print(self.run_folder)
        elif self.subcommand == "predict":
            print(self.run_folder / runs.DESCRIPTORS_FILE)
        else:
            print(json.dumps(self.config_init[self.subcommand].evaluation.results, indent=2))

    def _own_run(self) -> Path | None:
        """The run that this command goes on with, by resuming its last checkpoint or scoring its best one."""
        run = self.checkpoint and runs.run_holding(Path(self.settings.ckpt_path), self.request.runs_folder)
        if not (run and self.checkpoint):
            return None
        expected = runs.last_checkpoint(run) if self.subcommand == "fit" else runs.best_checkpoint(run)
        configs = yaml.safe_load((run / runs.CONFIG_FILE).read_bytes()), self._plain_config()
        saved, wanted = (runs.experiment_of(config, self.checkpoint.settings) for config in configs)
        return run if Path(self.settings.ckpt_path).resolve() == expected.resolve() and saved == wanted else None

    def _plain_config(self) -> dict[str, Any]:
        return yaml.safe_load(self._parser(self.subcommand).dump(self.settings, skip_unset=False))

    def _save_config(self) -> None:
        path = self.run_folder / runs.CONFIG_FILE
        if not self.trainer.is_global_zero or (self.subcommand != "fit" and path.exists()):
            return
        config = self._plain_config()
        config["model"]["init_args"] |= self.model.stored_settings()
        if self.subcommand == "fit":
            config["ckpt_path"] = None  # or testing with this config would score the weights it started from
            for result in (runs.METRICS_FILE, runs.DESCRIPTORS_FILE, runs.REPORT_FILE):  # of the weights it replaces
                (self.run_folder / result).unlink(missing_ok=True)
        with replacing(path) as scratch:
            scratch.write_text(yaml.safe_dump(config, sort_keys=False), encoding="utf-8")
