"""Names for rows and columns that say just enough to tell them apart."""

import json
from collections.abc import Sequence
from importlib.metadata import version
from pathlib import Path
from typing import Any

from placerec.methods import pretrained
from placerec.papers.tables import PAPERS
from placerec.reporting.comparing.runs import Run
from placerec.reporting.comparing.tasks import MEAN, Task

_TITLES = {paper.method: paper.title for paper in PAPERS} | {
    "bevplace": "BEVPlace++",
    "fourier_net": "FourierNet",
    "scan_context": "Scan Context",
    "training_free": "Training-free",
}
_MAX_NAMED = 3  # settings in a label


def model_labels(runs: Sequence[Run]) -> dict[Run, str]:
    """On one dataset, two runs get the same label only if their recipes are equal."""
    labels: dict[Run, str] = {}
    for method, dataset in dict.fromkeys((run.method, run.dataset) for run in runs):
        alike = [run for run in runs if (run.method, run.dataset) == (method, dataset)]
        variants = [run for n, run in enumerate(alike) if all(run.recipe != other.recipe for other in alike[:n])]
        names = _numbered([_model_label(run, variants) for run in variants])
        labels |= {
            run: name for run in alike for it, name in zip(variants, names, strict=True) if it.recipe == run.recipe
        }
    return labels


def _model_label(run: Run, variants: Sequence[Run]) -> str:
    recipe, tags = run.recipe, _tags(run)
    rivals = [other.recipe for other in variants if _tags(other) == tags]
    if recipe["version"] != version("placerec") and any(other["version"] != recipe["version"] for other in rivals):
        tags.append(f"version {recipe['version']}")
    rivals = [other for other in rivals if other["version"] == recipe["version"]]
    different = [key for key in recipe if any(other.get(key, recipe[key]) != recipe[key] for other in rivals)]
    return _label(_TITLES.get(run.method, run.method), [*tags, *_in_words(recipe, different)])


def _tags(run: Run) -> list[str]:
    """What a reader must know of a model, even if it is the only one."""
    tags, weights, trained_on = [], run.recipe.get("weights"), run.recipe.get("trained on")
    if weights:
        tags.append(Path(weights).stem if Path(weights).stem in pretrained.NAMES else Path(weights).name)
    if trained_on not in (None, run.dataset):
        tags.append(f"trained on {trained_on.removeprefix('drive/')}")
    if str(run.results.get("engine", "")).startswith("light"):
        tags.append("light engine")
    return tags


def task_labels(tasks: Sequence[Task]) -> list[str]:
    labels = []
    for task in tasks:
        title = task.dataset.removeprefix("drive/")
        if task.name == MEAN or any(other.dataset == task.dataset and other.name != task.name for other in tasks):
            title += f" {task.name}"
        rivals = [other for other in tasks if (other.dataset, other.name) == (task.dataset, task.name)]
        different = list(dict.fromkeys(key for other in rivals for key in task.differences(other)))
        # A setting says more than what follows from it.
        different = [key for key in different if "." in key] or [key for key in different if key != "synthetic"]
        different = ["data.protocol"] if "data.protocol" in different and len(rivals) == 2 else different
        tags = ["synthetic"] * bool(task.facts.get("synthetic"))
        tags += ["estimated truth"] * bool(task.facts.get("truth_estimated"))
        labels.append(_label(title, [*tags, *_in_words(task.facts, different)]))
    return _numbered(labels)


def _in_words(settings: dict[str, Any], keys: Sequence[str]) -> list[str]:
    def text(value: Any) -> str:
        return value if isinstance(value, str) else json.dumps(value, default=str)

    words = [f"{key.partition('.')[2] or key}={text(settings[key])}" for key in keys[:_MAX_NAMED]]
    return words + [f"{len(keys) - _MAX_NAMED} more"] * (len(keys) > _MAX_NAMED)


def _label(title: str, tags: Sequence[str]) -> str:
    return f"{title} ({', '.join(tags)})" if tags else title


def _numbered(labels: list[str]) -> list[str]:
    return [
        f"{each} #{labels[: n + 1].count(each)}" if labels.count(each) > 1 else each for n, each in enumerate(labels)
    ]
