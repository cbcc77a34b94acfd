"""Scoring retrieval at the end of validation and test, and saving descriptors after prediction."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, cast

import numpy as np
from lightning import LightningModule, Trainer
from tqdm import tqdm

from callbacks.figures import TrainingFigures, draw_inputs, log_curve
from callbacks.gathering import DescriptorGatherer, take_rows
from callbacks.report import write_report
from callbacks.results import WEATHER_KEYS, by_weather, headline, provenance
from placerec.errors import ConfigError
from placerec.methods.base import Method
from placerec.methods.interface import Data, Results, data_of
from placerec.methods.training_free import FourierDescriptor
from placerec.reporting.arrays import candidate_arrays, curve_arrays
from placerec.reporting.outcome import DEPTH, Outcome
from placerec.retrieval.evaluation import Evaluation, evaluate, metric_names, random_recall
from placerec.retrieval.index import Candidates
from placerec.retrieval.protocol import Protocol
from placerec.retrieval.reranking import Answer, Reranker, pose_metrics, rerank_query, reranked_recalls
from placerec.training.ranks import from_all_ranks
from placerec.training.results import CANDIDATES_FILE, CURVES_FILE, VALIDATION, ResultFolder
from placerec.training.runs import DESCRIPTORS_FILE


@dataclass
class _Scored:
    """One evaluation set, once it has been searched."""

    protocol: Protocol
    evaluation: Evaluation
    metrics: dict[str, float]
    is_partial: bool
    answers: list[Answer] = field(default_factory=list)  # from re-ranking

    def outcome(self) -> Outcome:
        return Outcome.of(self.protocol, self.evaluation, self.answers)


class RetrievalEvaluation(DescriptorGatherer):
    """Logs each evaluation set's metrics as `<set>/<metric>`, and the headline's means over the sets as `<metric>`.

    Args:
        recall_at: The N of Recall@N, beside 1 and 5.
        verify: In `test`, locate each query in a map of its database as `locate` does, and score the poses. This
            takes the place of the method's own second stage.
        report: Write report.html after `test`, and draw inputs and validation's figures into TensorBoard.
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
            raise ConfigError(f"`yaw_queries=` must be 0 or more, not {yaw_queries}.")
        self._figures = TrainingFigures()
        self.recall_at = sorted({1, 5, *recall_at})
        if self.recall_at[0] < 1:
            raise ConfigError(f"`recall_at=` must hold numbers from 1 up, not {self.recall_at[0]}.")
        self.results: Results = {}

    def logged_keys(self, data: Data) -> set[str]:
        """The figures that validation logs, and so can be monitored. The datamodule must have been set up."""
        names = metric_names(self.recall_at)
        sets = [f"{protocol.name}/{name}" for protocol in data.protocols for name in names if len(data.protocols) > 1]
        weathers = [f"{weather}/{key}" for weather in by_weather(data.protocols) for key in WEATHER_KEYS]
        return {f"val/{key}" for key in (*names, *sets, *weathers)}

    def on_train_batch_start(self, trainer: Trainer, pl_module: LightningModule, batch: Any, batch_idx: int) -> None:
        if self.report and trainer.global_step == batch_idx == 0:
            draw_inputs(trainer, batch)

    def on_validation_epoch_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        descriptors = self.gather(trainer)
        if trainer.sanity_checking:
            return
        sets = self._score(trainer, cast(Method, pl_module), "val", descriptors)
        if trainer.state.fn != "fit" and trainer.is_global_zero:
            self._save(ResultFolder(Path(trainer.default_root_dir) / VALIDATION), sets)
        if self.report:
            self._figures.add(trainer, [each.outcome() for each in sets])

    def on_train_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self._figures.draw(trainer)

    def on_test_epoch_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        method, descriptors = cast(Method, pl_module), self.gather(trainer)
        sets, folder = self._score(trainer, method, "test", descriptors), ResultFolder(Path(trainer.default_root_dir))
        if trainer.is_global_zero:
            self._save(folder, sets)
        if self.report:
            outcomes = [each.outcome() for each in sets]
            write_report(folder, trainer, method, self.results, outcomes, descriptors, self.yaw_queries)

    def on_predict_epoch_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        descriptors, frames = self.gather(trainer), data_of(trainer).evaluation_frames
        data_of(trainer).completeness()  # This raises an error if many files are broken.
        if trainer.is_global_zero:
            arrays = {
                "descriptors": descriptors,
                "drives": [drive.name for drive, _ in frames],
                "names": [drive.names[index] for drive, index in frames],
                "T_world_lidar": [drive.T_world_lidar[index] for drive, index in frames],
            }
            if (method := cast(Method, pl_module)).own_distance:
                arrays["distance"] = method.name  # Euclidean distances between these descriptors would mislead.
            ResultFolder(Path(trainer.default_root_dir)).write_arrays(DESCRIPTORS_FILE, arrays)

    def reranker(self, method: Method) -> Reranker | None:
        if not self.verify:
            return method.reranker()
        from placerec.localization.scoring import Verifier

        return Verifier(by_signature=isinstance(method.preprocess, FourierDescriptor))

    def _rerank(self, trainer: Trainer, reranker: Reranker, protocol: Protocol, candidates: Candidates) -> list[Answer]:
        """The ranks share the queries that have a true match. No other query can change a recall."""
        own = np.flatnonzero(protocol.has_match)[trainer.global_rank :: trainer.world_size].tolist()
        progress = tqdm(own, f"Re-ranking {protocol.name}", unit="query", delay=1, disable=not trainer.is_global_zero)
        return from_all_ranks(trainer, [rerank_query(reranker, protocol, candidates, query) for query in progress])

    def _score_set(
        self, trainer: Trainer, protocol: Protocol, descriptors: np.ndarray, reranker: Reranker | None
    ) -> _Scored:
        data, searchable, has_match = data_of(trainer), protocol.searchable, protocol.has_match
        database, queries = (
            take_rows(descriptors, data.evaluation_rows(d)) for d in (protocol.database, protocol.queries)
        )
        shortlist = reranker.depth if reranker else 1
        distance = cast(Method, trainer.lightning_module).own_distance
        evaluation = evaluate(
            database, queries, searchable, protocol.truth, self.recall_at, shortlist, has_match, distance
        )
        is_partial = protocol.partial or any(np.isnan(side[:, 0]).any() for side in (database, queries))
        # Recall@1% looks at more candidates than are worth keeping for every set.
        evaluation = replace(evaluation, candidates=evaluation.candidates.first(max(shortlist, DEPTH, *self.recall_at)))
        scored = _Scored(protocol, evaluation, dict(evaluation.metrics), is_partial)
        if reranker:
            scored.answers = self._rerank(trainer, reranker, protocol, evaluation.candidates)
            scored.metrics |= reranked_recalls(protocol, scored.answers, self.recall_at)
            if self.verify or any(answer.T_best_query is not None for answer in scored.answers):
                scored.metrics |= pose_metrics(protocol, scored.answers)
        for n in (1, 5):
            scored.metrics[f"recall@{n}_random"] = random_recall(searchable, protocol.truth, has_match, n)
        return scored

    def _score(self, trainer: Trainer, method: Method, stage: str, descriptors: np.ndarray) -> list[_Scored]:
        """Log the metrics, and keep them in `results`."""
        data, reranker = data_of(trainer), self.reranker(method) if stage == "test" else None
        sets = [self._score_set(trainer, protocol, descriptors, reranker) for protocol in data.protocols]
        means = headline(data.protocols, {each.protocol.name: each.metrics for each in sets})
        per_set = {
            f"{each.protocol.name}/{key}": value
            for each in sets
            for key, value in (each.metrics | {"queries": each.evaluation.queries, "partial": each.is_partial}).items()
        }
        completeness = data.completeness([answer.broken for each in sets for answer in each.answers if answer.broken])
        in_headline = [each for each in sets if each.protocol.in_headline]
        self.results = {
            **(provenance(method, data) if trainer.state.fn != "fit" else {}),
            **means,
            "queries": sum(each.evaluation.queries for each in in_headline),
            **completeness,
            "partial": completeness["partial"] or any(each.is_partial for each in in_headline),
            **per_set,
        }
        # Every rank holds the same figures, so the reduction that Lightning asks for is their maximum.
        for key, value in (means | per_set if len(sets) > 1 else means).items():
            method.log(f"{stage}/{key}", float(value), prog_bar=key == "recall@1", sync_dist=True, reduce_fx="max")
        for each in sets:
            log_curve(trainer, f"{stage}/{each.protocol.name}/pr_curve", each.evaluation.curve)
        return sets

    def _save(self, folder: ResultFolder, sets: Sequence[_Scored]) -> None:
        candidates: dict[str, np.ndarray] = {}
        curves: dict[str, np.ndarray] = {}
        for each in sets:
            found = candidate_arrays(each.protocol, each.evaluation, each.answers, max(DEPTH, *self.recall_at))
            prefix = each.protocol.name
            candidates |= {f"{prefix}/{name}": array for name, array in found.items()}
            curves |= {f"{prefix}/{name}": array for name, array in curve_arrays(each.evaluation, found).items()}
        folder.write_metrics(self.results)
        folder.write_arrays(CANDIDATES_FILE, candidates)
        folder.write_arrays(CURVES_FILE, curves)
