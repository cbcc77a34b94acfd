"""The plan and the results as text."""

import math
import textwrap
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import groupby
from typing import Any

from placerec.papers.comparison import departures_of, model_changes, why_not_comparable
from placerec.papers.reproduction.jobs import Job
from placerec.papers.reproduction.plan import CHANGED, PARTIAL, SYNTHETIC
from placerec.papers.tables import Paper, Row, Table

_WIDTH = 120


@dataclass(frozen=True)
class Entry:
    """A row of a paper's table, with its job or the reason why it is skipped."""

    paper: Paper
    table: Table
    row: Row
    job: Job | str


def plan_text(entries: Sequence[Entry], hours: Mapping[Job, float]) -> str:
    seen: set[Job] = set()

    def next_step(job: Job | str) -> str:
        if isinstance(job, str):
            return f"skip: {job}"
        if job.finished_run:
            return f"finished: {job.finished_run}"
        if job in seen:
            return "shares the run of a row above"
        seen.add(job)
        action = "test" if job.trained_by else "resume" if job.folder.exists() else "train and test"
        model = f" with the model of {job.trained_by.title}" if job.trained_by else ""
        labels = "".join(f" [{label}]" for label in job.caveats)
        return f"{action} {job.title}{model}{labels}{f' ({hours_text(hours[job])})' if job in hours else ''}"

    return "\n\n".join(
        "\n".join([title, *_aligned([(entry.row.title, next_step(entry.job)) for entry in group])])
        for title, group in groupby(entries, _title)
    )


def hours_text(hours: float) -> str:
    """With two digits at most, since it is an estimate."""
    if math.isnan(hours):
        return "no estimate"
    return f"estimate: {'under 0.1' if hours < 0.1 else format(float(f'{hours:.2g}'), ',g')} GPU-hours"


def results_text(entries: Sequence[Entry]) -> str:
    return "\n\n".join(_table_text(title, list(group)) for title, group in groupby(entries, _title))


def _title(entry: Entry) -> str:
    return f"{entry.paper.title}: {entry.table.title} [--table {entry.table.name}]"


def _table_text(title: str, entries: Sequence[Entry]) -> str:
    lines = [("Row", "Metric", "Published %", "Ours %", "Ours is from")]
    rows_by_note: dict[str, list[str]] = {}
    for entry in entries:
        results, status, notes = _outcome(entry)
        for key, percent in entry.row.percent.items():
            ours = f"{100 * results[key]:.2f}" if key in results else "-"
            lines.append((entry.row.title, key, "-" if percent is None else f"{percent:g}", ours, status))
            # The paper's other methods stand under its own figure.
            lines += [(f"  {name}", "", f"{value:g}", "", "") for name, value in entry.row.baselines_of(key).items()]
        for note in filter(None, notes):
            rows_by_note.setdefault(note, []).append(entry.row.title)
    footnotes = [
        f"{'All rows' if len(rows) == len(entries) > 1 else '; '.join(rows)}: {note}"
        for note, rows in rows_by_note.items()
    ]
    wrapper = textwrap.TextWrapper(_WIDTH, "  * ", "    ", break_long_words=False, break_on_hyphens=False)
    return "\n".join([title, *_aligned(lines, right=(2, 3)), *map(wrapper.fill, footnotes)])


def _outcome(entry: Entry) -> tuple[dict[str, Any], str, list[str]]:
    """A row's metrics, its status and its footnotes."""
    job, row = entry.job, entry.row
    if isinstance(job, str):
        return {}, "skipped", [f"Skipped: {job}."]
    if not (result := job.result()):
        return {}, "FAILED" if job.failure else "not run yet", [job.failure or ""]
    config, results = result
    caveats = dict(job.caveats)
    if results["synthetic"]:
        caveats.setdefault(SYNTHETIC, "The data is simulated.")
    if results["partial"]:
        caveats[PARTIAL] = f"Only part of the test was run. {caveats.get(PARTIAL, '')}".strip()
    if not caveats and (reason := why_not_comparable(row, config, results)):
        caveats[CHANGED] = reason
    labels = [label for label in (SYNTHETIC, PARTIAL, CHANGED) if label in caveats]
    status = f"{', '.join(labels)}: not a reproduction" if labels else "full benchmark"
    departures = [f"Departure: {sentence}" for sentence in departures_of(entry.paper, row)]
    changes = "" if caveats else model_changes(entry.paper, row, config)
    return results, status, [*caveats.values(), *departures, row.note, changes, str(job.folder)]


def _aligned(lines: Sequence[Sequence[str]], right: Sequence[int] = ()) -> Iterator[str]:
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    for line in lines:
        cells = (f"{cell:{'>' if n in right else '<'}{widths[n]}}" for n, cell in enumerate(line))
        yield f"  {'  '.join(cells)}".rstrip()
