"""Tasks: what was asked of a method. Results share a column only if their tasks are the same."""

import re
from dataclasses import dataclass

from placerec.reporting.comparing.runs import Run
from placerec.training.runs import CANDIDATES_FILE
from placerec.training.settings import NEUTRAL, SPLIT, TRAINING_ONLY, Settings, is_among

MEAN = "mean"
_MAX_SETS = 8  # A run with more sets is shown by its means.
_WEATHERS = "rain", "fog", "snow"
_LIMITS = "trainer.limit_test_batches", "trainer.fast_dev_run"
# Which sets were tested says nothing of any one set, and neither does the place of the files.
_NOT_OF_A_SET = *NEUTRAL, *TRAINING_ONLY, *SPLIT, "data.root", "data.test", "data.loops", "data.allow_seen_queries"
_COVERED_BY_HASH = "data.poses", "data.queries", "data.query_poses", "data.class_path"


@dataclass(frozen=True, eq=False)
class Task:
    dataset: str
    name: str  # of a set, of a weather, or MEAN
    facts: Settings  # A fact that only one of two tasks states cannot part them, since an older release lacks some.
    parts: tuple["Task", ...] = ()  # the sets of a mean

    def agrees_with(self, other: "Task") -> bool:
        return (
            (self.dataset, self.name, len(self.parts)) == (other.dataset, other.name, len(other.parts))
            and not self.differences(other)
            and all(own.agrees_with(theirs) for own, theirs in zip(self.parts, other.parts, strict=True))
        )

    def differences(self, other: "Task") -> list[str]:
        hashed = "frames" in self.facts and "frames" in other.facts
        shared = [key for key in self.facts if key in other.facts and not (hashed and key in _COVERED_BY_HASH)]
        return [key for key in shared if self.facts[key] != other.facts[key]]


@dataclass(frozen=True, eq=False)
class Result:
    """One run's figures on one task."""

    run: Run
    task: Task
    prefix: str  # of its keys in metrics.json
    sets: tuple[str, ...]  # those that it is the mean of

    def value(self, key: str) -> float | None:
        value = self.run.results.get(self.prefix + key)
        return float(value) if isinstance(value, int | float) else None

    @property
    def is_partial(self) -> bool:
        keys = [f"{name}/partial" for name in self.sets] + ["partial"] * bool(self.task.parts)
        return any(self.run.results.get(key) for key in keys)


def results_of(run: Run, all_sets: bool = False) -> list[Result]:
    of_sets = [Result(run, _task_of(run, name), f"{name}/", (name,)) for name in run.sets]
    marks = {name: run.arrays(CANDIDATES_FILE, name, "in_mean", "weather") for name in run.sets}
    weathers = {name: str(mark[1]) if mark else name.rpartition("/")[2] for name, mark in marks.items()}
    in_mean = [name for name, mark in marks.items() if not mark or mark[0]]
    is_short = len(run.sets) <= _MAX_SETS
    groups = {} if is_short else {kind: [n for n in in_mean if weathers[n] == kind] for kind in ("clear", *_WEATHERS)}
    means = []
    for group, names in (groups | {MEAN: in_mean if len(in_mean) > 1 or not is_short else []}).items():
        if names:
            parts = tuple(sorted((_task_of(run, name) for name in names), key=lambda task: task.name))
            facts = {key: value for part in parts for key, value in part.facts.items() if key != "frames"}
            facts |= {"queries": sum(part.facts["queries"] for part in parts), "sets": [part.name for part in parts]}
            facts = {key: value for key, value in facts.items() if key not in _COVERED_BY_HASH}
            prefix = "" if group == MEAN else f"{group}/"
            means.append(Result(run, Task(run.dataset, group, facts, parts), prefix, tuple(names)))
    shown = of_sets if is_short or all_sets else []
    return shown + [mean for mean in means if mean.prefix not in (each.prefix for each in shown)]


def _task_of(run: Run, name: str) -> Task:
    weather = name.rpartition("/")[2]
    # The weather of training or of another set does not touch this one.
    others = [f"data.weather.{kind}" for kind in _WEATHERS if kind != weather]
    ignored = [*_NOT_OF_A_SET, *(others if weather in _WEATHERS else ["data.weather"])]
    facts = {
        key: value
        for key, value in run.settings.items()
        if key in _LIMITS or (is_among(key, ["data"]) and not is_among(key, ignored))
    }
    facts |= {key: run.results[key] for key in ("truth", "synthetic", "truth_estimated") if key in run.results}
    facts["queries"] = run.results[f"{name}/queries"]
    if f"{name}/task" in run.results:
        facts["frames"] = run.results[f"{name}/task"]
    elif run.results.get(f"{name}/partial"):  # Which frames were missing is not known.
        facts["frames"] = f"part of {run.settings.get('data.root')}"
    return Task(run.dataset, re.sub("/clear$", "", name), facts)
