"""A test's report: one HTML page that needs no other file, no network and no script."""

import base64
import io
import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined
from PIL import Image

from placerec.datasets.pooled import parts_of
from placerec.papers.comparison import published_for
from placerec.reporting import charts
from placerec.reporting.failures import Retrieval, worst_failures
from placerec.reporting.names import metric_name
from placerec.reporting.outcome import Outcome, by_heading, by_weather
from placerec.reporting.pictures import pictures_of
from placerec.reporting.route import route_chart
from placerec.reporting.yaw import ANGLES, Sweep

_MAX_FAILURES, _MAX_ROUTES = 8, 8
_FIRST_STAGE = r"recall@\d+%?|(f1_max|auc)(_official)?"  # patterns of keys in metrics.json
_SECOND_STAGE = r"recall@\d+_reranked|pose_success|(translation|rotation)_error"


@dataclass(frozen=True, eq=False)
class Report:
    run: str  # the folder's name
    title: str  # the method's name
    results: dict[str, Any]  # as in metrics.json
    outcomes: Sequence[Outcome]
    sweep: Sweep | str  # or a sentence on why there is none
    config: dict[str, Any] = field(default_factory=dict)  # as in config.yaml
    untrained: bool = False
    cameras: Sequence[str] = ()  # the names of the cameras that the method uses

    def html(self) -> bytes:
        """The page in UTF-8. Bytes in file names that are not valid UTF-8 show as escapes."""
        outcomes, results = self.outcomes, self.results
        failures = worst_failures(outcomes, _MAX_FAILURES)
        figures, why_unpublished = published_for(self.config, results)
        published = defaultdict(list)
        for figure in figures:
            published[figure.paper, figure.table, figure.row, figure.note].append(figure)
        page = (
            environment()
            .get_template("report.html.jinja")
            .render(
                report=self,
                results=results,
                title=self.title,
                drives=list(dict.fromkeys(part.name for each in outcomes for part in parts_of(each.protocol.queries))),
                first_stage=[key for key in results if re.fullmatch(_FIRST_STAGE, key)],
                second_stage=[key for key in results if re.fullmatch(_SECOND_STAGE, key)],
                sequences=[key for key in results if re.fullmatch(r"recall@\d+_sequence", key)],
                radii=[key for key in results if re.fullmatch(r"recall@1_within_[^/]+", key)],
                published=published,
                why_unpublished=why_unpublished,
                recall_chart=charts.recall_chart(outcomes),
                precision_recall_chart=charts.precision_recall_chart(outcomes),
                routes=_routes(outcomes, failures),
                failures=[(failure, pictures_of(failure, self.cameras)) for failure in failures],
                weathers=by_weather(outcomes),
                headings=by_heading(outcomes),
                angles=ANGLES,
                yaw_chart=charts.yaw_chart(self.sweep) if isinstance(self.sweep, Sweep) else None,
            )
        )
        return page.encode(errors="backslashreplace")


def _routes(outcomes: Sequence[Outcome], failures: Sequence[Retrieval]) -> list[tuple[str, charts.Chart]]:
    """Titles and charts. Of many sets, those with a failure on the page come first, then the lowest recalls."""
    if len(outcomes) == 1:
        whole, close_up = route_chart(outcomes[0]), route_chart(outcomes[0], failures, close_up=True)
        return [("The whole route", whole), ("The queries and their wrong answers", close_up)]
    numbered = {failure.outcome for failure in failures}
    shown = sorted(outcomes, key=lambda outcome: (outcome not in numbered, outcome.final.recall(1)))[:_MAX_ROUTES]
    return [
        (f"Set {outcome.protocol.name}", route_chart(outcome, failures)) for outcome in outcomes if outcome in shown
    ]


def environment() -> Environment:
    environment = Environment(
        loader=PackageLoader("placerec.reporting"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {"metric": metric_name, "percent": _percent, "count": "{:,}".format, "uri": _data_uri}
    return environment


def _percent(fraction: float | None) -> str:
    return "–" if fraction is None else f"{100 * fraction:.1f}"


def _data_uri(picture: charts.Chart | Image.Image) -> str:
    if isinstance(picture, charts.Chart):
        kind, content = "svg+xml", picture.svg()
    else:
        kind, file = "png" if picture.mode == "P" else "jpeg", io.BytesIO()
        picture.save(file, kind)
        content = file.getvalue()
    return f"data:image/{kind};base64,{base64.b64encode(content).decode()}"
