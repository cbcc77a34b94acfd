"""A method: a LightningModule that owns its preprocessing."""

import logging
import os
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Sequence
from copy import deepcopy
from dataclasses import replace
from functools import partial
from itertools import chain, repeat
from typing import Any, ClassVar, Self, TypeVar

import numpy as np
import torch
from lightning import Callback, LightningModule
from torch import Tensor, nn

from placerec.datasets.drive import Frame
from placerec.datasets.sensor import Sensor
from placerec.errors import CheckpointError
from placerec.geometry.camera import Camera
from placerec.inference.describer import DeviceDescriber
from placerec.inference.precision import full_float32
from placerec.inference.runtime import Runner, fast_runner, run_in_torch, torch_state_lock
from placerec.methods.checkpoint import HEADER_KEY, Checkpoint, header, parse_checkpoint, read_checkpoint
from placerec.methods.divergence import StopOnDivergence
from placerec.methods.fine_tuning import freeze, load_what_fits
from placerec.methods.history import TrainingHistory
from placerec.methods.interface import data_of
from placerec.methods.optimization import Optimization
from placerec.methods.preprocessing import Preprocessor, as_points, as_unfiltered_points, checked_scans
from placerec.methods.restoring import rebuild_with_weights
from placerec.retrieval.index import Distance
from placerec.retrieval.reranking import Reranker

log = logging.getLogger("placerec")

Compiled = TypeVar("Compiled")


