"""LightningCLI, with our run folders and checkpoints that are only data."""

import argparse
import json
import locale
import logging
import sys
import traceback
import warnings
from contextlib import ExitStack, redirect_stdout, suppress
from pathlib import Path
from typing import Any

import yaml
from jsonargparse import Namespace
from lightning import Callback, LightningDataModule, Trainer
from lightning.pytorch.callbacks import TQDMProgressBar
from lightning.pytorch.cli import LightningArgumentParser, LightningCLI
from lightning.pytorch.utilities.exceptions import MisconfigurationException

from placerec import runs
from placerec.commands.experiment import Request
from placerec.commands.ranks import Ranks
from placerec.commands.run_callbacks import BestCheckpoint, ExactResume, LastCheckpoint, OnStart, StopOnDivergence
from placerec.commands.run_folder import RunFolder, evaluating, training
from placerec.commands.trainer_options import trainer_overrides
from placerec.config_files import DEFAULTS
from placerec.errors import ConfigError, PlacerecError
from placerec.methods.base import Method
from placerec.methods.checkpoint import read_checkpoint
from placerec.methods.loading import NOTHING_TO_TRAIN

log = logging.getLogger("placerec")

# Advice that does not apply: the loaders choose their own workers, and resuming reuses a folder on purpose.
_NEEDLESS_WARNINGS = (
    ".*args parameter is intended",
    ".*does not have many workers",
    ".*exists and is not empty",
    ".*is smaller than the logging interval",
    ".*Using `DistributedSampler` with the dataloaders",
    ".*LeafSpec",
    r"(?s)Grad strides do not match.*, 1, 1\], strides",  # a 1×1 kernel lies the same in any layout
    ".*The `srun` command is available",
)


def run(request: Request, ranks: Ranks) -> None:
    for name in ("pytorch.utilities.rank_zero", "fabric.utilities.distributed", "fabric.strategies.launchers"):
        logging.getLogger(f"lightning.{name}").setLevel(logging.WARNING)
    with warnings.catch_warnings():
        for message in _NEEDLESS_WARNINGS:
            warnings.filterwarnings("ignore", message)
        try:
            with ExitStack() as held:
                cli = ExperimentCLI(request, ranks, held)
        except argparse.ArgumentError as error:
            advice = f"See `{request.command} --help` for the options."
            if "No module named" in str(error):
                advice = "If the class is your own, put its folder on PYTHONPATH."
            raise ConfigError(f"{_reason(error)}\n{advice}") from error
        except MisconfigurationException as error:
            raise ConfigError(f"{error} Check the --trainer options.") from error
        except UnicodeEncodeError as error:
            raise ConfigError(f"{error.object!a}: not {error.encoding}, as the locale is. Set PYTHONUTF8=1.") from error
        except ValueError as error:
            if isinstance(error.__cause__, PlacerecError):  # wrapped by jsonargparse or by a logger
                raise error.__cause__ from None
            if "lightning" in Path(traceback.extract_tb(error.__traceback__)[-1].filename).parts:
                raise ConfigError(f"{error} Check the --trainer options.") from error
            raise
    if ranks.is_first:
        cli.print_result()


def _reason(error: argparse.ArgumentError) -> str:
    """jsonargparse's report without its account of every type that it tried."""
    chatter = ("Does not validate", "Subtypes:", "Errors:", "Given value type", "Expected a <class 'NoneType'>")
    lines = [line.strip().removeprefix("- ") for line in str(error).splitlines()]
    return " ".join(line for line in lines if not line.startswith(chatter) and "Namespace(" not in line)


