"""LightningCLI, with our run folders and checkpoints that are only data."""

import json
import locale
import logging
import sys
from contextlib import ExitStack, redirect_stdout, suppress
from pathlib import Path
from typing import Any

import yaml
from jsonargparse import Namespace
from lightning import Callback, LightningDataModule, Trainer
from lightning.pytorch.callbacks import LearningRateMonitor, TQDMProgressBar
from lightning.pytorch.cli import LightningArgumentParser, LightningCLI

from placerec.errors import ConfigError
from placerec.methods.base import Method
from placerec.methods.checkpoint import read_checkpoint
from placerec.methods.loading import NOTHING_TO_TRAIN
from placerec.retrieval.exchange import export_protocol
from placerec.training import runs
from placerec.training.configs import DEFAULTS
from placerec.training.exchange import add_exchange_options, take_exchange_options
from placerec.training.forecast import Forecast
from placerec.training.lightning_internals import HookedCLI, set_progress
from placerec.training.lightning_messages import plain_messages
from placerec.training.loggers import LogSettings, Parser, loggers_in
from placerec.training.monitoring import BestCheckpoint, CheckMonitors
from placerec.training.ranks import Ranks
from placerec.training.request import Request
from placerec.training.run_callbacks import ExactResume, LastCheckpoint, OnStart
from placerec.training.run_folder import RunFolder, evaluating, training
from placerec.training.settings import flat
from placerec.training.trainer_options import trainer_overrides

log = logging.getLogger("placerec")


def run(request: Request, ranks: Ranks) -> None:
    with plain_messages(request.command), ExitStack() as held:
        cli = ExperimentCLI(request, ranks, held)
    if ranks.is_first:
        cli.print_result()


class ExperimentCLI(HookedCLI):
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

    def init_parser(self, **kwargs: Any) -> LightningArgumentParser:
        parser = super().init_parser(**kwargs)
        parser.__class__ = Parser  # LightningCLI has no other way to choose it
        return parser

    def add_arguments_to_parser(self, parser: LightningArgumentParser) -> None:
        parser.add_subclass_arguments(Callback, "evaluation")
        parser.add_argument("--monitor", default="val/recall@1", help="What chooses the best checkpoint.")
        add_exchange_options(parser)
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

    @property
    def settings(self) -> Namespace:
        return self.config[self.subcommand]

    def instantiate_classes(self) -> None:
        """The loggers wait until the run folder is known."""
        self._export = take_exchange_options(self.settings, self.request.command)
        self._config, self._loggers = yaml.safe_load(self.config_as_yaml()), self.settings.trainer.logger
        self.request = self.request.spelled_out(flat(self._config))
        self.settings.trainer.logger = None
        super().instantiate_classes()

    def instantiate_trainer(self, **kwargs: Any) -> Trainer:
        """A trainer that keeps its logs and checkpoints in the run folder."""
        self.folder = self._choose_folder() if self.ranks.is_first else self._folder_of_rank_0()
        options, run = self.config_init[self.subcommand], self.folder.path
        overrides = trainer_overrides(options.trainer, run, self.subcommand == "fit", self.ranks.launch)
        step = self.folder.checkpoint.step if self.folder.checkpoint and self.folder.resumes else 0
        overrides["logger"] = loggers_in(run, self._loggers, step if self.subcommand == "fit" else None)
        callbacks = self._callbacks(options, logs=bool(overrides["logger"]))
        return self.new_trainer(vars(options.trainer) | overrides, callbacks)

    def _callbacks(self, options: Namespace, logs: bool) -> list[Callback]:
        folder, given = self.folder, options.trainer.callbacks
        callbacks = [OnStart(lambda: folder.begin(self.model.stored_settings())), options.evaluation]
        if options.trainer.enable_progress_bar is not False:
            callbacks.append(TQDMProgressBar())
        if self.subcommand == "fit":
            advice = self.model.cpu_config
            is_taken = advice and Path(advice).stem in self.request.config_name.split("+")
            callbacks += [ExactResume(), CheckMonitors(options.evaluation)]
            callbacks.append(Forecast(None if is_taken else advice))
            if options.trainer.enable_checkpointing is not False:
                callbacks += [BestCheckpoint(folder.path, options.monitor), LastCheckpoint(folder.path)]
            own = given if isinstance(given, list) else [given]
            if logs and not any(isinstance(each, LearningRateMonitor) for each in own):
                callbacks.append(LearningRateMonitor())
        return [*callbacks, LogSettings(lambda: folder.config)]

    def _choose_folder(self) -> RunFolder:
        # A method with weights has no network until it has seen the sensor or a checkpoint.
        has_weights = not hasattr(self.model, "network") or bool(list(self.model.parameters()))
        if self.subcommand != "fit":
            choice = evaluating(self.request, self._config, has_weights and not self._export)
        elif has_weights:
            choice = training(self.request, self._config)
        else:
            raise ConfigError(NOTHING_TO_TRAIN)
        return self._held.enter_context(choice)

    def _tell_the_other_ranks(self) -> None:
        folder = self.folder
        weights = folder.checkpoint and folder.checkpoint.origin
        state = {"path": folder.path, "weights": weights, "resumes": folder.resumes, "finished": folder.finished}
        self.ranks.send({"options": self.request.arguments[1:], **state}, self.trainer)

    def _folder_of_rank_0(self) -> RunFolder:
        chosen = self.ranks.received
        checkpoint = read_checkpoint(chosen["weights"]) if chosen["weights"] else None
        return RunFolder(Path(chosen["path"]), checkpoint, chosen["resumes"], chosen["finished"])

    def run_subcommand(self, subcommand: str) -> None:
        if self._export:
            return self._export_protocol(self._export)
        options: dict[str, Any] = {} if subcommand == "fit" else {"verbose": False}
        if subcommand == "predict":
            options = {"return_predictions": False}
        if checkpoint := self.folder.checkpoint:
            self.model.restore(checkpoint)
            if self.folder.resumes:
                options = {"ckpt_path": checkpoint.origin, "weights_only": True}
            elif subcommand != "fit":
                set_progress(self.trainer, checkpoint.step, checkpoint.epoch)
            taken = "Resuming" if self.folder.resumes else "Preprocessing, network and weights come"
            log.info(f"{taken} from {checkpoint.origin}")
        with redirect_stdout(sys.stderr):  # Lightning prints its progress to standard output
            if self.ranks.is_first:
                if self.ranks.launch and not self.folder.finished:
                    self.datamodule.prepare_data()  # before the other nodes, which may share the folder
                self._tell_the_other_ranks()
            if not self.folder.finished:
                getattr(self.trainer, subcommand)(self.model, datamodule=self.datamodule, **options)

    def _export_protocol(self, out: Path) -> None:
        if self.ranks.launch:
            raise ConfigError("--export is the work of one process. Run it without a launcher.")
        self.datamodule.prepare_data()
        self.datamodule.setup(self.subcommand)
        export_protocol(self.datamodule, out)

    def print_result(self) -> None:
        if self._export:
            return print(self._export)
        log.info(f"Run folder: {self.folder.path}")
        if self.subcommand == "fit":
            print(self.folder.path)
        elif self.subcommand == "predict":
            print(self.folder.path / runs.DESCRIPTORS_FILE)
        else:
            print(json.dumps(self.config_init[self.subcommand].evaluation.results, indent=2))
