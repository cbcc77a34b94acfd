"""One table over runs: a row for each model and stage, a column for each task, and seeds within a cell."""

import logging
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

import numpy as np

from placerec.errors import ConfigError
from placerec.papers.comparison import published_on
from placerec.reporting.comparing.bootstrap import STRETCH_METRES, interval
from placerec.reporting.comparing.labels import model_labels, task_labels
from placerec.reporting.comparing.runs import Run
from placerec.reporting.comparing.tasks import Result, Task, results_of
from placerec.training.runs import METRICS_FILE

log = logging.getLogger("placerec")

CAVEATS = {
    "†": "Frames or sets were missing or unusable.",
    "‡": "The model was trained at places that are tested.",
    "§": "Queries that the model was trained on were allowed.",
}


@dataclass(frozen=True, eq=False)
class Cell:
    values: Sequence[float]  # one for each seed
    results: Sequence[Result] = ()  # none for a published figure
    stage: str = ""  # the ending of its key in metrics.json
    interval: tuple[float, float] | None = None

    @property
    def mean(self) -> float:
        return float(np.mean(self.values))

    @property
    def deviation(self) -> float | None:
        return float(np.std(self.values, ddof=1)) if len(self.values) > 1 else None

    @property
    def caveats(self) -> str:
        """Keys of CAVEATS."""
        holds = (
            any(each.is_partial for each in self.results),
            any(each.run.results.get("trained_on_test_places") for each in self.results),
            any(each.run.settings.get("data.allow_seen_queries") for each in self.results),
        )
        return "".join(mark for mark, applies in zip(CAVEATS, holds, strict=True) if applies)


@dataclass(eq=False)
class Column:
    results: list[Result]  # all of one task
    label: str = ""

    @property
    def task(self) -> Task:
        return self.results[0].task


@dataclass
class Table:
    columns: list[Column]
    metrics: Sequence[str]
    rows: dict[str, dict[tuple[Column, str], Cell]] = field(default_factory=lambda: defaultdict(dict))  # by label
    notes: list[str] = field(default_factory=list)


def compare(runs: Sequence[Run], metrics: Sequence[str] = ("recall@1",), all_sets: bool = False) -> Table:
    table, labels = Table(_columns(runs, all_sets), metrics), model_labels(runs)
    for label in sorted(set(labels.values()), key=str.casefold):
        for column in table.columns:
            results = [each for each in column.results if labels[each.run] == label]
            for metric in metrics:
                for stage, cell in _cells(results, metric):
                    table.rows[label + stage][column, metric] = cell
    shown = {metric for cells in table.rows.values() for _, metric in cells}
    if unknown := [metric for metric in metrics if metric not in shown]:
        raise ConfigError(f"No run has the metric {unknown[0]}. Name a key of {METRICS_FILE}, such as recall@5.")
    table.rows = defaultdict(dict, sorted(table.rows.items(), key=lambda row: row[0].replace(",", "\0").casefold()))
    table.notes = _notes(table)
    _add_published(table)
    return table


def _columns(runs: Sequence[Run], all_sets: bool) -> list[Column]:
    results = [result for run in runs for result in results_of(run, all_sets)]
    columns: list[Column] = []
    # Tasks with a hash go first. One without joins a column only if no other would fit it too.
    for result in sorted(results, key=lambda each: not each.run.results.get(f"{each.sets[0]}/task")):
        fitting = [each for each in columns if all(result.task.agrees_with(other.task) for other in each.results)]
        same = [each for each in fitting if each.task.facts == result.task.facts]
        if len(chosen := same or fitting) == 1:
            chosen[0].results.append(result)
        else:
            columns.append(Column([result]))
    columns = [column for column in columns if not _is_lopsided(column, columns)]
    names = list(dict.fromkeys(result.task.name for result in results))
    columns.sort(key=lambda each: (each.task.dataset, bool(each.task.parts), names.index(each.task.name)))
    for column, label in zip(columns, task_labels([each.task for each in columns]), strict=True):
        column.label = label
    return columns


def _is_lopsided(column: Column, columns: Sequence[Column]) -> bool:
    """Whether it is a mean over sets that are all shown, and that some run was tested on only in part."""
    own = {each.run for each in column.results}
    parts = [other for other in columns if any(other.task.agrees_with(part) for part in column.task.parts)]
    return len(parts) >= len(column.task.parts) and any(each.run not in own for it in parts for each in it.results)


def _cells(results: Sequence[Result], metric: str) -> Iterator[tuple[str, Cell]]:
    """A model's cell at each of its stages, with the words that name the stage."""
    by_stage: dict[tuple[str, str, str], dict[int | None, Result]] = defaultdict(dict)
    for result in sorted(results, key=lambda each: (each.run.path / METRICS_FILE).stat().st_mtime_ns):
        for stage, words in _stages(result.run).items():
            key = re.sub(r"^recall@\d+(?=$|_within_)", rf"\g<0>{stage}", metric)
            if (value := result.value(key)) is not None and (key != metric or not stage):
                seeds = by_stage[stage, words, key]
                if (earlier := seeds.get(result.run.seed)) and abs((earlier.value(key) or 0) - value) > 1e-9:
                    log.warning(f"{earlier.run.path}: is left out, as {result.run.path} repeats it with another {key}.")
                seeds[result.run.seed] = result
    for (stage, words, key), seeds in by_stage.items():
        kept = list(seeds.values())
        yield words, Cell([each.run.results[each.prefix + key] for each in kept], kept, stage, interval(kept, key))


def _stages(run: Run) -> dict[str, str]:
    stages = {"": "", "_reranked": ", verified" if run.settings.get("evaluation.verify") else ", re-ranked"}
    return stages | (
        {"_sequence": f", sequences of {run.results['sequence']:g} m"} if "sequence" in run.results else {}
    )


def _notes(table: Table) -> list[str]:
    cells = [cell for row in table.rows.values() for cell in row.values()]
    notes = []
    if any(cell.deviation is not None for cell in cells):
        notes.append("± is the sample standard deviation over the seeds.")
    if any(cell.interval for cell in cells):
        notes.append(f"Brackets hold the 95% bootstrap interval over stretches of {STRETCH_METRES:g} m of the route.")
    if len({(each.task.dataset, each.task.name) for each in table.columns}) < len(table.columns):
        notes.append("Results under different protocols stand in separate columns, and cannot be compared.")
    return notes + [f"{mark} {text}" for mark, text in CAVEATS.items() if any(mark in cell.caveats for cell in cells)]


def _add_published(table: Table) -> None:
    for column in table.columns:
        for result in column.results:
            prefixes = [result.prefix] + [""] * (len(result.run.sets) == 1)
            for figure in published_on(result.run.config, result.run.results):
                for metric in table.metrics:
                    if figure.key.removesuffix("_reranked") in (prefix + metric for prefix in prefixes):
                        source = "published" if figure.method == figure.paper else f"in {figure.paper}'s paper"
                        table.rows[f"{figure.method} ({source})"].setdefault((column, metric), Cell([figure.value]))
                        table.notes += [note for note in figure.departures if note not in table.notes]
