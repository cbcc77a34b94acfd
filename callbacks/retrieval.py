"""Scoring retrieval at the end of validation and test, and saving descriptors after prediction."""

import json
import logging
from collections import defaultdict
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import cast

import numpy as np
from lightning import LightningModule, Trainer
from tqdm import tqdm

from callbacks.gathering import DescriptorGatherer, datamodule, from_all_ranks, rows_of
from callbacks.report import TrainingFigures, tensorboard_writers, write_report
from placerec.errors import ConfigError
from placerec.files import replacing
from placerec.methods.base import Method
from placerec.reporting.outcome import Outcome
from placerec.retrieval.evaluation import evaluate
from placerec.retrieval.index import Candidates
from placerec.retrieval.metrics import Curve
from placerec.retrieval.protocol import Protocol
from placerec.retrieval.reranking import Answer, Reranker, rerank_query, reranking_metrics
from placerec.runs import DESCRIPTORS_FILE, METRICS_FILE, REPORT_FILE

log = logging.getLogger("placerec")

_CURVE_POINTS = 127  # TensorBoard's most


class RetrievalEvaluation(DescriptorGatherer):
    """Logs each evaluation set's metrics as `<set>/<metric>`, and their mean over the sets as `<metric>`.

    Args:
        recall_at: The N of Recall@N, beside 1 and 5.
        verify: In `test`, re-rank by geometric verification, in the place of the method's own second stage, and
            score the poses.
        report: Write report.html after `test`, and draw validation's figures into TensorBoard.
        yaw_queries: How many queries the report's yaw sweep turns. Null: as many as add a tenth to the frames that
            `test` describes, within bounds. 0: no sweep.
    """

    def __init__(
        self,
        recall_at: Sequence[int] = (10, 20),
        verify: bool = False,
        report: bool = True,
        yaw_queries: int | None = None,
    ) -> None:
        super().__init__()
        self.verify, self.report, self.yaw_queries = verify, report, yaw_queries
        if (yaw_queries or 0) < 0:
            raise ConfigError(f"yaw_queries must be 0 or more, not {yaw_queries}.")
        self._figures = TrainingFigures()
        self.recall_at = sorted({1, 5, *recall_at})
        if self.recall_at[0] < 1:
            raise ConfigError(f"recall_at must hold numbers from 1 up, not {self.recall_at[0]}.")
        self.results: dict[str, float | int | bool | str] = {}

    def gather(self, trainer: Trainer) -> np.ndarray:
        datamodule(trainer).pool_unusable(partial(from_all_ranks, trainer))
        return super().gather(trainer)

    def on_validation_epoch_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        descriptors = self.gather(trainer)
        if not trainer.sanity_checking and (outcomes := self._score(trainer, pl_module, "val", descriptors)):
            self._figures.add(trainer, outcomes)

    def on_train_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self._figures.draw(trainer)

    def on_test_epoch_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        descriptors = self.gather(trainer)
        outcomes = self._score(trainer, pl_module, "test", descriptors)
        if trainer.is_global_zero:
            (Path(trainer.default_root_dir) / REPORT_FILE).unlink(missing_ok=True)  # it shows the earlier figures
            with replacing(Path(trainer.default_root_dir) / METRICS_FILE) as scratch:
                scratch.write_text(json.dumps(self.results, indent=2) + "\n")
        if self.report:
            write_report(trainer, cast(Method, pl_module), self.results, outcomes, descriptors, self.yaw_queries)

    def on_predict_epoch_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        descriptors, frames = self.gather(trainer), datamodule(trainer).described.frames
        if trainer.is_global_zero:
            with replacing(Path(trainer.default_root_dir) / DESCRIPTORS_FILE) as scratch:
                np.savez(
                    scratch,
                    descriptors=descriptors,
                    drives=[drive.name for drive, _ in frames],
                    names=[drive.names[index] for drive, index in frames],
                    T_world_lidar=[drive.T_world_lidar[index] for drive, index in frames],
                )

    def reranker(self, method: Method) -> Reranker | None:
        if not self.verify:
            return method.reranker()
        from placerec.localization.reranker import GeometricReranker

        return GeometricReranker(refine=True)

    def _rerank(self, trainer: Trainer, reranker: Reranker, protocol: Protocol, candidates: Candidates) -> list[Answer]:
        """The ranks share the queries that have a true match. No other query can change a recall."""
        own = np.flatnonzero(protocol.has_match)[trainer.global_rank :: trainer.world_size].tolist()
        progress = tqdm(own, f"Re-ranking {protocol.name}", unit="query", delay=1, disable=not trainer.is_global_zero)
        answers = from_all_ranks(trainer, [rerank_query(reranker, protocol, candidates, query) for query in progress])
        datamodule(trainer).unusable.add_files(answer.broken for answer in answers if answer.broken)
        return answers

    def _score(
        self, trainer: Trainer, pl_module: LightningModule, stage: str, descriptors: np.ndarray
    ) -> list[Outcome]:
        """Log the metrics and keep them in `results`. With `report`, return what became of each set's queries."""
        data, method = datamodule(trainer), cast(Method, pl_module)
        reranker = self.reranker(method) if stage == "test" else None
        # In `fit` the figures only compare checkpoints, which lower bounds near 0 could not.
        assumes_worst = data.unusable.any_broken and trainer.state.fn != "fit"
        if assumes_worst and trainer.is_global_zero:
            log.warning(
                "Some files are broken, so the figures are lower bounds: a broken database frame counts as every "
                "query's first answer, and a wrong one. The keys that end in _readable leave those frames out. "
                "Restore or remove the files to get plain figures."
            )
        by_set, outcomes = {}, []
        for protocol in data.protocols:
            database, queries = (
                rows_of(descriptors, data.described.numbers_of(drive))
                for drive in (protocol.database, protocol.queries)
            )
            shortlist = reranker.depth if reranker else 1
            score = partial(evaluate, database, queries, protocol.searchable, protocol.truth, self.recall_at)
            forfeited = data.unusable.forfeited_ranks(protocol) if assumes_worst else None
            evaluation = readable = score(shortlist, protocol.has_match, forfeited)
            metrics = evaluation.metrics
            if assumes_worst:
                readable = score(shortlist, protocol.has_match)
                metrics = metrics | {f"{key}_readable": value for key, value in readable.metrics.items()}
            answers = self._rerank(trainer, reranker, protocol, evaluation.candidates) if reranker else []
            if answers:
                metrics = metrics | reranking_metrics(protocol, answers, self.recall_at)
            if self.report:
                outcomes.append(Outcome.of(protocol, readable, answers))
            is_partial = protocol.partial or any(np.isnan(side[:, 0]).any() for side in (database, queries))
            by_set[protocol.name] = metrics | {"queries": evaluation.queries, "partial": is_partial}
            _log_curve(trainer, f"{stage}/{protocol.name}/pr_curve", evaluation.curve)

        means = {key: float(np.mean([result[key] for result in by_set.values()])) for key in metrics}
        means |= _recall_by_weather(data.protocols, by_set)
        per_set = {f"{name}/{key}": value for name, result in by_set.items() for key, value in result.items()}
        self.results = {
            **means,
            "queries": sum(result["queries"] for result in by_set.values()),
            "unusable_frames": data.unusable.count,
            "partial": (stage == "test" and data.lacks_test_data)
            or data.unusable.any_broken
            or any(result["partial"] for result in by_set.values()),
            "synthetic": data.synthetic,
            **method.result_labels(),
            **per_set,
        }
        # Every rank holds the same figures, so the reduction that Lightning asks for is their maximum.
        for key, value in (means | per_set if len(by_set) > 1 else means).items():
            pl_module.log(f"{stage}/{key}", float(value), prog_bar=key == "recall@1", sync_dist=True, reduce_fx="max")
        return outcomes


def _recall_by_weather(protocols: Sequence[Protocol], by_set: dict[str, dict]) -> dict[str, float]:
    """Recall@1 and @5, averaged over the sets of each weather, and as `adverse` over all that are not clear."""
    groups = defaultdict(list)
    for protocol in protocols:
        if protocol.weather:
            groups[protocol.weather].append(by_set[protocol.name])
        if protocol.weather not in (None, "clear"):
            groups["adverse"].append(by_set[protocol.name])
    return {
        f"{weather}/{key}": float(np.mean([result[key] for result in results]))
        for weather, results in groups.items()
        for key in ("recall@1", "recall@5")
    }


def _log_curve(trainer: Trainer, tag: str, curve: Curve) -> None:
    # TensorBoard lists a curve from its most lenient threshold to its strictest.
    points = np.linspace(len(curve.thresholds) - 1, 0, _CURVE_POINTS).round().astype(int)
    counts = (curve.true_positives, curve.false_positives, curve.true_negatives, curve.false_negatives)
    series = [values.numpy()[points] for values in (*counts, curve.precision, curve.recall)]
    for writer in tensorboard_writers(trainer):
        writer.add_pr_curve_raw(tag, *series, trainer.global_step, _CURVE_POINTS)
