"""What all datamodules share. A subclass names its training drives and its protocols."""

import hashlib
import logging
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from functools import cached_property, partial
from pathlib import Path
from typing import Any, Literal, cast

import numpy as np
from lightning import LightningDataModule, Trainer
from torch.utils.data import DataLoader

from datamodules.loading.frames import EvaluationBatches, FrameTable, unreadable
from datamodules.loading.loaders import loader_of
from datamodules.loading.mining import mine_negatives
from datamodules.loading.training_batches import Conditions, Sampling, TrainingBatches
from datamodules.loading.unusable import UnusableFrames
from datamodules.splitting import drives_of, refuse_seen_queries, refuse_test_monitors, scorable, training_split
from datamodules.weather import USUAL_WEATHER, Weather
from placerec.cache import cache_root, command, warn_once
from placerec.datasets.alignment.verdict import require_aligned
from placerec.datasets.drive import Drive
from placerec.datasets.pooled import parts_of
from placerec.datasets.sensor import Sensor
from placerec.errors import ConfigError, DataError, PlacerecError, require_positive
from placerec.geometry.augmentation import Augmentation
from placerec.methods.history import TrainingHistory
from placerec.methods.interface import MethodInputs, Results, Selective
from placerec.retrieval.matching import MatchRule, TrainingLabels
from placerec.retrieval.protocol import Protocol
from placerec.simulation.output import is_synthetic
from placerec.training.ranks import from_all_ranks

log = logging.getLogger("placerec")

Role = Literal["train", "validation", "test", "loop-closure"]


