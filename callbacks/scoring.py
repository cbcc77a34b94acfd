"""One evaluation set's search, and its metrics at each stage and radius."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace

import numpy as np
from lightning import Trainer
from tqdm import tqdm

from callbacks.gathering import take_rows
from placerec.methods.interface import data_of
from placerec.reporting.outcome import DEPTH, Outcome
from placerec.retrieval.evaluation import Evaluation, Ranking, random_recall
from placerec.retrieval.index import Candidates, Distance
from placerec.retrieval.protocol import Protocol
from placerec.retrieval.reranking import Answer, Reranker, pose_metrics, recalls_of, rerank_query
from placerec.retrieval.sequences import VOTES, match_sequences
from placerec.training.ranks import from_all_ranks


@dataclass
class Scored:
    """One evaluation set, once it has been searched."""

    protocol: Protocol
    evaluation: Evaluation
    is_partial: bool
    metrics: dict[str, float] = field(default_factory=dict)
    counts: dict[str, int] = field(default_factory=dict)  # of the queries with a true match, at each radius
    stages: dict[str, list[Answer]] = field(default_factory=dict)  # later rankings, by the ending of their keys

    def outcome(self) -> Outcome:
        return Outcome.of(self.protocol, self.evaluation, self.stages.get("_reranked", ()))


@dataclass(frozen=True)
class Scorer:
    trainer: Trainer
    recall_at: Sequence[int]
    distance: Distance | None = None
    reranker: Reranker | None = None
    scores_poses: bool = False  # even if no query gets one
    radii: Sequence[float] = ()
    sequence: float | None = None  # metres

    def __call__(self, protocol: Protocol, descriptors: np.ndarray) -> Scored:
        rows = data_of(self.trainer).evaluation_rows
        database, queries = (take_rows(descriptors, rows(side)) for side in (protocol.database, protocol.queries))
        shortlist = max(self.reranker.depth if self.reranker else 1, VOTES if self.sequence else 1)
        ranking = Ranking.of(database, queries, protocol.searchable, self.recall_at, shortlist, self.distance)
        # Recall@1% looks at more candidates than are worth keeping for every set.
        kept = ranking.candidates.first(max(shortlist, DEPTH, *self.recall_at))
        evaluation = replace(ranking.judged(protocol.truth, protocol.has_match), candidates=kept)
        is_partial = protocol.partial or any(np.isnan(side[:, 0]).any() for side in (database, queries))

        tasks = {"": protocol} | {f"_within_{radius:g}m": protocol.within(radius) for radius in self.radii}
        # A query without a true match cannot change a recall, so the later stages leave it out.
        counted = np.flatnonzero(np.any([task.has_match for task in tasks.values()], axis=0))
        stages = {"_reranked": self._rerank(self.reranker, protocol, kept, counted)} if self.reranker else {}
        if self.sequence:
            stages["_sequence"] = match_sequences(protocol, kept, ~np.isnan(database[:, 0]), counted, self.sequence)

        scored = Scored(protocol, evaluation, is_partial, stages=_among(stages, protocol))
        for ending, task in tasks.items():
            scored.counts[f"queries{ending}"] = int(task.has_match.sum())
            if task.has_match.any():
                metrics = dict((ranking.judged(task.truth, task.has_match) if ending else evaluation).metrics)
                for stage, answers in _among(stages, task).items():
                    metrics |= {key + stage: value for key, value in recalls_of(task, answers, self.recall_at).items()}
                scored.metrics |= {key + ending: value for key, value in metrics.items()}
        answers = scored.stages.get("_reranked", [])
        if self.scores_poses or any(answer.T_best_query is not None for answer in answers):
            scored.metrics |= pose_metrics(protocol, answers)
        for n in (1, 5):
            chance = random_recall(protocol.searchable, protocol.truth, protocol.has_match, n)
            scored.metrics[f"recall@{n}_random"] = chance
        return scored

    def _rerank(self, reranker: Reranker, protocol: Protocol, found: Candidates, queries: np.ndarray) -> list[Answer]:
        """The ranks share the queries."""
        trainer = self.trainer
        own = queries[trainer.global_rank :: trainer.world_size].tolist()
        progress = tqdm(own, f"Re-ranking {protocol.name}", unit="query", delay=1, disable=not trainer.is_global_zero)
        return from_all_ranks(trainer, [rerank_query(reranker, protocol, found, query) for query in progress])


def _among(stages: dict[str, list[Answer]], protocol: Protocol) -> dict[str, list[Answer]]:
    """The answers to the queries that have a true match."""
    has_match = protocol.has_match
    return {stage: [each for each in answers if has_match[each.query]] for stage, answers in stages.items()}
