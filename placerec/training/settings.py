"""What each setting changes, and how two runs' settings differ. Nothing here imports torch."""

import inspect
import json
from collections.abc import Collection, Iterable
from copy import deepcopy
from dataclasses import asdict, is_dataclass
from pkgutil import resolve_name
from typing import Any

Config = dict[str, Any]  # nested plain values, as in config.yaml
Settings = dict[str, Any]  # by their names on the command line

_UNKNOWN = "(unknown)"


def _under(group: str, names: str) -> tuple[str, ...]:
    return tuple(f"{group}.{name}" for name in names.split())


# In each list, a name stands for all the settings under it too.
# These change how fast a result comes, where it is computed or how it is shown, and never the experiment.
NEUTRAL = (
    *_under("data", "num_workers batch_size check_poses"),
    *_under("model", "cache_latents objective.chunk_size weights.mobile_sam"),
    *_under("evaluation", "report yaw_queries full_validation"),
    *_under("trainer", "accelerator devices strategy num_nodes plugins default_root_dir num_sanity_val_steps"),
    *_under("trainer", "detect_anomaly logger log_every_n_steps enable_progress_bar enable_model_summary profiler"),
)
# These change the weights that `fit` ends with, and nothing that is done with those weights.
TRAINING_ONLY = (
    *("seed_everything", "monitor"),
    *_under("model", "optimization objective margin hard_negatives branch_weight"),
    *_under("data", "labels sampling augmentation train_spacing"),
    *_under("trainer", "max_epochs min_epochs max_steps min_steps max_time limit_train_batches val_check_interval"),
    *_under("trainer", "check_val_every_n_epoch accumulate_grad_batches gradient_clip_val gradient_clip_algorithm"),
    "trainer.sync_batchnorm",
)
# What a protocol says of training. A test under another protocol sets these too, without meaning another run.
SPLIT = _under("data", "labels train train_spacing validation")
# The model's settings that may differ from those that its checkpoint was trained with.
TEST_TIME = _under("model", "solver_steps reranking masks weights images.cameras")


def is_among(option: str, names: Iterable[str]) -> bool:
    return any(option == name or option.startswith(f"{name}.") for name in names)


def flat(value: Any, option: str = "") -> Settings:
    if not isinstance(value, dict):
        return {option.replace(".init_args", "").removeprefix("."): value}
    return {name: leaf for key, inner in value.items() for name, leaf in flat(inner, f"{option}.{key}").items()}


def changed(config: Config, values: Settings, dropped: Collection[str] = ()) -> Config:
    """A copy in which the settings that it has take these values, and the `dropped` ones are left out."""

    def change(part: Config, prefix: str) -> Config:
        result: Config = {}
        for key, value in part.items():
            option = prefix.removesuffix(".") if key == "init_args" else prefix + key
            if isinstance(value, dict) and value:
                if inner := change(value, f"{option}."):
                    result[key] = inner
            elif option not in dropped:
                result[key] = deepcopy(values.get(option, value))
        return result

    return change(config, "")


def differences(saved: Config, config: Config) -> list[str]:
    """The settings, other than neutral ones, in which a config departs from a saved one.

    A setting that the saved one lacks may be newer than it, and counts as having had its default.
    """
    old, new = flat(saved), flat(config)

    def before(option: str) -> Any:
        if option in old:
            return old[option]
        if option.endswith(".class_path"):  # a run's config has its stored settings in the place of such a class
            return new[option]
        if any(is_among(option, [each]) or is_among(each, [option]) for each in old):  # it had another shape
            return _UNKNOWN
        # The trainer has no class in a config, and a setting of its own that a newer Lightning brings is let pass.
        return default_of(option, old) if f"{option.partition('.')[0]}.class_path" in old else new[option]

    classes = [option for option in new if option.count(".") == 1 and option.endswith(".class_path")]
    others = [option.partition(".")[0] for option in classes if new[option] != old.get(option)]
    options = [option for option in new if not is_among(option, NEUTRAL)]
    return [option for option in options if is_among(option, others) or new[option] != before(option)]


def default_of(option: str, settings: Settings) -> Any:
    """As the class that the settings name for the option's part declares it."""
    part, name, *_ = option.split(".")
    for each in resolve_name(settings[f"{part}.class_path"]).__mro__:
        if parameter := inspect.signature(each.__init__).parameters.get(name):
            return flat(plain(parameter.default), f"{part}.{name}").get(option, _UNKNOWN)
    return _UNKNOWN


def plain(value: Any) -> Any:
    """As it would come back from a config file."""
    return json.loads(json.dumps(value, default=lambda each: asdict(each) if is_dataclass(each) else str(each)))  # type: ignore[arg-type]


def training_of(config: Config) -> Config:
    """The parts of a full `fit` config that change the weights that it ends with, as `training.json` holds them."""
    config = changed(config, {}, [option for option in flat(config) if is_among(option, NEUTRAL)])
    parts = {
        key: {"class_path": config[key]["class_path"], **config[key].get("init_args", {})} for key in ("model", "data")
    }
    return parts | {key: config[key] for key in ("trainer", "seed_everything", "monitor", "ckpt_path")}


def in_words(settings: Settings, options: Iterable[str]) -> str:
    """As they would be typed."""
    values = {option: settings.get(option) for option in options}
    return " ".join(f"--{name} {each if isinstance(each, str) else json.dumps(each)}" for name, each in values.items())
