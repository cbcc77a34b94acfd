"""Rank 0's choice of the run that a command writes into and the weights that it starts from."""

import logging
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import yaml

from placerec import runs
from placerec.commands.experiment import Request
from placerec.errors import ConfigError
from placerec.files import writing
from placerec.methods.checkpoint import Checkpoint, read_checkpoint
from placerec.resuming import Record, run_of_training, sole_trainer_of

log = logging.getLogger("placerec")

Config = dict[str, Any]  # every setting, as plain values


@dataclass
class RunFolder:
    path: Path
    checkpoint: Checkpoint | None = None  # the weights to start from
    resumes: bool = False  # whether the checkpoint's optimiser and progress count too
    finished: bool = False  # whether there is nothing left to do
    record: Record | None = None  # for `fit`
    is_unused: bool = False  # whether this command made the folder, and has not got to work yet

    def begin(self, config: Config) -> None:
        """Data and model are ready. Until now, a failure has left an old run as it was."""
        if self.record:
            for result in runs.RESULT_FILES:  # of weights that resuming will replace
                (self.path / result).unlink(missing_ok=True)
            self.describe_training(config)
        elif self.is_unused:
            self._save_config(config | {"ckpt_path": self.checkpoint and self.checkpoint.origin})
        self.is_unused = False

    def describe_training(self, config: Config) -> None:
        assert self.record
        self._save_config(config | {"ckpt_path": None})  # or testing with it would score the weights it started from
        self.record.save(self.path)

    def discard_if_unused(self) -> None:
        if self.is_unused:
            shutil.rmtree(self.path, ignore_errors=True)

    def _save_config(self, config: Config) -> None:
        config = config | {"trainer": config["trainer"] | {"num_nodes": 1}}  # the launcher sets it
        with writing(self.path / runs.CONFIG_FILE, runs.FULL_DISK_ADVICE) as scratch:
            scratch.write_text(yaml.safe_dump(config, sort_keys=False), encoding="utf-8")


@contextmanager
def evaluating(request: Request, config: Config, needs_weights: bool) -> Iterator[RunFolder]:
    """Only a finished run's best checkpoint, with that run's settings, is scored in the run's own folder."""
    path = config["ckpt_path"]
    if not path and needs_weights and not request.untrained:
        run = request.run or runs.newest_run(request.runs_folder, {request.config_name, request.model_name} - {""})
        log.info(f"Using the best checkpoint of run {run}")
        path = runs.best_checkpoint(run)
    checkpoint = read_checkpoint(path) if path else None
    own = _own_run(checkpoint, "best", request, config)
    if own and (record := Record.of(own)) and not record.finished:
        log.warning(f"{own}: has not finished training, so these results are of its best weights so far.")
        own = None  # or they would lie beside later weights
    folder = RunFolder(own or runs.new_run(request.runs_folder, request.config_name), checkpoint, is_unused=not own)
    try:
        yield folder
    finally:
        folder.discard_if_unused()


@contextmanager
def training(request: Request, config: Config, launched_ranks: int | None) -> Iterator[RunFolder]:
    """A run that is locked and can be resumed from now on, and that counts as finished if the block succeeds."""
    settings = runs.training_of(config)
    settings["trainer"]["devices"] = launched_ranks or settings["trainer"]["devices"]
    start = read_checkpoint(config["ckpt_path"]) if config["ckpt_path"] else None
    run = _own_run(start, "last", request, config)
    if not run and request.resume and request.run and not start:
        run = request.run
        if not _has_experiment(run, config):
            raise ConfigError(f"{run}: has other model or data settings. Resume it as it is, or pass --config too.")
    if run:  # its config has the sensor's settings filled in, and has forgotten the first weights
        first: Config = record.settings if (record := Record.of(run)) else settings | {"ckpt_path": None}
        for key in ("seed_everything", "monitor"):
            if settings[key] != first[key]:
                raise ConfigError(f"{run}: began with --{key} {first[key]}. Resume it with that, or start a new run.")
        settings |= {"model": first["model"], "ckpt_path": first["ckpt_path"]}
        if runs.last_checkpoint(run).exists():  # which fixes their number
            settings["trainer"]["devices"] = first["trainer"]["devices"]
    elif request.resume:
        run = run_of_training(request.runs_folder, request.config_name, settings)

    record = Record(settings)
    folder = RunFolder(run or runs.new_run(request.runs_folder, request.config_name), record=record, is_unused=not run)
    if Record.of(folder.path) == replace(record, finished=True):
        log.info("This run has finished already.")
        yield replace(folder, finished=True)
        return
    with sole_trainer_of(folder.path):
        try:
            folder.resumes = runs.last_checkpoint(folder.path).exists()
            path = runs.last_checkpoint(folder.path) if folder.resumes else settings["ckpt_path"]
            if path:
                folder.checkpoint = start if start and start.origin == str(path) else read_checkpoint(path)
            if request.resume and not folder.resumes:
                log.info("No checkpoint of this experiment to resume from, so it starts from the beginning.")
            if not run:
                folder.describe_training(config)
            yield folder
            replace(record, finished=True).save(folder.path)
        finally:
            folder.discard_if_unused()


def _own_run(checkpoint: Checkpoint | None, role: str, request: Request, config: Config) -> Path | None:
    """The run whose best or last checkpoint this is, if the command has that run's settings."""
    if not checkpoint or not (run := runs.run_holding(Path(checkpoint.origin), request.runs_folder)):
        return None
    expected = runs.last_checkpoint(run) if role == "last" else runs.best_checkpoint(run)
    is_own = Path(checkpoint.origin).resolve() == expected.resolve() and _has_experiment(run, config, checkpoint)
    return run if is_own else None


def _has_experiment(run: Path, config: Config, checkpoint: Checkpoint | None = None) -> bool:
    stored = checkpoint.settings if checkpoint else ()
    saved = yaml.safe_load((run / runs.CONFIG_FILE).read_bytes())
    return runs.experiment_of(saved, stored) == runs.experiment_of(config, stored)
