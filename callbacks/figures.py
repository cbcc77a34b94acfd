"""What TensorBoard shows beside the numbers: network inputs, retrieved examples, curves and routes."""

import time
from collections.abc import Sequence
from typing import Any

import numpy as np
from lightning import Trainer
from lightning.pytorch.loggers import TensorBoardLogger

from placerec.methods.preprocessing import Preprocessor
from placerec.reporting import charts
from placerec.reporting.mosaics import input_mosaic, retrieval_mosaic
from placerec.reporting.outcome import Outcome, by_heading
from placerec.reporting.route import route_chart
from placerec.retrieval.metrics import Curve

_SECONDS_BETWEEN_DRAWINGS, _MAX_ROUTES, _MAX_INPUTS = 120, 4, 4
_CURVE_POINTS = 127  # the most that TensorBoard takes


class TrainingFigures:
    """Draws figures for the first and the last validation, and in between at most once every two minutes."""

    def __init__(self) -> None:
        self._undrawn: tuple[Sequence[Outcome], bool, bool, int] | None = None  # what was added last, and its step
        self._drawn_at = -np.inf

    def add(self, trainer: Trainer, outcomes: Sequence[Outcome], has_curves: bool, has_all_sets: bool) -> None:
        """Precision needs every query, and recall by heading every set. Without those they are not drawn."""
        self._undrawn = outcomes, has_curves, has_all_sets, trainer.global_step
        if time.monotonic() - self._drawn_at >= _SECONDS_BETWEEN_DRAWINGS:
            self.draw(trainer)

    def draw(self, trainer: Trainer) -> None:
        """Draw the latest validation, unless that has been done."""
        if not self._undrawn:
            return
        (outcomes, has_curves, has_all_sets, step), self._undrawn = self._undrawn, None
        for writer in tensorboard_writers(trainer):
            drawn = {
                "recall_at_n": charts.recall_chart(outcomes),
                **({"precision_recall": charts.precision_recall_chart(outcomes)} if has_curves else {}),
                **{f"{each.protocol.name}/route": route_chart(each) for each in outcomes[:_MAX_ROUTES]},
            }
            for tag, chart in drawn.items():
                writer.add_image(f"val/{tag}", chart.pixels(), step, dataformats="HWC")
            for each in outcomes[:_MAX_ROUTES]:
                if (mosaic := retrieval_mosaic(each)) is not None:
                    writer.add_image(f"val/{each.protocol.name}/query_retrieved_true", mosaic, step, dataformats="HWC")
            for group in by_heading(outcomes) if has_all_sets else ():
                if group.queries:
                    writer.add_scalar(f"val_recall@1_by_heading/{group.name}", group.at_1, step)
        self._drawn_at = time.monotonic()


def draw_inputs(trainer: Trainer, preprocess: Preprocessor, batch: dict[str, Any]) -> None:
    """Draw a training batch's first network inputs, and their clear-weather versions if the batch has them."""
    for writer in tensorboard_writers(trainer):
        for key in {"inputs", "clear"} & batch.keys():
            mosaic = input_mosaic(preprocess.pictures(batch[key][:_MAX_INPUTS].cpu().numpy()).astype(np.float32))
            writer.add_image(f"train/{key}", mosaic, trainer.global_step, dataformats="HWC")


def log_curve(trainer: Trainer, tag: str, curve: Curve) -> None:
    # TensorBoard lists a curve from its most lenient threshold to its strictest.
    points = np.linspace(len(curve.thresholds) - 1, 0, _CURVE_POINTS).round().astype(int)
    counts = (curve.true_positives, curve.false_positives, curve.true_negatives, curve.false_negatives)
    series = [values.numpy()[points] for values in (*counts, curve.precision, curve.recall)]
    for writer in tensorboard_writers(trainer):
        writer.add_pr_curve_raw(tag, *series, trainer.global_step, _CURVE_POINTS)


def tensorboard_writers(trainer: Trainer) -> list[Any]:
    """Only rank 0 has any."""
    loggers = trainer.loggers if trainer.is_global_zero else []
    return [logger.experiment for logger in loggers if isinstance(logger, TensorBoardLogger)]
