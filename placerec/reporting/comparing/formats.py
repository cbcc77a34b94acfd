"""A table as Markdown, CSV or LaTeX. Names come from users' files, so each format keeps them as plain text."""

import csv
import io
import re
from collections.abc import Callable

from placerec.reporting.comparing.table import CAVEATS, Cell, Table
from placerec.reporting.names import metric_name

_LATEX = {
    **{sign: f"\\{sign}" for sign in "&%$#_{}"},
    **{sign: f"{{{sign}}}" for sign in "[]*"},  # After a line break, these would be read as its options.
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    "±": r"$\pm$",
    "–": "--",
    "°": r"$^\circ$",
    "†": r"$^\dagger$",
    "‡": r"$^\ddagger$",
    "§": r"$^\S$",
}


def grid(table: Table) -> list[list[str]]:
    """The header and the rows, as plain text."""
    keys = [(column, metric) for column in table.columns for metric in table.metrics]
    several = len(table.metrics) > 1
    header = [f"{column.label}: {metric_name(metric)}" if several else column.label for column, metric in keys]
    lines = [["Method", "Seeds", *header]]
    for label, cells in table.rows.items():
        counts = sorted({sum(each.run.seed is not None for each in cell.results) for cell in cells.values()})
        seeds = "–".join(map(str, sorted({counts[0], counts[-1]}))) if counts[-1] else "–"
        lines.append([label, seeds, *(_text(cells[key], key[1]) if key in cells else "–" for key in keys)])
    return [[_printable(text) for text in line] for line in lines]


def captions(table: Table) -> list[str]:
    shown = "Shares are" if len(table.metrics) > 1 or "_error" in table.metrics[0] else metric_name(table.metrics[0])
    return [f"{shown} in percent.", *table.notes]


def _text(cell: Cell, metric: str) -> str:
    def number(value: float) -> str:
        if metric.startswith("queries"):
            return f"{value:.0f}"
        return f"{value:.2f}" if metric.endswith("_error") else f"{100 * value:.1f}"

    deviation = "" if cell.deviation is None else f" ± {number(cell.deviation)}"
    interval = f" [{', '.join(map(number, cell.interval))}]" if cell.interval else ""
    return f"{number(cell.mean)}{deviation}{interval}{cell.caveats}"


def _printable(text: str) -> str:
    return "".join(each if each.isprintable() else ascii(each)[1:-1] for each in text)


def markdown(table: Table) -> str:
    def escaped(text: str) -> str:
        return re.sub(r"[\\`*\[\]<>|&~$]|(?<![^\W_])_|_(?![^\W_])", r"\\\g<0>", text)

    header, *rows = grid(table)
    lines = [[*map(escaped, header)], ["---", *["---:"] * (len(header) - 1)]]
    lines += [[escaped(label), *figures] for label, *figures in rows]
    return "\n".join([*(f"| {' | '.join(line)} |" for line in lines), "", *captions(table), ""])


def latex(table: Table) -> str:
    """It needs the package booktabs. The notes follow as comments, for the caption."""
    signs = str.maketrans(_LATEX)
    header, *rows = (" & ".join(text.translate(signs) for text in line) + r" \\" for line in grid(table))
    start = rf"\begin{{tabular}}{{l{'r' * (1 + len(table.columns) * len(table.metrics))}}}"
    lines = [start, r"\toprule", header, r"\midrule", *rows, r"\bottomrule", r"\end{tabular}"]
    return "\n".join([*lines, *(f"% {note.translate(signs)}" for note in captions(table)), ""])


def comma_separated(table: Table) -> str:
    """A line for each cell, with unrounded fractions."""

    def as_text(text: str) -> str:
        return re.sub(r"^(?=\s*[=+\-@])", "'", _printable(text))  # A spreadsheet would run it as a formula.

    writer = csv.writer(file := io.StringIO(), lineterminator="\n")
    figures = "mean", "deviation", "low", "high"
    writer.writerow(["method", "dataset", "column", "metric", *figures, "seeds", "queries", "caveats", "runs"])
    for label, cells in table.rows.items():
        for (column, metric), cell in cells.items():
            names = map(as_text, (label, column.task.dataset, column.label, metric))
            seeds = sum(each.run.seed is not None for each in cell.results)
            numbers = cell.mean, cell.deviation, *(cell.interval or (None, None)), seeds, column.task.facts["queries"]
            caveats = " ".join(CAVEATS[mark] for mark in cell.caveats)
            writer.writerow([*names, *numbers, caveats, as_text(" ".join(str(it.run.path) for it in cell.results))])
    return file.getvalue()


FORMATS: dict[str, Callable[[Table], str]] = {"markdown": markdown, "csv": comma_separated, "latex": latex}
