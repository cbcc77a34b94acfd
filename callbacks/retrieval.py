"""Scoring retrieval at the end of validation and test, and saving descriptors after prediction."""

import logging
from collections.abc import Collection, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, cast

import numpy as np
from lightning import LightningModule, Trainer

from callbacks.figures import TrainingFigures, draw_inputs, log_curve
from callbacks.gathering import DescriptorGatherer
from callbacks.report import write_report
from callbacks.results import WEATHER_KEYS, by_weather, headline, provenance
from callbacks.scoring import Scored, Scorer
from callbacks.validation_plan import ValidationPlan
from placerec.errors import ConfigError
from placerec.methods.base import Method
from placerec.methods.interface import Data, Results, data_of
from placerec.methods.training_free import FourierDescriptor
from placerec.reporting.arrays import candidate_arrays, curve_arrays
from placerec.reporting.outcome import DEPTH
from placerec.retrieval.evaluation import metric_names
from placerec.retrieval.exchange import frame_arrays
from placerec.retrieval.reranking import Reranker
from placerec.retrieval.sequences import MAX_LENGTH
from placerec.training.monitoring import watched_figures
from placerec.training.results import ResultFolder
from placerec.training.runs import CANDIDATES_FILE, CURVES_FILE, DESCRIPTORS_FILE, VALIDATION

log = logging.getLogger("placerec")


