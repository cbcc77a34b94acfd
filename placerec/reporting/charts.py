"""The report's curves. A user's text never enters an SVG: the page draws each chart's legend as HTML."""

import io
import warnings
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import cycle
from typing import cast

import numpy as np
from matplotlib import style
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import PercentFormatter
from PIL import Image

from placerec.reporting.outcome import Outcome
from placerec.reporting.yaw import ANGLES, Sweep

# Okabe and Ito's palette, which colour-blind readers can tell apart. On the route, shapes differ too.
BLUE, VERMILION, ORANGE, SKY, BLACK = "#0072b2", "#d55e00", "#e69f00", "#56b4e9", "#000000"
COLOURS = BLUE, ORANGE, "#009e73", "#cc79a7", SKY, VERMILION, BLACK
INK, GREY, _GRID = "#444c57", "#c5cad1", "#e8eaee"
_CURVE_POINTS = 300

# This decorator ignores the user's matplotlibrc, and keeps a $ in a name from starting a formula.
in_own_style = style.context(
    ["default", {"svg.fonttype": "none", "svg.hashsalt": "placerec", "text.parse_math": False}]
)


@dataclass(frozen=True)
class Key:
    """One entry of a legend."""

    label: str
    colour: str
    marker: str = ""  # a matplotlib marker, or empty for a line
    dashed: bool = False


@dataclass(frozen=True, eq=False)
class Chart:
    axes: Axes
    keys: list[Key]

    @in_own_style
    def svg(self) -> bytes:
        file, no_metadata = io.BytesIO(), dict.fromkeys(("Date", "Creator", "Format", "Type"))
        self.figure.savefig(file, format="svg", dpi=220, metadata=no_metadata)
        return file.getvalue()

    @in_own_style
    def pixels(self) -> np.ndarray:
        """H×W×3 uint8, with the keys as a legend."""
        handles = [
            Line2D(
                [], [], color=key.colour, marker=key.marker, linestyle="" if key.marker else "--" if key.dashed else "-"
            )
            for key in self.keys
        ]
        labels = [key.label.encode(errors="backslashreplace").decode() for key in self.keys]
        self.axes.legend(handles, labels, loc="upper left", bbox_to_anchor=(1, 1), frameon=False, fontsize=9)
        file = io.BytesIO()
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Glyph .* missing")
            self.figure.savefig(file, format="png", dpi=110, bbox_inches="tight")
        return np.array(Image.open(file).convert("RGB"))

    @property
    def figure(self) -> Figure:
        return cast(Figure, self.axes.figure)


@in_own_style
def recall_chart(outcomes: Sequence[Outcome]) -> Chart:
    axes, keys = new_axes("N", "Recall@N (%)"), _keys(outcomes)
    depths = range(1, min(outcome.depth for outcome in outcomes) + 1)
    for outcome, key in zip(outcomes, keys, strict=True):
        for stage, line in ((outcome.retrieved, "-"), (outcome.reranked, "--")):
            if stage:
                axes.plot(depths, [stage.recall(n) for n in depths], line, color=key.colour, clip_on=False)
    lowest = min(stage.recall(1) for each in outcomes for stage in (each.retrieved, each.final))
    axes.set(xlim=(1, depths[-1]), xticks=[n for n in depths if n == 1 or n % 5 == 0])
    axes.set_ylim(max(0, np.floor(lowest * 10 - 0.1) / 10), 1)
    second_stage = [Key("after re-ranking", INK, dashed=True)] if outcomes[0].reranked else []
    return Chart(axes, [*dict.fromkeys(keys), *second_stage])


@in_own_style
def precision_recall_chart(outcomes: Sequence[Outcome]) -> Chart:
    axes, keys = new_axes("Recall (%)", "Precision (%)"), _keys(outcomes)
    for outcome, key in zip(outcomes, keys, strict=True):
        draw_curve(axes, outcome.curve.recall.numpy(), outcome.curve.precision.numpy(), key)
    axes.set(xlim=(0, 1), ylim=(0, 1))
    axes.xaxis.set_major_formatter(PercentFormatter(1, symbol=""))
    return Chart(axes, list(dict.fromkeys(keys)))


def draw_curve(axes: Axes, recall: np.ndarray, precision: np.ndarray, key: Key) -> None:
    # Sample the curve at even steps along its length, since most thresholds can lie in one corner.
    length = np.cumsum(np.hypot(np.diff(recall, prepend=0), np.diff(precision, prepend=1)))
    kept = np.unique(np.searchsorted(length, np.linspace(0, length[-1], _CURVE_POINTS)))
    axes.plot(recall[kept], precision[kept], "--" if key.dashed else "-", color=key.colour, clip_on=False)


@in_own_style
def yaw_chart(sweep: Sweep) -> Chart:
    axes = new_axes("Turn of the query (°)", "Recall@1 (%)")
    axes.plot(ANGLES, sweep.recalls, "o-", color=BLUE, markersize=4, clip_on=False)
    axes.set(xlim=(0, ANGLES[-1]), ylim=(0, 1), xticks=ANGLES)
    return Chart(axes, [])


def _keys(outcomes: Sequence[Outcome]) -> list[Key]:
    """A legend entry for each set. With more sets than colours, the sets of one weather share an entry."""
    labels = [outcome.protocol.name for outcome in outcomes]
    if len(labels) > len(COLOURS):
        labels = [f"each set in {each.weather} weather" if each.weather else "each set" for each in outcomes]
    colours = dict(zip(dict.fromkeys(labels), cycle(COLOURS)))
    return [Key(label, colours[label]) for label in labels]


def new_axes(x_label: str, y_label: str, height: float = 3.1, percent: bool = True) -> Axes:
    figure = Figure((4.6, height))  # The margins are fixed, since a layout engine would double the time.
    axes = figure.add_axes((0.135, 0.48 / height, 0.835, 1 - 0.6 / height))
    axes.set_xlabel(x_label, color=INK)
    axes.set_ylabel(y_label, color=INK)
    axes.tick_params(length=0, pad=5, labelsize=9, labelcolor=INK)
    axes.locator_params(nbins=5, steps=[1, 2, 5, 10])
    axes.grid(color=_GRID)
    axes.spines[:].set_color(_GRID)
    axes.spines[:].set_zorder(1)
    if percent:
        axes.yaxis.set_major_formatter(PercentFormatter(1, decimals=0, symbol=""))
    return axes
