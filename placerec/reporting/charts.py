"""The curves and the route. A chart's SVG holds no user's text: names are in its keys, which the page sets."""

import io
import warnings
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import cycle
from typing import cast

import numpy as np
from matplotlib import rc_context
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import PercentFormatter
from PIL import Image

from placerec.reporting.failures import Failure
from placerec.reporting.outcome import Outcome
from placerec.reporting.pictures import page_axes
from placerec.reporting.yaw import ANGLES, Sweep
from placerec.retrieval.index import NOTHING

# Okabe and Ito's palette, which colour-blind readers can tell apart. On the route, shapes differ too.
_BLUE, _VERMILION, _ORANGE, _SKY, _BLACK = "#0072b2", "#d55e00", "#e69f00", "#56b4e9", "#000000"
_COLOURS = _BLUE, _ORANGE, "#009e73", "#cc79a7", _SKY, _VERMILION, _BLACK
_INK, _GREY, _GRID = "#444c57", "#c5cad1", "#e8eaee"
_CURVE_POINTS = 300
_MOST_VECTOR_MARKS = 500  # a layer with more becomes pixels, which bounds the page's size
_ROUTE_CELLS = 400  # along the route's longer side; a layer has one mark in each


@dataclass(frozen=True)
class Key:
    """A line of a legend."""

    label: str
    colour: str
    marker: str = ""  # matplotlib's; without one it is a line
    dashed: bool = False


@dataclass(frozen=True, eq=False)
class Chart:
    axes: Axes
    keys: list[Key]

    def svg(self) -> bytes:
        file = io.BytesIO()
        with rc_context({"svg.fonttype": "none", "svg.hashsalt": "placerec"}):
            self.figure.savefig(
                file, format="svg", dpi=220, metadata=dict.fromkeys(("Date", "Creator", "Format", "Type"))
            )
        return file.getvalue()

    def pixels(self) -> np.ndarray:
        """H×W×3 uint8, with the keys as a legend."""
        handles = [
            Line2D(
                [], [], color=key.colour, marker=key.marker, linestyle="" if key.marker else "--" if key.dashed else "-"
            )
            for key in self.keys
        ]
        labels = [key.label.encode(errors="backslashreplace").decode() for key in self.keys]
        legend = self.axes.legend(handles, labels, loc="upper left", bbox_to_anchor=(1, 1), frameon=False)
        for text in legend.get_texts():
            text.set(parse_math=False, usetex=False, fontsize=9)  # a $ in a name is no formula
        file = io.BytesIO()
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Glyph .* missing")
            self.figure.savefig(file, format="png", dpi=110, bbox_inches="tight")
        return np.array(Image.open(file).convert("RGB"))

    @property
    def figure(self) -> Figure:
        return cast(Figure, self.axes.figure)


def recall_chart(outcomes: Sequence[Outcome]) -> Chart:
    axes, keys = _axes("N", "Recall@N (%)"), _keys(outcomes)
    depths = range(1, min(outcome.depth for outcome in outcomes) + 1)
    for outcome, key in zip(outcomes, keys, strict=True):
        for stage, style in ((outcome.retrieved, "-"), (outcome.reranked, "--")):
            if stage:
                axes.plot(depths, [stage.recall(n) for n in depths], style, color=key.colour, clip_on=False)
    lowest = min(stage.recall(1) for each in outcomes for stage in (each.retrieved, each.final))
    axes.set(xlim=(1, depths[-1]), xticks=[n for n in depths if n == 1 or n % 5 == 0])
    axes.set_ylim(max(0, np.floor(lowest * 10 - 0.1) / 10), 1)
    second_stage = [Key("after re-ranking", _INK, dashed=True)] if outcomes[0].reranked else []
    return Chart(axes, [*dict.fromkeys(keys), *second_stage])


def precision_recall_chart(outcomes: Sequence[Outcome]) -> Chart:
    axes, keys = _axes("Recall (%)", "Precision (%)"), _keys(outcomes)
    for outcome, key in zip(outcomes, keys, strict=True):
        recall, precision = outcome.curve.recall.numpy(), outcome.curve.precision.numpy()
        # Even steps along the line, since most thresholds can lie in one corner of it.
        length = np.cumsum(np.hypot(np.diff(recall, prepend=0), np.diff(precision, prepend=1)))
        kept = np.unique(np.searchsorted(length, np.linspace(0, length[-1], _CURVE_POINTS)))
        axes.plot(recall[kept], precision[kept], color=key.colour, clip_on=False)
    axes.set(xlim=(0, 1), ylim=(0, 1))
    axes.xaxis.set_major_formatter(PercentFormatter(1, symbol=""))
    return Chart(axes, list(dict.fromkeys(keys)))


