"""The papers' protocols, as the settings that a run must have to be compared with them."""

from dataclasses import dataclass, field

from placerec.training.settings import Settings


@dataclass(frozen=True)
class Benchmark:
    """A dataset under one paper's protocol. It needs `settings` only if it has published figures."""

    dataset: str  # as in config names
    training_drives: tuple[str, ...]
    test_drives: tuple[str, ...]  # At least one must be present.
    settings: Settings = field(default_factory=dict)  # A tuple lists the values that are accepted.
    departures: tuple[str, ...] = ()  # a sentence on each way in which our protocol is not the paper's
    validation_drives: tuple[str, ...] = ()  # Without them, some training frames are held out for validation.

    @property
    def drives(self) -> list[str]:
        return [*self.training_drives, *self.validation_drives, *self.test_drives]


def _sequences(*numbers: int) -> tuple[str, ...]:
    return tuple(f"{number:02d}" for number in numbers)


def _within(radius: float) -> Settings:
    return {"data.truth.radius": radius, "data.truth.horizontal": True, "data.truth.min_overlap": None}


def _weather(rain: str | None = None, fog: str | None = None, snow: str | None = None) -> Settings:
    return {"data.weather.rain": rain, "data.weather.fog": fog, "data.weather.snow": snow, "data.weather.folder": None}


_OVERLAP = {**_within(30.0), "data.truth.min_overlap": 0.3, "data.truth.denominator": "query"}
_LOOP_TRUTH = (
    "The true matches are computed here from the poses, not read from the authors' files.",
    "As in the authors' code, overlap is a share of the query's valid pixels, and is computed only within 30 m.",
)
_LOOPS = {
    **_OVERLAP,
    "data.truth.tolerance": 1.0,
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
    _LOOP_TRUTH,
    validation_drives=_sequences(2),
)
KITTI_BEV = Benchmark(
    "kitti_bev",
    _sequences(0),
    _sequences(0, 5, 6),
    {"data.random_yaw": False, "data.spacing": None, **_within(5.0)},
    ("BEVPlace++'s published figures are from its authors' log, on their own 201-pixel images, after training on 00.",),
)
FORD_LOOPS = Benchmark(
    "ford",
    (),
    ("1", "1-subset", "00"),
    {"data.test": (1, "1", 0, "0", "00"), **_LOOPS},
    (*_LOOP_TRUTH, "We assume that the paper tests on set 1, with the same protocol as on KITTI."),
)
HAOMO = Benchmark(
    "haomo",
    ("1-1", "1-2"),
    ("1-3", "2-2"),
    {**_OVERLAP, "data.truth.tolerance": 1.2, "data.query_stride": (5, 10), "data.spacing": None, **_weather()},
    (
        *_LOOP_TRUTH,
        "Every fifth scan is a query, as in the authors' code. The paper says every tenth.",
        "Training uses one frame for each metre of travel, and starts from scratch. "
        "The authors' code starts from weights that are not published with it.",
    ),
)

_CLAV = {"data.protocol": "clav", "data.spacing": 3.0, **_within(10.0)}
_CLAV_WEATHER = _weather(rain="heavy", fog="moderate", snow="heavy")
_CLAV_SEQUENCES = [1, 2, 4, 8, 9, 10]
_CLAV_DATES = (
    *("2012-01-08", "2012-01-15", "2012-01-22", "2012-08-20", "2012-09-28", "2012-10-28"),
    *("2012-11-04", "2012-11-16", "2012-11-17", "2012-12-01", "2013-02-23", "2013-04-05"),
)
_BOREAS_CLEAR = "boreas-2021-04-08-12-44"
_BOREAS_ADVERSE = "boreas-2021-04-29-15-55", "boreas-2020-12-01-13-26", "boreas-2021-01-26-11-22"
_OUR_WEATHER = (
    "The weather comes from placerec's simulation, at severities that we chose, and not from the authors' files.",
    "Each training frame gets a random weather, so one positive in four is in the same weather as its query. "
    "The authors always take a positive from a different weather.",
)
_OUR_REGIONS = (
    "Every fifth frame is a query. The authors choose a fifth of the frames at random.",
    "Training frames lie at least 15 m from the test regions. "
    "A tenth of the training places are held out for validation, which chooses the checkpoint.",
)

KITTI_WEATHER = Benchmark(
    "kitti",
    _sequences(*_CLAV_SEQUENCES),
    _sequences(*_CLAV_SEQUENCES),
    {"data.test": _CLAV_SEQUENCES, "data.train": _CLAV_SEQUENCES, **_KITTI_POSES, **_CLAV, **_CLAV_WEATHER},
    (
        *_OUR_WEATHER,
        "Training frames lie at least 50 m from the tested stretches. "
        "The authors also train on later passes through those stretches.",
        "Frames of different sequences never match, because each sequence's poses have their own origin. "
        "The authors put all sequences in UTM coordinates.",
        "The checkpoint is chosen on the loops of sequence 05.",
    ),
    validation_drives=_sequences(5),
)
NCLT_WEATHER = Benchmark(
    "nclt",
    _CLAV_DATES,
    _CLAV_DATES,
    {
        "data.test": list(_CLAV_DATES),
        "data.train": list(_CLAV_DATES),
        "data.query_stride": 5,
        **_CLAV,
        **_CLAV_WEATHER,
    },
    (
        *_OUR_WEATHER,
        *_OUR_REGIONS,
        "The authors give the test squares in UTM. "
        "We convert them to NCLT's coordinates by using its published origin.",
    ),
    validation_drives=_CLAV_DATES,
)
BOREAS_WEATHER = Benchmark(
    "boreas",
    (_BOREAS_CLEAR, *_BOREAS_ADVERSE),
    _BOREAS_ADVERSE,
    {
        "data.database": _BOREAS_CLEAR,
        "data.test": list(_BOREAS_ADVERSE),
        "data.train": [_BOREAS_CLEAR],
        "data.adverse": list(_BOREAS_ADVERSE),
        "data.query_stride": 5,
        **_CLAV,
        **_weather(),
    },
    (
        *_OUR_REGIONS,
        "A frame in rain or snow is used for training only if a clear scan lies within 2 m of it. "
        "That scan is the denoiser's target.",
    ),
    validation_drives=_BOREAS_ADVERSE,
)

NUSCENES = Benchmark(
    "nuscenes",
    ("boston-seaport",),
    ("boston-seaport", "singapore-onenorth", "singapore-queenstown"),
    {
        "data.database_spacing": 1.0,
        "data.first_test_day": 105.0,
        "data.spacing": None,
        "evaluation.verify": False,  # It would store another re-ranker's recall under the same key.
        **_within(9.0),
        **_weather(),
    },
    (
        "We assume that the paper uses LCPR's split. That split is partly random, so our sets hold different frames.",
        "We assume that the paper's figure was measured after re-ranking.",
    ),
)
NCLT_CAMERAS = Benchmark("nclt", (), ("2012-02-05", "2012-06-15", "2013-02-23", "2013-04-05"))
KITTI_CAMERAS = Benchmark("kitti", _sequences(*range(3, 10)), _sequences(0), validation_drives=_sequences(2))
