"""Hard negatives: for each training frame, the other places that the model now finds most like it."""

from collections.abc import Iterable
from typing import cast

import numpy as np
import torch
from lightning import Trainer
from tqdm import tqdm

from datamodules.loading.frames import Batch, EvaluationBatches, FrameTable
from datamodules.loading.loaders import loader_of
from datamodules.loading.training_batches import NONE, TrainingBatches
from placerec.errors import PlacerecError
from placerec.methods.base import Method
from placerec.retrieval.index import Distance
from placerec.retrieval.matching import TrainingLabels
from placerec.training.ranks import from_all_ranks

_PAIRS_AT_ONCE = 2**23


def mine_negatives(batches: TrainingBatches, trainer: Trainer, batch_size: int, workers: int | None) -> None:
    """Fill `batches.mined`, from the frames as they are in clear weather and without augmentation."""
    table = FrameTable([])
    table.frames = [(conditions.clear, index) for conditions, index in batches.frames]
    loader = loader_of(EvaluationBatches(table, batches.preprocess, batch_size), trainer, workers)
    count, distances = batches.mined.shape[1], cast(Method, trainer.lightning_module).distances
    batches.mined[:] = torch.from_numpy(hardest_negatives(_describe(trainer, loader), batches.labels, count, distances))


def _describe(trainer: Trainer, batches: Iterable[Batch]) -> dict[int, np.ndarray]:
    """The descriptors of the usable frames in all ranks' batches, by number. Training goes on undisturbed."""
    method = trainer.lightning_module
    own: list[tuple[int, np.ndarray]] = []
    modes = {module: module.training for module in method.modules()}
    method.eval()
    with torch.no_grad():
        for batch in tqdm(batches, "Mining negatives", unit="batch", delay=2, disable=not trainer.is_global_zero):
            if isinstance(batch, PlacerecError):
                raise batch
            inputs, usable = trainer.precision_plugin.convert_input(batch["inputs"].to(method.device)), batch["usable"]
            descriptors = method.predict_step({"inputs": inputs}).float().cpu()
            own += zip(batch["frames"][usable].tolist(), descriptors[usable].numpy(), strict=True)
    for module, was_training in modes.items():
        module.training = was_training
    return dict(sorted(from_all_ranks(trainer, own), key=lambda item: item[0]))


def hardest_negatives(
    descriptors: dict[int, np.ndarray],
    labels: TrainingLabels,
    count: int,
    distances: Distance,
) -> np.ndarray:
    """frames × `count`: each frame's nearest negatives in the whole training set, nearest first."""
    mined = np.full((len(labels.worlds), count), NONE)
    frames, table = np.array(list(descriptors)), np.array(list(descriptors.values()))
    rows = max(1, _PAIRS_AT_ONCE // len(mined))
    for start in range(0, len(frames), rows):
        block = slice(start, start + rows)
        apart = np.where(labels.between(frames[block], frames)[1], distances(table[block], table), np.inf)
        nearest = torch.from_numpy(apart).topk(min(count, len(frames)), largest=False)
        found = np.where(nearest.values.isfinite(), frames[nearest.indices.numpy()], NONE)
        mined[frames[block], : found.shape[1]] = found
    return mined