class PlaceDataModule(LightningDataModule, ABC):
    """Loaders over drives. Only what a command needs is read, so `test` needs no training data.

    Args:
        root: The dataset's folder. Nothing is written into it.
        labels: Which training frames are positives and negatives of each other.
        truth: Which matches are right in validation and test.
        spacing: Metres of travel between the frames that are kept, for training and evaluation. Null: all.
        sampling: How a training batch is drawn.
        augmentation: Random changes to training scans.
        weather: Rain, fog and snow, for training and evaluation. Databases stay clear.
        check_poses: Before training, make sure that neighbouring scans line up under their poses.
        allow_seen_queries: Test even on queries that the checkpoint was trained or validated on.
        batch_size: Frames a batch in validation, test and prediction.
        num_workers: Loader processes on each device. Null: one thread on a CPU, which training fills; else up to 8.
    """

    protocol_name = "custom"  # It is stored with the results, which are comparable only under the same protocol.

    def __init__(
        self,
        root: Path,
        labels: MatchRule,
        truth: MatchRule,
        spacing: float | None = None,
        sampling: Sampling = Sampling(),
        augmentation: Augmentation = Augmentation(),
        weather: Weather = Weather(),
        check_poses: bool = True,
        allow_seen_queries: bool = False,
        batch_size: int = 16,
        num_workers: int | None = None,
    ) -> None:
        super().__init__()
        self.root, self.labels, self.truth = Path(root).expanduser(), labels, truth
        self.spacing, self.sampling, self.augmentation = spacing, sampling, augmentation
        self.weather, self.batch_size, self.num_workers = weather, batch_size, num_workers
        require_positive(self, "spacing", "batch_size")
        if (num_workers or 0) < 0:
            raise ConfigError(f"`num_workers=` must be 0 or more, not {num_workers}.")
        self.check_poses, self.allow_seen_queries, self.lacks_test_data = check_poses, allow_seen_queries, False
        # Set by `setup`: the protocols that this stage scores, and the frames that it describes.
        self.protocols: list[Protocol] = []
        self.described = FrameTable([])
        self._fit_frame_ids = np.empty(0, np.int64)  # of the training and validation frames
        self.unusable = self._unusable_training = UnusableFrames("", 0, "")

    @abstractmethod
    def training_drives(self) -> list[Drive]:
        """The drives to train on. No test query may be among their frames."""

    @abstractmethod
    def test_protocols(self) -> list[Protocol]: ...

    def validation_protocols(self) -> list[Protocol]:
        """The validation sets. If none has a true match, the end of the longest training drive is held out instead."""
        return []

    def conditions(self, drive: Drive) -> Conditions:
        """The weathers that a training drive is seen in."""
        return Conditions([drive, *self.weather.versions(drive).values()], clear=drive)

    def training_weathers(self, drives: Sequence[Drive]) -> list[str] | None:
        """Each training drive's recorded weather, to take a frame's positives only from other weathers, or None."""
        return None

    def prediction_drives(self) -> list[Drive]:
        return drives_of(self.test_protocols())

    def read_present(
        self,
        role: Role,
        wanted: Sequence[str],
        present: Sequence[str],
        read: Callable[[str], Drive],
        download: str,
    ) -> list[Drive]:
        """Read the `wanted` drives that are `present`, and warn about those that a partial download lacks."""
        if not present:
            raise DataError(
                f"{self.root}: the dataset is not there. Download it from {download} and pass its folder as "
                "`root=`; `check FOLDER` says what a folder holds."
            )
        if missing := [name for name in wanted if name not in present]:
            message = f"{self.root}: no scans of the {role} drives {', '.join(missing)}."
            if len(missing) == len(wanted) and role in ("train", "test"):
                raise DataError(f"{message} Download them, or configure others: it has {', '.join(present)}.")
            log.warning(f"{message} Going on without them.")
            self.lacks_test_data |= role == "test"
        drives = [read(name) for name in wanted if name in present]
        for drive in drives:
            log.info(drive.summary())
        return drives

    @property
    def sensor(self) -> Sensor:
        return self.described.frames[0][0].sensor

    @property
    def trained_drives(self) -> list[Drive]:
        """The training drives after thinning, without the frames that are held out for validation."""
        return self._split[0]

    @property
    def synthetic(self) -> bool:
        return is_synthetic(self.root)

    @property
    def dataset_name(self) -> str:
        return type(self).__module__.rpartition(".")[2]

    @property
    def truth_is_estimated(self) -> bool:
        """Whether the ground truth comes from poses that placerec estimated, and so shares their errors."""
        return False

    @property
    def evaluation_frames(self) -> Sequence[tuple[Drive, int]]:
        """The drive and the index of each frame that this stage describes."""
        return self.described.frames

    def evaluation_rows(self, drive: Drive) -> np.ndarray:
        """(N,) the indices in `evaluation_frames` of a protocol's database or queries."""
        return np.concatenate([self.described.numbers_of(part) for part in parts_of(drive)])

    def rows_to_describe(self) -> np.ndarray:
        """The rising indices of those `evaluation_frames` that the callbacks need. Outside `fit` they need all."""
        callbacks = self._attached_trainer.callbacks  # type: ignore[attr-defined]
        needed = [each.needed_rows(self) for each in callbacks if isinstance(each, Selective)]
        return np.unique(np.concatenate(needed)) if needed else np.arange(len(self.described))

    def history_after_fit(self, before: TrainingHistory) -> TrainingHistory:
        return before.extended(self.trained_drives, drives_of(self._split[1]), self.synthetic)

    def result_labels(self, history: TrainingHistory) -> Results:
        """The entries of metrics.json that say which task a model with this history is scored on."""
        truth = str(self.protocols[0].rule)
        if self.truth_is_estimated:
            truth += ", by poses that placerec estimated"
            log.warning(
                "The drive has no poses, so the truth comes from placerec's own odometry and loop closures. Revisits "
                "that those missed are not counted, and the figures are no benchmark. Pass `poses=` for one."
            )
        queries = [part for each in self.protocols for part in parts_of(each.queries.select(each.has_match))]
        return {
            "dataset": self.dataset_name,
            "protocol": self.protocol_name,
            "truth": truth,
            "truth_estimated": self.truth_is_estimated,
            "synthetic": self.synthetic,
            "trained_on_test_places": history.has_trained_near(queries, self.synthetic),
        }

    def completeness(self, broken_files: Sequence[str] = ()) -> Results:
        """The entries of metrics.json on missing data. All ranks must call it. `broken_files` broke in re-ranking."""
        trainer = self._attached_trainer
        for frames in (self._unusable_training, self.unusable):
            frames.add(from_all_ranks(trainer, list(frames.found)), warn=False)
        self.unusable.add_files(broken_files)
        return {
            "partial": (trainer.testing and self.lacks_test_data) or self.unusable.any_broken,
            "unusable_frames": self.unusable.count,
            "unusable_files": ", ".join(self.unusable.names),
        }

    def setup(self, stage: str) -> None:
        if self.trainer is None or self.trainer.state.stopped:  # It was called by hand, outside any command.
            self._setup(stage)
            return
        if stage == "fit":
            refuse_test_monitors(self.trainer)
        command.begin()
        command.begin(self.trainer.strategy.broadcast(command.token))  # All ranks share rank 0's temporary entries.
        # A node's first rank fills its label cache, so that the others only read it.
        if self.trainer.local_rank == 0:
            self._setup(stage)
        self.trainer.strategy.barrier()
        if self.trainer.local_rank != 0:
            self._setup(stage)

    def teardown(self, stage: str) -> None:
        command.end(cache_root())

    def on_exception(self, exception: BaseException) -> None:
        command.end(cache_root())

    def _setup(self, stage: str) -> None:
        if stage == "predict":
            self.protocols, drives = [], self.prediction_drives()
        else:
            clear = self._test_protocols if stage == "test" else self._split[1]
            self.protocols = [version for protocol in clear for version in self._in_each_weather(protocol, stage)]
            if not any(protocol.in_headline for protocol in self.protocols):
                lacking = self.weather.folder or self.root
                raise DataError(f"{lacking}: has no queries for the {self.protocol_name} protocol. Add their scans.")
            drives = drives_of(self.protocols)
        self.described = FrameTable(drives)
        self.unusable = UnusableFrames(
            "evaluation", len(self.described), "It gets no descriptor, and counts as a miss."
        )
        for protocol in self.protocols:
            log.info(
                f"Evaluation set {protocol.name}: {len(protocol.database)} database frames, {len(protocol.queries)} "
                f"queries, {protocol.has_match.sum()} with a true match{' (partial)' if protocol.partial else ''}"
            )
        if stage == "test" and self.trainer and not self.allow_seen_queries:
            refuse_seen_queries(self._test_protocols, self._method.history)
        if stage == "fit":
            self._label(self.trained_drives)
            seen = [*self.trained_drives, *drives_of(self._split[1])]
            self._fit_frame_ids = np.concatenate([drive.frame_ids for drive in seen])

    def _label(self, drives: list[Drive]) -> None:
        for drive in drives if self.check_poses else []:
            require_aligned(drive)
        self._labels = TrainingLabels(drives, self.labels, self.training_weathers(drives))
        self._unusable_training = UnusableFrames("training", sum(map(len, drives)), "It is left out of training.")
        # Frames without labels may never be drawn for a batch, so they are reported now.
        for drive, frames in zip(drives, self._labels.unlabelled, strict=True):
            self._unusable_training.add(unreadable(drive.select(frames)))

    def _in_each_weather(self, protocol: Protocol, stage: str) -> list[Protocol]:
        weather = USUAL_WEATHER if protocol.own_scans and not self.weather.severities else self.weather
        if protocol.weather or not weather.severities:
            return [protocol]
        sets = weather.sets(protocol)
        if missing := [kind for kind in weather.severities if kind not in (each.weather for each in sets)]:
            log.warning(f"{weather.folder}: no {', '.join(missing)} scans for {protocol.name}. Going on without.")
            self.lacks_test_data |= stage == "test" and protocol.in_headline
        return sets

    @cached_property
    def _test_protocols(self) -> list[Protocol]:
        wanted = self.test_protocols()
        protocols = scorable(wanted, self.spacing)
        self.lacks_test_data |= sum(p.in_headline for p in protocols) < sum(p.in_headline for p in wanted)
        if not protocols:
            raise DataError(
                f"{self.root}: no test query has a true match, so there is nothing to score. "
                "Add the missing scans, or check the poses and `truth=`."
            )
        return protocols

    @cached_property
    def _split(self) -> tuple[list[Drive], list[Protocol]]:
        validation = self.validation_protocols()
        return training_split(self.root, self.training_drives(), validation, self.spacing)

    def state_dict(self) -> dict[str, Any]:
        return {"frames": hashlib.sha256(self._fit_frame_ids.tobytes()).hexdigest()}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        """Refuse to resume on other frames, on which the schedule and the best validation score would be wrong."""
        trainer = self._attached_trainer
        if trainer.state.fn == "fit" and state_dict != self.state_dict():
            raise DataError(
                f"{self.root}: its training or validation frames, or their poses, have changed since "
                f"{trainer.default_root_dir} began. Restore them, or start a new run: delete that one, or pass its "
                "best.ckpt as `ckpt_path=`."
            )

    def train_dataloader(self) -> DataLoader:
        drives = self.trained_drives
        log.info(f"Training on {sum(map(len, drives))} frames of {', '.join(drive.name for drive in drives)}")
        conditions, method = [self.conditions(drive) for drive in drives], self._method
        if self.weather.severities and all(each.seen == [each.clear] for each in conditions):
            raise DataError(
                f"{self.weather.folder}: no scans of the training drives. Add them, or simulate the weather."
            )
        settings = self.sampling, self.augmentation, method.preprocess, method.seed, method.needs_clear_pairs
        batches, trainer = TrainingBatches(conditions, self._labels, *settings), self._attached_trainer
        mine = partial(mine_negatives, batches, trainer, self.batch_size, self.num_workers)
        return loader_of(batches, trainer, self.num_workers, mine if self.sampling.mined_negatives else None)

    def val_dataloader(self) -> DataLoader:
        batches = EvaluationBatches(self.described, self._method.preprocess, self.batch_size, self.rows_to_describe())
        return loader_of(batches, self._attached_trainer, self.num_workers)

    def test_dataloader(self) -> DataLoader:
        return self.val_dataloader()

    def predict_dataloader(self) -> DataLoader:
        return self.val_dataloader()

    def on_before_batch_transfer(self, batch: Any, dataloader_idx: int) -> Any:
        if isinstance(batch, PlacerecError):
            raise batch
        if "cache_failure" in batch:
            warn_once(batch.pop("cache_failure"))
        if "unusable" in batch:
            (self._unusable_training if self._attached_trainer.training else self.unusable).add(batch.pop("unusable"))
        return batch

    @property
    def _attached_trainer(self) -> Trainer:
        if self.trainer is None:
            raise RuntimeError("Loaders use the method's preprocessing: pass the datamodule to a Trainer.")
        return self.trainer

    @property
    def _method(self) -> MethodInputs:
        return cast(MethodInputs, self._attached_trainer.lightning_module)


def short_name(drive: Drive) -> str:
    """The drive's name without its dataset's, such as `00` for `kitti/00`."""
    return drive.name.partition("/")[2]
