"""Finding the published figures that a run can be compared with. Nothing here imports torch."""

import json
from dataclasses import dataclass
from typing import Any

from placerec.papers.tables import BEVPLACE, PAPERS, ROWS, Paper, Row, Table
from placerec.training.settings import SPLIT, Settings, flat, is_among

_UNLIMITED: Settings = {
    "trainer.fast_dev_run": (False, None),
    **{f"trainer.limit_{stage}_batches": (None, 1.0) for stage in ("train", "val", "test")},
}
_NOT_OF_THE_TEST = *SPLIT, "evaluation"


@dataclass(frozen=True)
class Figure:
    """A number that a paper's authors report."""

    paper: str
    table: str
    row: str
    key: str  # the same metric's key in metrics.json
    value: float  # a fraction
    note: str  # the ways in which our run is not strictly comparable
    baselines: dict[str, float]  # the fractions that the same table gives other methods


@dataclass(frozen=True)
class Published:
    """A number that a paper reports for any method, its own or a baseline."""

    method: str
    paper: str
    key: str  # the same metric's key in metrics.json
    value: float  # a fraction
    departures: tuple[str, ...]  # the ways in which our protocol is not quite the paper's


def published_on(config: dict[str, Any], results: dict[str, Any]) -> list[Published]:
    """Every published figure under a run's protocol, whichever method the run is of."""
    dataset = str(flat(config).get("data.class_path")).removeprefix("datamodules.").partition(".")[0]
    rows = [(paper.title, row) for paper, _, row in ROWS if not row.variant] + [(BEVPLACE.title, BEVPLACE)]
    figures = []
    for paper, row in rows if not _why_no_benchmark(config, results) else ():
        of_test = {key: each for key, each in row.benchmark.settings.items() if not is_among(key, _NOT_OF_THE_TEST)}
        if row.benchmark.dataset == dataset and not _differences(of_test, config):
            figures += [
                Published(method, paper, key, round(percent / 100, 4), row.benchmark.departures)
                for method, by_key in ({paper: row.percent} | row.baselines).items()
                for key, percent in by_key.items()
                if percent is not None
            ]
    return figures


def _why_no_benchmark(config: dict[str, Any], results: dict[str, Any]) -> str | None:
    if results.get("synthetic", True):
        return "The data is synthetic."
    if results.get("partial", True):
        return "Only part of the benchmark was run."
    if limits := _differences(_UNLIMITED, config):
        return f"The batches were limited: {limits}."
    return None


def why_not_comparable(row: Row, config: dict[str, Any], results: dict[str, Any]) -> str | None:
    """A sentence on why a run is not comparable with the row's figures, or None if it is."""
    if reason := _why_no_benchmark(config, results):
        return reason
    if flat(config).get("data.allow_seen_queries"):
        return "Queries that the model was trained on were allowed."
    if results.get("trained_on_test_places") and row.benchmark.settings.get("data.protocol") == "clav":
        return "The model was trained at places that the protocol holds out."
    if flat(config).get("model.engine.name") == "light":
        return "The light engine stands in for VGGT."
    if changes := _differences(row.benchmark.settings, config):
        return f"The protocol is not the paper's: {changes}."
    if row.trained_by and not config.get("ckpt_path"):
        return "The paper's figures are zero-shot, but this run has no checkpoint from another dataset."
    return None


def departures_of(paper: Paper, row: Row) -> tuple[str, ...]:
    """The ways in which the row, run as it is shipped, is still not the paper's experiment."""
    return *row.benchmark.departures, *paper.departures


def model_changes(paper: Paper, row: Row, config: dict[str, Any]) -> str:
    """A sentence on the settings in which a run's model is not the row's, or nothing."""
    changes = _differences(paper.model | row.variant, config)
    return f"The model is not the paper's: {changes}." if changes else ""


def published_for(config: dict[str, Any], results: dict[str, Any]) -> tuple[list[Figure], str | None]:
    """The figures for a run's config.yaml and metrics.json, and a sentence on the reason if there are none."""
    model, data = (str(flat(config).get(f"{part}.class_path")).rpartition(".")[2] for part in ("model", "data"))
    paper = next((paper for paper in PAPERS if paper.class_name == model), None)
    if paper is None:
        return [], "No published figures are recorded for this method."
    rows = _rows_for(paper, data.removesuffix("DataModule").lower(), config)
    if not rows:
        return [], f"No figures of {paper.title}'s paper are recorded for this dataset."
    if reason := why_not_comparable(rows[0][1], config, results):  # A paper has one protocol for each dataset.
        return [], reason
    figures = [
        Figure(
            paper.title,
            table.title,
            row.title,
            key,
            round(percent / 100, 4),
            " ".join(filter(None, (model_changes(paper, row, config), *departures_of(paper, row), row.note))),
            {method: round(value / 100, 4) for method, value in row.baselines_of(key).items()},
        )
        for table, row in rows
        for key, percent in row.percent.items()
        if percent is not None and key in results
    ]
    return figures, None if figures else f"This run has none of the metrics that {paper.title}'s paper reports."


def _rows_for(paper: Paper, dataset: str, config: dict[str, Any]) -> list[tuple[Table, Row]]:
    """The rows with figures for the ablation that the config matches, or else those for the paper's main model."""
    rows = [
        (table, row)
        for table in paper.tables
        for row in table.rows
        if row.benchmark.dataset == dataset and any(row.percent.values())
    ]
    ablated = {option: paper.model[option] for _, row in rows for option in row.variant}
    same = [(table, row) for table, row in rows if not _differences(ablated | row.variant, config)]
    return same or [(table, row) for table, row in rows if not row.variant]


def _differences(wanted: Settings, config: dict[str, Any]) -> str:
    """The settings in which a config differs from the wanted ones, in words. It is empty if there are none."""
    found = []
    for option, value in wanted.items():
        allowed, actual = value if isinstance(value, tuple) else (value,), flat(config).get(option)
        if not any(_same(option, actual, each) for each in allowed):
            found.append(f"{option} is {json.dumps(actual, default=str)}, not {json.dumps(allowed[0])}")
    return "; ".join(found)


def _same(option: str, actual: Any, wanted: Any) -> bool:
    if isinstance(actual, list) and isinstance(wanted, list):
        return set(actual) == set(wanted)
    # To Lightning a limit of 1 is one batch, and 1.0 is all of them.
    return actual == wanted and (type(actual) is type(wanted) or not option.startswith("trainer.limit_"))
