"""The run that a config and its options mean, and what is true of a test with that run's weights."""

import logging
from dataclasses import dataclass
from pathlib import Path

from placerec.errors import ConfigError
from placerec.methods.checkpoint import Checkpoint
from placerec.training import runs
from placerec.training.request import Request
from placerec.training.resuming import Record, is_finished
from placerec.training.settings import (
    NEUTRAL,
    SPLIT,
    TEST_TIME,
    TRAINING_ONLY,
    Config,
    Settings,
    changed,
    default_of,
    differences,
    flat,
    in_words,
    is_among,
    plain,
)

log = logging.getLogger("placerec")

_MAX_LISTED = 10


@dataclass(frozen=True)
class _Candidate:
    run: Path
    settings: Settings
    different: list[str]  # from the command's
    asked: list[str]  # those of them that the command spells out
    training: list[str]  # those of them that made other weights
    conflicts: list[str]  # those of them that rule the run out


def chosen_run(request: Request, config: Config) -> Path:
    """Of the runs that were trained with what the command asks for, the nearest in its settings, then the newest."""
    related = [run for run in runs.trained_runs(request.runs_folder) if _is_of_configs(run, request.config_name)]
    if not related and not request.run:
        raise runs.no_trained_run(request.runs_folder, request.config_name)
    candidates = [_compare(run, request, config) for run in ([request.run] if request.run else related)]
    if request.is_bare and candidates[0].conflicts:  # The last fit may have a twin that differs in what is typed.
        others = (_compare(run, request, config) for run in related if is_finished(run))
        candidates += [each for each in others if not each.training and each.different == each.asked]
    if not (fitting := [each for each in candidates if not each.conflicts]):
        raise ConfigError(_refusal(request, config, candidates, related))
    best = min(fitting, key=lambda each: (len(each.asked), bool(each.training), not is_finished(each.run)))
    log.info(f"Using the best checkpoint of run {best.run}")
    if best.training:
        log.info(f"It was trained with {in_words(best.settings, best.training)}.")
    if (newest := candidates[0]) is not best:
        how = f"has {in_words(newest.settings, newest.different)}" if newest.different else "has not finished"
        log.info(f"The newer run {newest.run} {how}.")
    return best.run


def _is_of_configs(run: Path, config_name: str) -> bool:
    """A test may add overlays to those that the run was trained with."""
    return set(runs.config_name_of(run).split("+")) <= set(config_name.split("+"))


def _compare(run: Path, request: Request, config: Config) -> _Candidate:
    saved, record, given = runs.config_of(run), Record.of(run), flat(config)
    # The run's config has the sensor's settings filled in, and its record has them as they were given.
    left_open = flat(record.settings) if record else given
    different = [
        option
        for option in differences(saved, config)
        if option != "ckpt_path" and not (given[option] is None and left_open.get(option, "") is None)
    ]
    asked = [option for option in different if request.asks_for(option, runs.config_name_of(run).split("+"))]
    of_training = [*TRAINING_ONLY, *SPLIT, "model"]
    if request.command == "validate":
        of_training.remove("data.validation")
    training = [option for option in different if is_among(option, of_training) and not is_among(option, TEST_TIME)]
    other_protocol = any(is_among(option, ["data"]) for option in {*asked} - {*training, "data.root"})
    # A run may depart from its configs in what its `fit` typed. Any other difference means that they were edited.
    excused = training if record is None or record.typed is None else record.typed
    conflicts = [
        option
        for option in training
        if (option in asked or not is_among(option, excused)) and not (other_protocol and is_among(option, SPLIT))
    ]
    return _Candidate(run, flat(saved), different, asked, training, conflicts)


def _refusal(request: Request, config: Config, candidates: list[_Candidate], related: list[Path]) -> str:
    options = list(dict.fromkeys(option for each in candidates for option in each.conflicts))
    listed = [_compare(run, request, config) for run in related[:_MAX_LISTED]] if request.run else candidates
    lines = [
        f"  {each.run}: {in_words(each.settings, dict.fromkeys([*options, *each.training]))}"
        for each in listed[:_MAX_LISTED]
    ]
    subject = f"{request.run}: was not" if request.run else f"No run of {request.config_name} was"
    return "\n".join(
        [
            f"{subject} trained with {in_words(flat(config), options)}. Train one so with `fit`, or choose one of "
            f"these with `{request.command} --ckpt_path RUN/{runs.best_checkpoint(Path())}`:",
            *lines,
        ]
    )


def stored_options(checkpoint: Checkpoint, config: Config) -> Settings:
    """The settings that a checkpoint overrides. Those that are newer than the checkpoint take their defaults."""
    stored, given = flat(plain(checkpoint.settings), "model"), flat(config)
    groups = [f"model.{name}" for name in checkpoint.settings]
    return {
        option: stored[option] if option in stored else default_of(option, given)
        for option in given
        if is_among(option, groups) and not is_among(option, TEST_TIME) and not option.endswith(".class_path")
    }


def contradicted(request: Request, config: Config, truth: Settings) -> list[str]:
    """The settings that the command spells out otherwise than they are. Null leaves a setting open."""
    given = flat(config)
    return [option for option in truth if request.asks_for(option) and given.get(option) not in (None, truth[option])]


def as_trained(request: Request, config: Config, checkpoint: Checkpoint) -> Config:
    """A test's config with the settings that made its weights. Those that are not known are left out."""
    given, run = flat(config), runs.run_holding(Path(checkpoint.origin), request.runs_folder)
    known = flat(runs.config_of(run)) if run else {}
    if known.get("data.class_path") != given["data.class_path"]:
        known = {option: value for option, value in known.items() if not is_among(option, SPLIT)}
    options = [option for option in given if is_among(option, TRAINING_ONLY) and not is_among(option, NEUTRAL)]
    truth = {option: known[option] for option in options if option in known} | stored_options(checkpoint, config)
    if checkpoint.seed is not None:
        truth["seed_everything"] = checkpoint.seed
    if ignored := [option for option in contradicted(request, config, truth) if is_among(option, request.typed)]:
        log.warning(f"Ignoring {in_words(given, ignored)}: the checkpoint has {in_words(truth, ignored)}.")
    return changed(config, truth, [option for option in options if option not in truth and not is_among(option, SPLIT)])
