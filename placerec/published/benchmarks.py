"""The papers' protocols, as the settings that a run must have for its figures to stand beside theirs."""

from dataclasses import dataclass, field
from typing import Any

Settings = dict[str, Any]  # by option, as in `data.truth.radius`. A tuple offers alternatives.


@dataclass(frozen=True)
class Benchmark:
    """A dataset under one paper's protocol. Only one with published figures needs `settings`."""

    dataset: str  # as in config names
    training_drives: tuple[str, ...]
    test_drives: tuple[str, ...]  # without any of them there is nothing to score
    settings: Settings = field(default_factory=dict)
    note: str = ""  # how ours falls short of being strictly comparable
    validation_drives: tuple[str, ...] = ()  # without them, training gives up frames to choose its checkpoint

    @property
    def drives(self) -> list[str]:
        return [*self.training_drives, *self.validation_drives, *self.test_drives]


def _sequences(*numbers: int) -> tuple[str, ...]:
    return tuple(f"{number:02d}" for number in numbers)


def _within(radius: float) -> Settings:
    return {"data.truth.radius": radius, "data.truth.horizontal": True, "data.truth.min_overlap": None}


def _weather(rain: str | None = None, fog: str | None = None, snow: str | None = None) -> Settings:
    return {"data.weather.rain": rain, "data.weather.fog": fog, "data.weather.snow": snow, "data.weather.folder": None}


_LOOPS = {
    **_within(30.0),
    "data.truth.min_overlap": 0.3,
    "data.truth.tolerance": 1.0,
    "data.truth.denominator": "query",
    "data.exclude_frames": 100,
    "data.first_query": 150,
    "data.spacing": None,
    **_weather(),
}
_KITTI_POSES = {"data.poses": ("auto", "odometry")}

KITTI_LOOPS = Benchmark(
    "kitti",
    _sequences(*range(3, 11)),
    _sequences(0),
    {
        "data.protocol": "loops",
        "data.test": [0],
        "data.train": ([3, 4, 5, 6, 7, 8, 9, 10], [3, 4, 5, 6, 7, 8, 9]),  # the paper's, and its code's
        **_KITTI_POSES,
        **_LOOPS,
    },
    "The true loops are computed here from the poses, not read from the authors' file.",
    validation_drives=_sequences(2),
)
FORD_LOOPS = Benchmark(
    "ford",
    (),
    ("1", "1-subset", "00"),
    {"data.test": (1, "1", 0, "0", "00"), **_LOOPS},
    "The paper's model was trained on KITTI alone. That its sequence is set 1, searched as KITTI is, is assumed.",
)
HAOMO = Benchmark("haomo", ("1-1", "1-2"), ("1-3", "2-2"))

_CLAV = {"data.spacing": 3.0, **_within(10.0)}
_CLAV_WEATHER = _weather(rain="heavy", fog="moderate", snow="heavy")
_CLAV_SEQUENCES = [1, 2, 4, 8, 9, 10]
_NCLT_QUERIES = "2012-02-05", "2012-06-15", "2013-02-23", "2013-04-05"
_OUR_WEATHER = "The weather is placerec's simulation at severities of its own choice, not the authors' files."

KITTI_WEATHER = Benchmark(
    "kitti",
    _sequences(*_CLAV_SEQUENCES),
    _sequences(*_CLAV_SEQUENCES),
    {
        "data.protocol": "clav",
        "data.test": _CLAV_SEQUENCES,
        "data.train": _CLAV_SEQUENCES,
        **_KITTI_POSES,
        **_CLAV,
        **_CLAV_WEATHER,
    },
    f"{_OUR_WEATHER} The split into database and queries is placerec's too.",
    validation_drives=_sequences(0),
)
NCLT_WEATHER = Benchmark(
    "nclt",
    ("2012-01-08",),
    _NCLT_QUERIES,
    {
        "data.database": "2012-01-08",
        "data.test": list(_NCLT_QUERIES),
        "data.train": ["2012-01-08"],
        "data.query_stride": 1,
        **_CLAV,
        **_CLAV_WEATHER,
    },
    f"{_OUR_WEATHER} The dates are placerec's too.",
    validation_drives=("2012-01-22",),
)

_BOREAS_CLEAR = ["boreas-2021-04-08-12-44", "boreas-2021-05-13-16-11", "boreas-2021-06-17-17-52"]
_BOREAS_ADVERSE = ["boreas-2020-12-01-13-26", "boreas-2021-07-20-17-33"]
_BOREAS_QUERIES = "boreas-2021-04-29-15-55", "boreas-2021-01-26-11-22"

BOREAS_WEATHER = Benchmark(
    "boreas",
    (*_BOREAS_CLEAR, *_BOREAS_ADVERSE),
    _BOREAS_QUERIES,
    {
        "data.database": _BOREAS_CLEAR[0],
        "data.test": list(_BOREAS_QUERIES),
        "data.train": _BOREAS_CLEAR,
        "data.adverse": _BOREAS_ADVERSE,
        **_CLAV,
        **_weather(),
    },
    "Which sequences the authors used is not known, so these are placerec's.",
    validation_drives=("boreas-2021-09-02-11-42",),
)

NUSCENES = Benchmark(
    "nuscenes",
    ("boston-seaport",),
    ("boston-seaport", "singapore-onenorth", "singapore-queenstown"),
    {
        "data.database_spacing": 1.0,
        "data.first_test_day": 105.0,
        "data.spacing": None,
        "evaluation.verify": False,  # it would put another re-ranker's recall under the same key
        **_within(9.0),
        **_weather(),
    },
    "The split is LCPR's with other random members. That the paper follows it, and that its figure is after "
    "re-ranking, is assumed.",
)
NCLT_CAMERAS = Benchmark("nclt", (), _NCLT_QUERIES)
KITTI_CAMERAS = Benchmark("kitti", _sequences(*range(3, 10)), _sequences(0), validation_drives=_sequences(2))
