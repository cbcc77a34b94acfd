"""Running the yaw sweep after a test, and writing report.html."""

import logging
from collections import defaultdict
from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np
from lightning import Trainer
from tqdm import tqdm

from callbacks.gathering import take_rows
from callbacks.results import is_untrained
from datamodules.loading.frames import load_input, stack_inputs
from placerec.datasets.drive import Drive
from placerec.methods.base import Method
from placerec.methods.interface import data_of
from placerec.methods.stored_descriptors import StoredDescriptors
from placerec.reporting import yaw
from placerec.reporting.outcome import Outcome
from placerec.reporting.page import Report
from placerec.training.ranks import from_all_ranks
from placerec.training.results import ResultFolder
from placerec.training.runs import CONFIG_FILE, REPORT_FILE, config_of

log = logging.getLogger("placerec")


def write_report(
    folder: ResultFolder,
    trainer: Trainer,
    method: Method,
    results: dict[str, Any],
    outcomes: Sequence[Outcome],
    descriptors: np.ndarray,
    yaw_queries: int | None,
) -> None:
    """Every rank must call this, since they share the yaw sweep. Rank 0 writes the page."""
    sweep: yaw.Sweep | str
    if method.cameras:
        sweep = "It does not apply to a method that looks through cameras: an image cannot be turned as a scan can."
    elif isinstance(method, StoredDescriptors):
        sweep = "It needs the method itself, and these descriptors come from a file."
    elif yaw_queries == 0:
        sweep = "It was left out, as --evaluation.yaw_queries is 0."
    else:
        sweep = _sweep(trainer, method, outcomes, descriptors, yaw_queries)
    if not trainer.is_global_zero:
        return
    run = folder.path
    config = config_of(run) if (run / CONFIG_FILE).is_file() else {}
    title, untrained = method.title or results["method"], is_untrained(method)
    page = Report(run.name, title, results, outcomes, sweep, config, untrained, method.cameras).html()
    folder.write(REPORT_FILE, page)
    log.info(f"Report: {run / REPORT_FILE}")


def _sweep(
    trainer: Trainer, method: Method, outcomes: Sequence[Outcome], descriptors: np.ndarray, size: int | None
) -> yaw.Sweep:
    data = data_of(trainer)
    clear = [outcome for outcome in outcomes if outcome.protocol.weather in (None, "clear")] or outcomes
    sample = yaw.spread_sample(clear, size or yaw.sample_size(method.is_quick, len(data.evaluation_frames)))
    own = sample[trainer.global_rank :: trainer.world_size]
    described = []
    for number, query in tqdm(own, "Yaw sweep", unit="query", delay=1, disable=not trainer.is_global_zero):
        queries = clear[number].protocol.queries
        views = np.full((len(yaw.ANGLES), descriptors.shape[1]), np.nan, np.float32)
        # A query without a descriptor stays a miss at every angle.
        if not np.isnan(descriptors[data.evaluation_rows(queries.select(np.array([query]))), 0]).any():
            _describe_turned(trainer, method, queries, query, views)
        described.append((number, query, views))

    by_set: dict[int, dict[int, np.ndarray]] = defaultdict(dict)
    for number, query, views in sorted(from_all_ranks(trainer, described), key=lambda item: item[:2]):
        by_set[number][query] = views
    right = []
    for number, turned in by_set.items():
        protocol = clear[number].protocol
        database = take_rows(descriptors, data.evaluation_rows(protocol.database))
        views = np.stack(list(turned.values()))
        right.append(yaw.right_when_turned(protocol, database, list(turned), views, method.own_distance))
    return yaw.Sweep(np.concatenate(right), sum(len(outcome.queries) for outcome in clear))


def _describe_turned(trainer: Trainer, method: Method, drive: Drive, index: int, views: np.ndarray) -> None:
    """Fill the rows of `views` for the angles at which the frame is usable."""
    turns = [partial(yaw.turned, R_view_lidar=rotation) for rotation in yaw.yaw_rotations(drive)]
    batch_size = data_of(trainer).batch_size
    for start in range(0, len(turns), batch_size):
        inputs = [load_input(drive, index, method.preprocess, turn) for turn in turns[start : start + batch_size]]
        batch = stack_inputs(inputs, method.preprocess)
        on_device = trainer.precision_plugin.convert_input(batch["inputs"].to(method.device))
        outputs = method.predict_step({"inputs": on_device}).float().cpu()
        views[start + np.flatnonzero(batch["usable"])] = outputs[batch["usable"]].numpy()
