"""The work of a whole `fit` and `test`, from the frames that a job's datamodule would load and what each costs."""

import logging
import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import cache
from typing import Any

import numpy as np
from jsonargparse import ArgumentError, ArgumentParser, Namespace
from lightning import Callback, LightningDataModule, Trainer

from placerec.errors import PlacerecError
from placerec.methods.base import Method
from placerec.papers.reproduction.frame_work import BFLOAT16, FLOAT32, FrameWork, frame_work
from placerec.training.configs import DEFAULTS
from placerec.training.request import resolve

_DEFAULT_EPOCHS = 1000  # Lightning's, if nothing limits a fit


def count_work(arguments: Sequence[str], source: Sequence[str] | None, datamodules: dict[str, Any]) -> np.ndarray:
    """2×3: for `fit` and for `test`, the FLOPs in bfloat16 and in float32, and the images loaded.

    `source` holds the arguments of the job whose model is tested, if this one trains none.
    A command that cannot run, and will say why, has NaN. Jobs with the same data share one of the `datamodules`.
    """
    work = np.full((2, 3), np.nan)
    try:
        with _quietly():
            config, parts = _parsed(arguments)
            data = datamodules.setdefault(repr(config.data), parts.data)
            # Overlap takes hours to compute, so every frame within the rule's radius counts as a match.
            data.truth = replace(data.truth, min_overlap=None)
            data.setup("test" if source else "validate")
            precision = FLOAT32 if str(config.trainer.precision).startswith(("32", "64")) else BFLOAT16
            if frame := frame_work(parts.model, data.sensor, precision, _parsed(source)[1].model if source else None):
                if not source:
                    parts.evaluation.plan_validation({config.monitor}, data)
                    work[0] = _fit(frame, data, len(parts.evaluation.needed_rows(data)), config.trainer)
                    data.setup("test")
                work[1] = _test(frame, data)
    # jsonargparse turns a constructor's refusal into a ValueError, and a user's class may lack a member.
    except (PlacerecError, ArgumentError, ValueError, AttributeError):
        pass
    return work


def _fit(frame: FrameWork, data: Any, validated: int, trainer: Namespace) -> np.ndarray:
    drives, sampling = data.trained_drives, data.sampling
    frames = sum(map(len, drives))
    batches, limit = sampling.batches(frames), trainer.limit_train_batches
    if limit is not None:
        batches = min(batches, limit) if isinstance(limit, int) else max(1, int(limit * batches))
    ends = [trainer.max_steps * trainer.accumulate_grad_batches / max(1, batches)] if trainer.max_steps >= 0 else []
    ends += [trainer.max_epochs] if trainer.max_epochs not in (None, -1) else []
    epochs = min(ends, default=_DEFAULT_EPOCHS)
    trained = epochs * batches * sampling.frames_a_batch(frames)
    described = epochs // (trainer.check_val_every_n_epoch or 1) * validated
    described += epochs * frames * bool(sampling.mined_negatives)

    versions = sum(len(drive) * len(data.conditions(drive).seen) for drive in drives)
    distinct = min(trained, versions * ((sampling.variants or math.inf) if data.augmentation else 1)) + validated
    # What there is room for is encoded once, and the rest each time.
    stored = min(1, frame.storable_frames / distinct)
    encoded = stored * distinct + (1 - stored) * (trained + described)
    flops = trained * frame.training + described * frame.describing + encoded * frame.frozen_in_fit
    return np.append(flops, (trained + described) * frame.images)


def _test(frame: FrameWork, data: Any) -> np.ndarray:
    frames, queries = len(data.evaluation_frames), sum(int(each.has_match.sum()) for each in data.protocols)
    flops = frames * (frame.describing + frame.frozen_in_test) + queries * frame.reranking
    return np.append(flops, frames * frame.images)


def _parsed(arguments: Sequence[str]) -> tuple[Namespace, Namespace]:
    """The settings, and the objects that they make."""
    config = _parser().parse_args(resolve(["fit", *arguments]).arguments[1:])
    return config, _parser().instantiate(config)


@cache
def _parser() -> ArgumentParser:
    """It reads the arguments of `fit`, but makes no trainer and sets no seed."""
    parser = ArgumentParser(exit_on_error=False, default_config_files=[str(DEFAULTS)])
    parser.add_argument("--config", action="config")
    parser.add_class_arguments(Trainer, "trainer", instantiate=False)
    for name, kind in ("model", Method), ("data", LightningDataModule), ("evaluation", Callback):
        parser.add_subclass_arguments(kind, name)
    for name, default in ("seed_everything", None), ("ckpt_path", None), ("monitor", "val/recall@1"):
        parser.add_argument(f"--{name}", default=default)
    return parser


@contextmanager
def _quietly() -> Iterator[None]:
    """A datamodule reports on every drive that it reads."""
    logging.disable(logging.WARNING)
    try:
        yield
    finally:
        logging.disable(logging.NOTSET)