def yaw_chart(sweep: Sweep) -> Chart:
    axes = _axes("Turn of the query (°)", "Recall@1 (%)")
    axes.plot(ANGLES, sweep.recalls, "o-", color=_BLUE, markersize=4, clip_on=False)
    axes.set(xlim=(0, ANGLES[-1]), ylim=(0, 1), xticks=ANGLES)
    return Chart(axes, [])


def route_chart(outcome: Outcome, failures: Sequence[Failure] = ()) -> Chart:
    """The queries by their first answer, from above. Those among `failures` carry their number in it."""
    protocol, final = outcome.protocol, outcome.final
    ground = protocol.database.ground_axes
    everywhere = np.concatenate([protocol.database.positions, protocol.queries.positions])[:, ground]
    origin = everywhere.min(axis=0).round(-3) * (np.abs(everywhere).max() > 1e4)  # UTM coordinates are too long
    x, y = ("xyz"[axis] + (f" {-start:+.0f}" if start else "") for axis, start in zip(ground, origin, strict=True))
    axes, keys = _axes(f"{x} (m)", f"{y} (m)", height=3.9, percent=False), []
    cell = max(np.ptp(everywhere, axis=0).max(), 1) / _ROUTE_CELLS

    def mark(positions: np.ndarray, key: Key, size: float) -> None:
        shown = positions[np.unique(np.rint(positions / cell) @ (1, 1j), return_index=True)[1]] - origin
        style = {"color": key.colour, "markersize": size, "markeredgewidth": 1.1 * (key.marker == "x")}
        axes.plot(*shown.T, key.marker, **style, rasterized=len(shown) > _MOST_VECTOR_MARKS)
        keys.append(key)

    mark(everywhere, Key("other frames", _GREY, "o"), 2.2)
    right, at_once, answered = final.ranks == 1, outcome.retrieved.ranks == 1, final.best != NOTHING
    for chosen, label, colour, marker, size in (
        (right & at_once, "right", _BLUE, "o", 3.6),
        (right & ~at_once, "right after re-ranking", _SKY, "^", 5),
        (~right & answered, "wrong", _VERMILION, "x", 4),
        (~answered, "no answer", _BLACK, "s", 3.6),
    ):
        if chosen.any():
            positions = protocol.queries.positions[outcome.queries[chosen]][:, ground]
            mark(positions, Key(f"{label} ({chosen.sum():,})", colour, marker), size)
    for number, failure in enumerate(failures, 1):
        if failure.outcome is outcome:
            axes.annotate(
                str(number),
                failure.query.positions[0, ground] - origin,
                (11, 11),
                textcoords="offset points",
                ha="center",
                va="center",
                fontsize=8,
                color="white",
                bbox={"boxstyle": "circle,pad=0.25", "color": _INK},
                arrowprops={"arrowstyle": "-", "color": _INK, "linewidth": 0.7, "shrinkA": 0, "shrinkB": 0},
            )
    axes.margins(0.08)
    axes.set_aspect("equal", adjustable="datalim")
    axes.yaxis.set_inverted(page_axes(protocol.database)[0, ground[1]] < 0)  # never a mirror image
    return Chart(axes, [*keys[1:], keys[0]])


def _keys(outcomes: Sequence[Outcome]) -> list[Key]:
    """One for each set. Sets that outnumber the colours share one by weather."""
    labels = [outcome.protocol.name for outcome in outcomes]
    if len(labels) > len(_COLOURS):
        labels = [f"each set in {each.weather} weather" if each.weather else "each set" for each in outcomes]
    colours = dict(zip(dict.fromkeys(labels), cycle(_COLOURS)))
    return [Key(label, colours[label]) for label in labels]


def _axes(x_label: str, y_label: str, height: float = 3.1, percent: bool = True) -> Axes:
    figure = Figure((4.6, height))  # fixed margins, as a layout engine would double the time
    axes = figure.add_axes((0.135, 0.48 / height, 0.835, 1 - 0.6 / height))
    axes.set_xlabel(x_label, color=_INK)
    axes.set_ylabel(y_label, color=_INK)
    axes.tick_params(length=0, pad=5, labelsize=9, labelcolor=_INK)
    axes.locator_params(nbins=5, steps=[1, 2, 5, 10])
    axes.grid(color=_GRID)
    axes.spines[:].set_color(_GRID)
    axes.spines[:].set_zorder(1)
    if percent:
        axes.yaxis.set_major_formatter(PercentFormatter(1, decimals=0, symbol=""))
    return axes
