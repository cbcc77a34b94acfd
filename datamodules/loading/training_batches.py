"""Training batches: a few frames of each of many places, and the labels among them."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache

import numpy as np
import torch
from torch.nn.functional import pad

from datamodules.loading.frames import Batch, Batches, Input, load_input, stack_inputs
from placerec.datasets.augmented import augmented_frame
from placerec.datasets.drive import Drive, Frame
from placerec.datasets.recording.scan_memory import ScanMemory
from placerec.errors import ConfigError, DataError, require_positive
from placerec.geometry.augmentation import Augmentation
from placerec.methods.preprocessing import Preprocessor
from placerec.nn.shares import Share, gathered
from placerec.retrieval.matching import TrainingLabels

NONE = -1  # fills the mined negatives of a frame that has too few
_SCAN_MEMORY = 256 * 2**20  # bytes, in each process that loads
_WHOLE = Share()
_PER_FRAME_KEYS = "inputs", "clear", "usable"


@dataclass(frozen=True)
class Sampling:
    """How a training batch is drawn. Each frame in it is a query to all the others.

    Attributes:
        places: Frames drawn at random for a batch. Devices share them, so their number changes no step.
        positives: Positives drawn for each of them.
        batches_per_epoch: Null: as many frames an epoch as the training set has.
        variants: How many augmented versions a frame has. A limit lets a frozen encoder's output be cached.
        one_query: The paper's steps instead: one query, `positives` positives and as many negatives.
        mined_negatives: Hard negatives added for each place. Every epoch mines them by describing all the frames.
    """

    places: int = 16
    positives: int = 2
    batches_per_epoch: int | None = None
    variants: int | None = None
    one_query: bool = False
    mined_negatives: int | None = None

    def __post_init__(self) -> None:
        require_positive(self, "places", "positives", "batches_per_epoch", "variants", "mined_negatives")

    def batches(self, anchors: int) -> int:
        """The length of an epoch, if this many frames can be drawn as places."""
        return self.batches_per_epoch or -(-anchors // (1 if self.one_query else self.places * (1 + self.positives)))

    def frames_a_batch(self, anchors: int) -> int:
        """The size of a batch in which every place has all the positives and negatives that are asked for."""
        a_place = 1 + self.positives + (self.mined_negatives or 0)
        return a_place + self.positives if self.one_query else min(self.places, anchors) * a_place


@dataclass(frozen=True)
class Conditions:
    """One training drive's frames in each weather that they are `seen` in, and as they are when it is `clear`."""

    seen: Sequence[Drive]
    clear: Drive

    def kept_in(self, memory: ScanMemory) -> "Conditions":
        clear = memory.wrap(self.clear)
        return Conditions([clear if drive is self.clear else memory.wrap(drive) for drive in self.seen], clear)


