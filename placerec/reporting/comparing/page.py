"""The table and each set's overlaid curves, as one HTML page that needs no other file."""

import re
from itertools import cycle, product

import numpy as np
from matplotlib.ticker import PercentFormatter

from placerec.reporting.charts import COLOURS, Chart, Key, draw_curve, in_own_style, new_axes
from placerec.reporting.comparing.formats import captions, grid
from placerec.reporting.comparing.table import Cell, Table
from placerec.reporting.outcome import DEPTH
from placerec.reporting.page import environment
from placerec.training.runs import CURVES_FILE


def html(table: Table) -> bytes:
    styles = dict(zip(table.rows, cycle(product((False, True), COLOURS))))
    sections = []
    for column in table.columns:
        cells = {
            Key(label, styles[label][1], dashed=styles[label][0]): cell
            for label, row in table.rows.items()
            if (cell := next((row[key] for key in row if key[0] is column), None)) and cell.results
        }
        if cells:
            sections.append((column.label, _recall_chart(cells), _precision_recall_chart(cells)))
    template = environment().get_template("comparison.html.jinja")
    page = template.render(grid=grid(table), captions=captions(table), sections=sections)
    return page.encode(errors="backslashreplace")


@in_own_style
def _recall_chart(cells: dict[Key, Cell]) -> Chart:
    """The seeds' mean, at each N that all of them know."""
    axes, lowest = new_axes("N", "Recall@N (%)"), 1.0
    for key, cell in cells.items():
        seeds = []
        for result in cell.results:
            pattern = rf"{re.escape(result.prefix)}recall@(\d+){cell.stage}"
            known = {
                int(n[1]): value for name, value in result.run.results.items() if (n := re.fullmatch(pattern, name))
            }
            saved = result.run.arrays(CURVES_FILE, result.prefix.removesuffix("/"), f"recall_at_n{cell.stage}")
            seeds.append(dict(enumerate(saved[0], 1)) if saved else known)
        depths = [n for n in range(1, DEPTH + 1) if all(n in each for each in seeds)]
        recalls = [float(np.mean([each[n] for each in seeds])) for n in depths]
        axes.plot(depths, recalls, "--" if key.dashed else "-", color=key.colour, clip_on=False)
        lowest = min([lowest, *recalls])
    axes.set(xlim=(1, DEPTH), xticks=[1, *range(5, DEPTH + 1, 5)], ylim=(max(0, np.floor(lowest * 10 - 0.1) / 10), 1))
    return Chart(axes, list(cells))


@in_own_style
def _precision_recall_chart(cells: dict[Key, Cell]) -> Chart | None:
    """A line for each seed. Later stages, means and runs of the first release have no such curve."""
    axes, keys = new_axes("Recall (%)", "Precision (%)"), []
    for key, cell in cells.items():
        for result in () if cell.stage else cell.results:
            if curve := result.run.arrays(CURVES_FILE, result.prefix.removesuffix("/"), "recall", "precision"):
                draw_curve(axes, curve[0], curve[1], key)
                keys.append(key)
    axes.set(xlim=(0, 1), ylim=(0, 1))
    axes.xaxis.set_major_formatter(PercentFormatter(1, symbol=""))
    return Chart(axes, list(dict.fromkeys(keys))) if keys else None