class ExperimentCLI(LightningCLI):
    model: Method

    def __init__(self, request: Request, ranks: Ranks, held: ExitStack) -> None:
        """Runs the command. The run folder is `held` until that stack is closed."""
        self.request, self.ranks, self._held = request, ranks, held
        parser_options = {"exit_on_error": False, "default_config_files": [str(DEFAULTS)]}
        super().__init__(
            Method,
            LightningDataModule,
            subclass_mode_model=True,
            subclass_mode_data=True,
            save_config_callback=None,
            auto_configure_optimizers=False,
            load_from_checkpoint_support=False,
            parser_kwargs={"prog": "placerec", "exit_on_error": False, request.command: parser_options},
            args=request.arguments,
        )

    @staticmethod
    def subcommands() -> dict[str, set[str]]:
        ours = {"weights_only", "verbose", "return_predictions"}
        return {name: skipped | ours for name, skipped in LightningCLI.subcommands().items()}

    def add_arguments_to_parser(self, parser: LightningArgumentParser) -> None:
        parser.add_subclass_arguments(Callback, "evaluation")
        parser.add_argument("--monitor", default="val/recall@1", help="The best checkpoint maximises this.")
        parser.epilog = (
            "Pass --resume to `fit` to go on with the newest run of this experiment, if there is one. "
            "Pass --untrained in place of a checkpoint to evaluate random weights, as a baseline."
        )

    def parse_arguments(self, parser: LightningArgumentParser, args: Any) -> None:
        """YAML is UTF-8, but jsonargparse reads it in the locale's encoding."""
        before = locale.setlocale(locale.LC_CTYPE)
        with suppress(locale.Error):
            locale.setlocale(locale.LC_CTYPE, "C.UTF-8")
        try:
            super().parse_arguments(parser, args)
        finally:
            locale.setlocale(locale.LC_CTYPE, before)

    def _parse_ckpt_path(self) -> None:
        """The stock version would import the class that the checkpoint names."""

    @property
    def settings(self) -> Namespace:
        return self.config[self.subcommand]

    def instantiate_trainer(self, **kwargs: Any) -> Trainer:
        """A trainer that keeps its logs and checkpoints in the run folder."""
        self.folder = self._choose_folder() if self.ranks.is_first else self._folder_of_rank_0()
        options, run = self.config_init[self.subcommand], self.folder.path
        callbacks = [OnStart(self._begin), options.evaluation]
        if options.trainer.enable_progress_bar is not False:
            callbacks.append(TQDMProgressBar())
        if self.subcommand == "fit":
            callbacks += [StopOnDivergence(), ExactResume()]
            if options.trainer.enable_checkpointing is not False:
                callbacks += [BestCheckpoint(run, options.monitor), LastCheckpoint(run)]
        overrides = trainer_overrides(options.trainer, run, self.subcommand == "fit", self.ranks.launch)
        trainer = self._instantiate_trainer(vars(options.trainer) | overrides, callbacks)
        # Lightning's handlers exit with status 0 at SIGTERM, ignore it under SLURM, and there save in mid-step at
        # SIGUSR1. A run survives being killed, so signals keep their usual meaning.
        trainer._signal_connector.register_signal_handlers = lambda: None  # type: ignore[method-assign]
        return trainer

    def _choose_folder(self) -> RunFolder:
        # A method with weights has no network until it has seen the sensor or a checkpoint.
        has_weights = not hasattr(self.model, "network") or bool(list(self.model.parameters()))
        if self.subcommand != "fit":
            choice = evaluating(self.request, self._plain_config(), has_weights)
        elif has_weights:
            launch = self.ranks.launch
            choice = training(self.request, self._plain_config(), launch.cluster.world_size() if launch else None)
        else:
            raise ConfigError(NOTHING_TO_TRAIN)
        folder = self._held.enter_context(choice)
        self.ranks.on_abort = folder.discard_if_unused
        return folder

    def _tell_the_other_ranks(self) -> None:
        folder = self.folder
        weights = folder.checkpoint and folder.checkpoint.origin
        state = {"path": folder.path, "weights": weights, "resumes": folder.resumes, "finished": folder.finished}
        self.ranks.send({"configs": self.request.configs, **state}, None if folder.finished else self.trainer)

    def _folder_of_rank_0(self) -> RunFolder:
        chosen = self.ranks.receive()
        checkpoint = read_checkpoint(chosen["weights"]) if chosen["weights"] else None
        return RunFolder(Path(chosen["path"]), checkpoint, chosen["resumes"], chosen["finished"])

    def _run_subcommand(self, subcommand: str) -> None:
        options: dict[str, Any] = {} if subcommand == "fit" else {"verbose": False}
        if subcommand == "predict":
            options = {"return_predictions": False}
        if checkpoint := self.folder.checkpoint:
            self.model.restore(checkpoint)
            if self.folder.resumes:
                options = {"ckpt_path": checkpoint.origin, "weights_only": True}
            taken = "Resuming" if self.folder.resumes else "Preprocessing, network and weights come"
            log.info(f"{taken} from {checkpoint.origin}")
        with redirect_stdout(sys.stderr):  # Lightning prints its progress to standard output
            if self.ranks.is_first:
                if self.ranks.launch and not self.folder.finished:
                    self.datamodule.prepare_data()  # before the other nodes, which may share the folder
                self._tell_the_other_ranks()
            if not self.folder.finished:
                getattr(self.trainer, subcommand)(self.model, datamodule=self.datamodule, **options)

    def print_result(self) -> None:
        log.info(f"Run folder: {self.folder.path}")
        if self.subcommand == "fit":
            print(self.folder.path)
        elif self.subcommand == "predict":
            print(self.folder.path / runs.DESCRIPTORS_FILE)
        else:
            print(json.dumps(self.config_init[self.subcommand].evaluation.results, indent=2))

    def _plain_config(self) -> dict[str, Any]:
        return yaml.safe_load(self._parser(self.subcommand).dump(self.settings, skip_unset=False))

    def _begin(self) -> None:
        config = self._plain_config()
        config["model"]["init_args"] = config["model"].get("init_args", {}) | self.model.stored_settings()
        self.folder.begin(config)