class TrainingBatches(Batches):
    """Batches that depend only on the seed, the epoch and the step, so that a resumed run repeats them."""

    def __init__(
        self,
        conditions: Sequence[Conditions],
        labels: TrainingLabels,
        sampling: Sampling,
        augmentation: Augmentation,
        preprocess: Preprocessor,
        seed: int,
        with_clear: bool = False,
    ) -> None:
        drives = [each.clear for each in conditions]
        self.labels, self.sampling, self.augmentation = labels, sampling, augmentation
        self.preprocess, self.seed, self.with_clear = preprocess, seed, with_clear
        if augmentation:  # Augmented inputs are not cached, so the scans are kept in memory instead.
            memory = ScanMemory(_SCAN_MEMORY)
            conditions = [each.kept_in(memory) for each in conditions]
        self.frames = [(each, index) for each in conditions for index in range(len(each.clear))]
        if sampling.variants and augmentation.stretch:
            raise ConfigError("A stretch is drawn anew for each batch, so it cannot go with `sampling.variants=`.")
        # With augmentation, a frame that has no positive uses another view of itself as one.
        self.anchors = np.flatnonzero((np.diff(labels.positives.indptr) > 0) | bool(augmentation))
        if not any(len(self._negatives_of(anchor)) for anchor in self.anchors.tolist()):
            raise DataError(
                f"{', '.join(drive.name for drive in drives)}: none of the {len(self.frames)} training frames has "
                "both a positive and a negative. Use more data, or change the radii under `labels=`."
            )
        self.mined = torch.full((len(self.frames), sampling.mined_negatives or 0), NONE, dtype=torch.int32)
        if sampling.mined_negatives:
            self.mined.share_memory_()  # The trainer fills it before each epoch, and loader workers outlive an epoch.

    def __len__(self) -> int:
        return self.sampling.batches(len(self.anchors))

    def batch(self, epoch: int, step: int, share: Share = _WHOLE) -> Batch:
        """With a `share`, only its frames are loaded, and `gather_batch` then joins the ranks' parts."""
        rng = np.random.default_rng([self.seed, epoch, step + 1])
        frames = self._draw_frames(epoch, step, rng)
        stretch = self.augmentation.draw_stretch(rng)
        versions = [(frame, *self._draw_version(frame, rng)) for frame in frames]
        loaded = [self._load(*version, stretch) for version in versions[share.of(len(frames))]]
        batch = stack_inputs([seen for seen, _ in loaded], self.preprocess)
        batch["repeats"] = torch.tensor(not self.augmentation or self.sampling.variants is not None)
        batch["seeds"] = torch.from_numpy(rng.integers(2**62, size=len(frames)))  # for a method's own noise
        batch |= {"frames": torch.from_numpy(frames), "worlds": torch.from_numpy(self.labels.worlds[frames])}
        # As a tensor it would be cast to the trainer's precision, which is too coarse for UTM coordinates.
        batch["T_world_lidar"] = np.stack([self._pose(frame, variant) for frame, variant, _ in versions])
        if self.with_clear:
            targets = stack_inputs([clear for _, clear in loaded], self.preprocess)
            batch |= {"clear": targets["inputs"], "usable": batch["usable"] & targets["usable"]}
            batch["unusable"] += targets["unusable"]
        labelled = ~torch.eye(len(frames), dtype=torch.bool)
        if self.sampling.one_query:
            labelled[1:] = False
        positive, negative = map(torch.from_numpy, self.labels.between(frames, frames))
        batch |= {"positive": positive & labelled, "negative": negative & labelled}
        return _without_unusable_pairs(batch) if share == _WHOLE else batch

    def _draw_version(self, frame: int, rng: np.random.Generator) -> tuple[int, int]:
        """Numbers that choose a frame's augmentation and its weather."""
        variant = int(rng.integers(self.sampling.variants or 2**31))
        return variant, frame + variant if self.augmentation else int(rng.integers(2**31))

    def _view_rng(self, frame: int, variant: int) -> np.random.Generator:
        return np.random.default_rng([self.seed, frame, variant])

    def _pose(self, frame: int, variant: int) -> np.ndarray:
        """The pose of the viewpoint that `_load` shows, which is the augmentation's first draw."""
        conditions, index = self.frames[frame]
        T_view_lidar = self.augmentation.draw_viewpoint(self._view_rng(frame, variant))
        return conditions.clear.T_world_lidar[index] @ np.linalg.inv(T_view_lidar)

    def _load(self, frame: int, variant: int, weather: int, stretch: np.ndarray) -> tuple[Input, Input]:
        """A frame in some weather and, if wanted, in clear weather, both from the same random viewpoint."""
        conditions, index = self.frames[frame]
        drive = conditions.seen[weather % len(conditions.seen)]

        def augment(original: Frame) -> Frame:
            return augmented_frame(original, self.augmentation, stretch, self._view_rng(frame, variant))

        change = augment if self.augmentation else None
        seen = load_input(drive, index, self.preprocess, change)
        if not self.with_clear or drive is conditions.clear:
            return seen, seen
        return seen, load_input(conditions.clear, index, self.preprocess, change)

    def _draw_frames(self, epoch: int, step: int, rng: np.random.Generator) -> np.ndarray:
        def some(frames: np.ndarray) -> np.ndarray:
            return rng.choice(frames, min(len(frames), self.sampling.positives), replace=False)

        count = 1 if self.sampling.one_query else min(self.sampling.places, len(self.anchors))
        order = _epoch_order(self.seed, epoch, len(self.anchors))
        anchors = self.anchors[order.take(range(step * count, (step + 1) * count), mode="wrap")]
        positives = (self.labels.positives_of(anchor) for anchor in anchors)
        frames = [anchors, *(some(found) if len(found) else [a] for a, found in zip(anchors, positives, strict=True))]
        if self.sampling.one_query:
            frames.append(some(self._negatives_of(anchors[0])))
        mined = self.mined.numpy()[anchors]
        return np.concatenate([*frames, mined[mined != NONE]])

    def _negatives_of(self, frame: int) -> np.ndarray:
        """The frame's negatives in its own world. It cannot be confused with frames of other worlds."""
        others = np.flatnonzero(self.labels.worlds == self.labels.worlds[frame])
        return others[self.labels.between(np.array([frame]), others)[1][0]]


def gather_batch(part: Batch, device: torch.device, padding: float | None = None) -> Batch:
    """The whole batch, from the part that each rank has loaded."""
    frames = len(part["positive"])
    if padding is not None:
        varying = [name for name in ("inputs", "clear") if name in part]
        part = part | {name: _padded_alike(part[name].to(device), padding) for name in varying}
    whole = {name: gathered(part[name].to(device), frames) for name in _PER_FRAME_KEYS if name in part}
    return _without_unusable_pairs(part | whole)


def _padded_alike(inputs: torch.Tensor, padding: float) -> torch.Tensor:
    """A rank's inputs, made as long as the longest of any rank."""
    longest = int(gathered(torch.tensor([inputs.shape[1]], device=inputs.device), Share.own().ranks).max())
    return pad(inputs, (0, 0) * (inputs.ndim - 2) + (0, longest - inputs.shape[1]), value=padding)


def _without_unusable_pairs(batch: Batch) -> Batch:
    usable = batch["usable"][:, None] & batch["usable"]
    return batch | {name: batch[name].to(usable.device) & usable for name in ("positive", "negative")}


@lru_cache(1)
def _epoch_order(seed: int, epoch: int, count: int) -> np.ndarray:
    return np.random.default_rng([seed, epoch]).permutation(count)