class Method(LightningModule, ABC):
    """Subclasses say how to build themselves, what to store and how to train.

    A training batch holds `inputs` and the B×B masks `positive` and `negative`, which inputs are `usable`, their
    `frames`, `worlds` and `T_world_lidar`, and `repeats`: whether the same inputs will come again, so that caching
    what is made of them pays.
    """

    name: ClassVar[str]
    title: ClassVar[str] = ""  # as a report shows it, if that is not its name
    is_quick: ClassVar[bool] = False  # whether a frame takes milliseconds, so that a report may describe many more
    cpu_config: ClassVar[str | None] = None  # the overlay that `fit` advises if it would take a CPU days
    preprocess: Preprocessor
    network: nn.Module  # a batch of inputs to B×D unit descriptors
    _forward_is_network: ClassVar[bool] = True  # so that `describe` may compile `network` alone

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        # Under its parent's name, its checkpoints would open as the parent and give other descriptors.
        if "name" not in vars(cls) and vars(cls).keys() & {"rebuild", "forward", "describe", "distances"}:
            cls.name = cls.__name__
        if "name" in vars(cls) and "title" not in vars(cls):
            cls.title = ""
        if "forward" in vars(cls) and "_forward_is_network" not in vars(cls):
            cls._forward_is_network = False

    def __init__(self) -> None:
        super().__init__()
        self._compiled: tuple[object, dict[str, Any]] = None, {}  # the state of the weights, and what was made of them
        self.history = TrainingHistory()
        self.checkpoint_origin: str | None = None  # the path of the checkpoint that was restored
        self.training_seed: int | None = None  # the seed that trained the weights

    def build(self, sensor: Sensor) -> None:
        """Make `preprocess` and a fresh `network`. A method whose settings follow the sensor fills them in first."""
        self.rebuild(self.stored_settings())

    @abstractmethod
    def stored_settings(self) -> dict[str, dict[str, Any]]:
        """The constructor arguments that shape `preprocess` and `network`, with nothing left open."""

    @abstractmethod
    def rebuild(self, settings: dict[str, dict[str, Any]]) -> None:
        """Make `preprocess` and a fresh `network` from `stored_settings`."""

    @property
    def seed(self) -> int:
        """The run's, which all ranks share."""
        return int(os.environ.get("PL_GLOBAL_SEED", torch.initial_seed()))

    @property
    def needs_clear_pairs(self) -> bool:
        """Whether a training batch must also hold each input as it would be in `clear` weather."""
        return False

    @property
    def cameras(self) -> Sequence[str]:
        """The names of those that it looks through. A method with any can neither rank a map nor be exported."""
        return ()

    def distances(self, queries: np.ndarray, database: np.ndarray) -> np.ndarray:
        """Q×N, between Q×D and N×D descriptors: squared Euclidean, unless the method brings its own."""
        squares = np.vecdot(queries, queries)[:, None] + np.vecdot(database, database)
        return (squares - 2 * queries @ database.T).clip(min=0)

    @property
    def own_distance(self) -> Distance | None:
        """`distances` if the method overrides it. Otherwise the search takes its faster route."""
        return None if type(self).distances is Method.distances else self.distances

    def reranker(self) -> Reranker | None:
        """The method's own second stage, which `test` applies to each query's best candidates."""
        return None

    def result_labels(self) -> dict[str, str]:
        """Text that must stand beside this model's metrics."""
        return {}

    def forward(self, inputs: Tensor) -> Tensor:
        return self.network(inputs)

    def describe(self, points: np.ndarray, cameras: Sequence[Camera] = (), *, exact: bool = False) -> np.ndarray:
        """One scan's descriptor: 1-D float32, of unit length.

        `points` is N×4, or N×3 without intensity. The first call compiles the network for this machine, in
        bfloat16 where that is faster. `exact` runs it in float32 torch instead, as `test` does. Threads
        may share a model.
        """
        if not exact and (describer := self._device_describer()):
            return describer([as_unfiltered_points(points)])[0]
        scan = as_unfiltered_points(points) if self.preprocess.ignores_invalid_points else as_points(points)
        inputs = self.preprocess(Frame(scan, lambda: cameras))[None]
        if exact or not self._forward_is_network:
            module = self.describing_module()
            with torch_state_lock, full_float32(self.device):
                was_training = module.training
                try:
                    return run_in_torch(module.eval(), inputs)[0]
                finally:
                    module.train(was_training)
        return self._kept("runner", lambda: self.make_runner(inputs))(inputs)[0]

    def describe_batch(
        self, scans: Iterable[np.ndarray], cameras: Iterable[Sequence[Camera]] | None = None, *, exact: bool = False
    ) -> np.ndarray:
        """`describe` for each of one or more scans, of any lengths: B×D. `cameras` has an entry a scan.

        Scans are taken as they are needed, so a generator may read them. On CUDA they run in batches.
        """
        if not exact and (describer := self._device_describer()):
            return describer(checked_scans(scans))
        frames = zip(checked_scans(scans), repeat(()) if cameras is None else cameras, strict=cameras is not None)
        return np.stack([self.describe(*frame, exact=exact) for frame in frames])

    def describing_module(self) -> nn.Module:
        """All that lies between `preprocess` and the descriptors."""
        return self.network if self._forward_is_network else self

    def _device_describer(self) -> DeviceDescriber | None:
        if self.device.type != "cuda" or not self._forward_is_network:
            return None
        return self._kept("describer", self.make_device_describer)

    def _kept(self, name: str, make: Callable[[], Compiled]) -> Compiled:
        """What `make` returns holds a copy of the weights, so it is made anew once they change or move."""
        state = _versions(self.network), self._trainer, self.global_step  # a fused optimiser raises no version
        with torch_state_lock:
            if self._compiled[0] != state:
                self._compiled = state, {}
            if name not in (made := self._compiled[1]):
                with torch.inference_mode(False), torch.no_grad():  # it outlives the caller's mode
                    made[name] = make()
            return made[name]

    def make_runner(self, example: np.ndarray) -> Runner:
        """What `describe` calls on a batch of one input."""
        if self.preprocess.padding is not None:  # The fast routes compile a network for one shape.
            return partial(run_in_torch, deepcopy(self.network).eval())
        return fast_runner(self.network, example)

    def make_device_describer(self) -> DeviceDescriber | None:
        """What takes the place of `preprocess` and the runner on CUDA, if the method can preprocess there."""
        return None

    def restore(self, checkpoint: Checkpoint) -> Self:
        """Take a checkpoint's preprocessing, network and weights. Training settings stay as they are."""
        if checkpoint.method != self.name:
            raise CheckpointError(
                f"{checkpoint.origin}: holds {checkpoint.method!r}, but the config is for {self.name!r}. "
                "Use a checkpoint and a config of the same method."
            )
        rebuild_with_weights(self, checkpoint)
        self.history, self.training_seed, self.checkpoint_origin = checkpoint.history, checkpoint.seed, checkpoint.path
        return self.to(self.device, torch.float32)

    def setup(self, stage: str) -> None:
        data = data_of(self.trainer)
        if is_new := not hasattr(self, "network"):
            self.build(data.sensor)
        if stage == "fit":
            self._start_fine_tuning(is_new)
        if stage == "fit" and hasattr(data, "history_after_fit"):  # a user may bring loaders of their own
            self.history = data.history_after_fit(self.history)

    @property
    def _fine_tuning(self) -> Optimization:
        """A user's method may have no `optimization`, or one of a class of its own."""
        own = getattr(self, "optimization", None)
        return own if isinstance(own, Optimization) else Optimization()

    def _start_fine_tuning(self, is_new: bool) -> None:
        if (start := self._fine_tuning.start_from) and is_new:
            load_what_fits(self, checkpoint := read_checkpoint(start))
            self.history = checkpoint.history
        elif start:
            log.info(f"The model has weights already, so it takes none from {start}.")
        freeze(self.network, self._fine_tuning.freeze)

    def configure_callbacks(self) -> list[Callback]:
        return [StopOnDivergence()] if self.trainer.state.fn == "fit" else []

    def on_train_epoch_start(self) -> None:
        self.training_seed = self.seed if "PL_GLOBAL_SEED" in os.environ else None
        # Ranks must draw different noise, and a resumed run the same as one that was never stopped.
        torch.manual_seed(
            int(np.random.SeedSequence([self.seed, self.global_rank, self.current_epoch]).generate_state(1)[0])
        )

    def on_save_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        origin = self.history.as_header() | {"seed": self.training_seed}
        checkpoint[HEADER_KEY] = header(self.name, self.stored_settings()) | origin

    def on_load_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        path = self._trainer and self._trainer.ckpt_path and str(self._trainer.ckpt_path)
        self.restore(replace(parse_checkpoint(checkpoint, path or "The checkpoint"), path=path or None))
        freeze(self.network, self._fine_tuning.freeze)  # The network is new, and `setup` has run already.

    def predict_step(self, batch: dict[str, Tensor]) -> Tensor:
        # Figures must not depend on the precision that made training fast.
        with full_float32(self.device):
            return self(batch["inputs"])

    def validation_step(self, batch: dict[str, Tensor]) -> Tensor:
        return self.predict_step(batch)

    def test_step(self, batch: dict[str, Tensor]) -> Tensor:
        return self.predict_step(batch)

    def __getstate__(self) -> dict[str, Any]:
        return super().__getstate__() | {"_compiled": (None, {})}


def _versions(network: nn.Module) -> list[tuple[int, int]]:
    """Each weight's address and count of changes. One pass over the modules, since every `describe` pays for it."""
    weights = (each for part in network.modules() for each in chain(part._parameters.values(), part._buffers.values()))
    return [(each.data_ptr(), 0 if each.is_inference() else each._version) for each in weights if each is not None]
