"""What a run folder says was tested, and how its weights were made. Folders of every release are read."""

import json
import logging
import zipfile
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from placerec.errors import DataError
from placerec.training import runs
from placerec.training.resuming import RECORD_FILE, Record
from placerec.training.settings import NEUTRAL, Config, Settings, flat, is_among

log = logging.getLogger("placerec")

_FIRST_RELEASE = "0.1.0"  # Its metrics.json names neither the method nor the dataset.
_ITS_METHODS = {
    "OverlapTransformer": "overlap_transformer",
    "Clav": "clav",
    "VggtMpr": "vggt_mpr",
    "TrainingFree": "training_free",
}
_NOT_OF_TRAINING = *NEUTRAL, "seed_everything", "ckpt_path", "evaluation", "data.queries", "data.query_poses"


@dataclass(frozen=True, eq=False)
class Run:
    path: Path
    config: Config  # empty for results that were written without the command line
    results: dict[str, Any]

    @classmethod
    def read(cls, path: Path) -> "Run":
        file = path / runs.METRICS_FILE
        try:
            results = json.loads(file.read_bytes())
        except ValueError as error:
            raise DataError(f"{file}: not valid JSON. Run `test` again, or leave that run out.") from error
        run = cls(path, _config_in(path), results)
        if not (isinstance(results, dict) and run.sets and run.method and run.dataset):
            raise DataError(f"{file}: does not say which method was tested on what. Name runs that `test` wrote.")
        return run

    @cached_property
    def settings(self) -> Settings:
        return flat(self.config) if self.config else {}

    @cached_property
    def sets(self) -> list[str]:
        return [key.removesuffix("/queries") for key in self.results if key.endswith("/queries")]

    @property
    def method(self) -> str:
        name = self.settings.get("model.class_path", "").rpartition(".")[2]
        return str(self.results.get("method") or _ITS_METHODS.get(name, name))

    @property
    def dataset(self) -> str:
        return str(self.results.get("dataset") or _dataset_of(self.settings))

    @property
    def seed(self) -> int | None:
        if "seed" in self.results or self.method == "training_free":
            return self.results.get("seed")
        return _config_in(self._trained_in or self.path).get("seed_everything")

    @cached_property
    def recipe(self) -> Settings:
        """All that made the model, apart from its seed. Only runs with equal recipes are seeds of one row."""
        model = {key: value for key, value in self.settings.items() if is_among(key, ["model"])}
        recipe: Settings = {"version": self.results.get("version", _FIRST_RELEASE)}
        checkpoint = self.settings.get("ckpt_path") or self.results.get("checkpoint")
        if "descriptors" in self.results:  # Files that state one method and several seeds are seeds.
            file = model.pop("model.file", None)
            recipe["descriptors"] = file if self.seed is None else "with a seed"
        elif origin := self._trained_in:
            trained, record = flat(_config_in(origin)), Record.of(origin)
            recipe |= {key: value for key, value in trained.items() if not is_among(key, _NOT_OF_TRAINING)}
            recipe["data.root"] = Path(str(trained.get("data.root"))).name
            recipe["trained on"] = _dataset_of(trained)
            recipe["started from"] = record.settings.get("ckpt_path") if record else None
            recipe["checkpoint"] = Path(checkpoint or "best").stem
        elif checkpoint:
            recipe["weights"] = checkpoint
        elif self.seed is not None:
            recipe["weights"] = "untrained"
        return recipe | {key: value for key, value in model.items() if not is_among(key, NEUTRAL)}

    @cached_property
    def _trained_in(self) -> Path | None:
        """The run that trained the weights. It is sought beside this one first, since both may have been moved."""
        if not (checkpoint := self.settings.get("ckpt_path")):
            trains = (self.path / RECORD_FILE).exists() or (self.path / runs.CHECKPOINTS).exists()
            return self.path if self.config and (trains or self.results.get("checkpoint")) else None
        named = Path(checkpoint).parent.parent
        folders = (self.path.parent / named.name, named) if Path(checkpoint).parent.name == runs.CHECKPOINTS else ()
        return next((folder for folder in folders if (folder / runs.CONFIG_FILE).is_file()), None)

    def arrays(self, file: str, evaluation_set: str, *names: str) -> list[np.ndarray] | None:
        """A set's arrays from one of the run's .npz files. None if it lacks any, as an older run does."""
        if not (path := self.path / file).is_file():
            return None
        try:
            with np.load(path, allow_pickle=False) as saved:
                keys = [f"{evaluation_set}/{name}" for name in names]
                return [saved[key] for key in keys] if all(key in saved for key in keys) else None
        except (ValueError, EOFError, zipfile.BadZipFile) as error:
            raise DataError(f"{path}: damaged. Run `test` again, or delete the file.") from error


def find_runs(paths: Sequence[Path]) -> list[Run]:
    """The tested runs in these folders, at any depth, each once."""
    found: dict[Path, Path] = {}
    for path in paths:
        folder = path.parent if path.is_file() and path.name == runs.METRICS_FILE else path
        if not folder.is_dir():
            raise DataError(f"{path}: no such folder. Name runs, or folders of runs.")
        if not (tested := list(_tested_in(folder))):
            raise DataError(f"{path}: holds no {runs.METRICS_FILE}. Run `test` first.")
        found |= {each.resolve(): each for each in tested}
    return [Run.read(path) for path in found.values()]


def _tested_in(folder: Path, above: tuple[Path, ...] = ()) -> Iterator[Path]:
    if (folder / runs.METRICS_FILE).is_file():
        yield folder
    elif (folder / runs.CONFIG_FILE).is_file() and (folder / runs.CHECKPOINTS).is_dir():
        log.info(f"{folder}: has trained, but holds no test results of its own.")
    elif (here := folder.resolve()) not in above:  # Links may form a loop.
        not_tests = (runs.VALIDATION, runs.EARLIER) if (folder / runs.CONFIG_FILE).is_file() else ()
        for inner in sorted(path for path in folder.iterdir() if path.is_dir() and path.name not in not_tests):
            yield from _tested_in(inner, (*above, here))


def _config_in(run: Path) -> Config:
    return runs.config_of(run) if (run / runs.CONFIG_FILE).is_file() else {}


def _dataset_of(settings: Settings) -> str:
    name = settings.get("data.class_path", "").rpartition(".")[0].rpartition(".")[2]
    root = Path(str(settings.get("data.root")))
    return f"drive/{root.stem if root.suffix in ('.bag', '.mcap', '.db3') else root.name}" if name == "drive" else name