class RetrievalEvaluation(DescriptorGatherer):
    """Logs each evaluation set's metrics as `<set>/<metric>`, and the headline's means over the sets as `<metric>`.

    Args:
        recall_at: The N of Recall@N, beside 1 and 5.
        verify: In `test`, locate each query in a map of its database as `locate` does, and score the poses. This
            takes the place of the method's own second stage.
        report: Write report.html after `test`, and draw inputs and validation's figures into TensorBoard.
        yaw_queries: How many queries the report's yaw sweep turns. Null: as many as add a tenth to the frames that
            `test` describes, within bounds. 0: no sweep.
        radii: Further radii in metres, at which the same search is also scored, as `recall@1_within_10m` and so on.
        sequence: Also match the stretch of this many metres around each query, as `recall@N_sequence`.
        full_validation: During `fit`, describe every validation frame and log every figure. Otherwise the frames
            that cannot change a monitored figure are left out, and so are the figures that need them.
    """

    def __init__(
        self,
        recall_at: Sequence[int] = (10, 20),
        verify: bool = False,
        report: bool = True,
        yaw_queries: int | None = None,
        radii: Sequence[float] = (),
        sequence: float | None = None,
        full_validation: bool = False,
    ) -> None:
        super().__init__()
        self.verify, self.report, self.yaw_queries = verify, report, yaw_queries
        if (yaw_queries or 0) < 0:
            raise ConfigError(f"`yaw_queries=` must be 0 or more, not {yaw_queries}.")
        self.radii, self.sequence = sorted(set(radii)), sequence
        if sequence is not None and not 0 < sequence <= MAX_LENGTH:
            raise ConfigError(f"`sequence=` must be above 0 and at most {MAX_LENGTH:g} metres, not {sequence}.")
        if not all(0 < radius < np.inf for radius in self.radii):
            raise ConfigError(f"`radii=` must hold metres above 0, not {self.radii}.")
        self._figures = TrainingFigures()
        self.recall_at = sorted({1, 5, *recall_at})
        if self.recall_at[0] < 1:
            raise ConfigError(f"`recall_at=` must hold numbers from 1 up, not {self.recall_at[0]}.")
        self.results: Results = {}
        self.full_validation = full_validation
        self._plan: ValidationPlan | None = None  # None unless a `fit` is running that validates only a part

    def logged_keys(self, data: Data) -> set[str]:
        """The figures that validation logs, and so can be monitored. The datamodule must have been set up."""
        names = metric_names(self.recall_at)
        sets = [f"{protocol.name}/{name}" for protocol in data.protocols for name in names if len(data.protocols) > 1]
        weathers = [f"{weather}/{key}" for weather in by_weather(data.protocols) for key in WEATHER_KEYS]
        return {f"val/{key}" for key in (*names, *sets, *weathers)}

    def needed_rows(self, data: Data) -> np.ndarray:
        return self._plan.rows if self._plan else np.arange(len(data.evaluation_frames))

    def setup(self, trainer: Trainer, pl_module: LightningModule, stage: str) -> None:
        self._plan = None

    def on_fit_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        """By now the schedulers, which may monitor a figure too, exist, and the validation loader does not yet."""
        watched = watched_figures(trainer, known=RetrievalEvaluation)
        if watched and trainer.enable_validation:
            self.plan_validation(watched, data_of(trainer))

    def plan_validation(self, watched: Collection[str], data: Data) -> None:
        """Choose the `needed_rows` of a `fit` that depends on these logged figures alone."""
        figures = {key for key in watched if key.startswith("val")} or {"val/recall@1"}
        if not self.full_validation and figures <= self.logged_keys(data):
            self._plan = ValidationPlan.for_figures([key.removeprefix("val/") for key in figures], data)
        if self._plan:
            log.info(
                f"Validating on the {len(self._plan.rows):,} of {len(data.evaluation_frames):,} frames that can change "
                f"{', '.join(sorted(figures))}. Figures that need the others are not logged, unless you pass "
                "--evaluation.full_validation true."
            )

    def on_train_batch_start(self, trainer: Trainer, pl_module: LightningModule, batch: Any, batch_idx: int) -> None:
        if self.report and trainer.global_step == batch_idx == 0:
            draw_inputs(trainer, cast(Method, pl_module).preprocess, batch)

    def on_validation_epoch_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        descriptors = self.gather(trainer)
        if trainer.sanity_checking:
            return
        sets = self._score(trainer, cast(Method, pl_module), "val", descriptors)
        if trainer.state.fn != "fit" and trainer.is_global_zero:
            self._save(ResultFolder(Path(trainer.default_root_dir) / VALIDATION), sets)
        if self.report:
            has_all_sets = len(sets) == len(data_of(trainer).protocols)
            self._figures.add(trainer, [each.outcome() for each in sets], self._has_curves, has_all_sets)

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
        method, descriptors, data = cast(Method, pl_module), self.gather(trainer), data_of(trainer)
        data.completeness()  # This raises an error if many files are broken.
        if trainer.is_global_zero:
            labels = {
                "method": method.name,
                "seed": method.training_seed,
                "distance": method.own_distance and method.name,  # Euclidean distances would then mislead.
            }
            arrays = {"descriptors": descriptors, **frame_arrays(data)}
            arrays |= {key: np.array(label) for key, label in labels.items() if label is not None}
            ResultFolder(Path(trainer.default_root_dir)).write_arrays(DESCRIPTORS_FILE, arrays)

    def reranker(self, method: Method) -> Reranker | None:
        if not self.verify:
            return method.reranker()
        from placerec.localization.scoring import Verifier

        return Verifier(by_signature=isinstance(method.preprocess, FourierDescriptor))

    @property
    def _has_curves(self) -> bool:
        return not self._plan or self._plan.has_all_queries

    def _score(self, trainer: Trainer, method: Method, stage: str, descriptors: np.ndarray) -> list[Scored]:
        """Log the metrics, and keep them in `results`."""
        data, in_fit = data_of(trainer), trainer.state.fn == "fit"
        scorer = Scorer(trainer, self.recall_at, method.own_distance)
        if not in_fit:
            scorer = replace(scorer, radii=self.radii, sequence=self.sequence)
        if stage == "test":
            scorer = replace(scorer, reranker=self.reranker(method), scores_poses=self.verify)
        protocols = self._plan.sets if self._plan else data.protocols
        sets = [scorer(protocol, descriptors) for protocol in protocols]
        means = headline(protocols, {each.protocol.name: each.metrics for each in sets})
        per_set = {
            f"{each.protocol.name}/{key}": value
            for each in sets
            for key, value in (each.metrics | each.counts | {"partial": each.is_partial}).items()
        }
        answers = [answer for each in sets for answer in each.stages.get("_reranked", ())]
        completeness = data.completeness([answer.broken for answer in answers if answer.broken])
        in_headline = [each for each in sets if each.protocol.in_headline]
        self.results = {
            **(provenance(method, data) if not in_fit else {}),
            **({"sequence": self.sequence} if scorer.sequence else {}),
            **means,
            **{key: sum(each.counts[key] for each in in_headline) for key in sets[0].counts},
            **completeness,
            "partial": completeness["partial"] or any(each.is_partial for each in in_headline),
            **per_set,
            **{f"{each.name}/task": each.task_id for each in data.protocols if not in_fit},
        }
        logged = means | per_set if len(data.protocols) > 1 else means
        if self._plan:
            logged = {key: value for key, value in logged.items() if self._plan.gives(key)}
            self.results = dict(logged)
        # Every rank holds the same figures, so the reduction that Lightning asks for is their maximum.
        for key, value in logged.items():
            method.log(f"{stage}/{key}", float(value), prog_bar=key == "recall@1", sync_dist=True, reduce_fx="max")
        for each in sets if self._has_curves else ():
            log_curve(trainer, f"{stage}/{each.protocol.name}/pr_curve", each.evaluation.curve)
        return sets

    def _save(self, folder: ResultFolder, sets: Sequence[Scored]) -> None:
        candidates: dict[str, np.ndarray] = {}
        curves: dict[str, np.ndarray] = {}
        for each in sets:
            found = candidate_arrays(each.protocol, each.evaluation, each.stages, max(DEPTH, *self.recall_at))
            prefix = each.protocol.name
            candidates |= {f"{prefix}/{name}": array for name, array in found.items()}
            curves |= {f"{prefix}/{name}": array for name, array in curve_arrays(each.evaluation, found).items()}
        folder.write_metrics(self.results)
        folder.write_arrays(CANDIDATES_FILE, candidates)
        folder.write_arrays(CURVES_FILE, curves)
