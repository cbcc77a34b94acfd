"""`fit`, `validate`, `test` and `predict`: choosing the config, checkpoint and run before Lightning starts."""

import argparse
import logging
import os
import re
from dataclasses import dataclass
from pathlib import Path

from placerec import runs
from placerec.config_files import find_config
from placerec.errors import ConfigError
from placerec.methods.loading import NOTHING_TO_TRAIN

log = logging.getLogger("placerec")

# DDP starts the other ranks with the same command line. They inherit rank 0's choices through these.
RUN_VARIABLE, CHECKPOINT_VARIABLE = "PLACEREC_RUN", "PLACEREC_CHECKPOINT"
_MAX_NAME = 200  # characters; a folder's name has at most 255
_TRAINING_FREE = "training_free_module.TrainingFree"


@dataclass(frozen=True)
class Request:
    """A command line with nothing left implied."""

    arguments: list[str]
    runs_folder: Path
    config_name: str


def main(arguments: list[str]) -> None:
    request = resolve(arguments)  # before the slow imports, so that a slip is reported at once
    from placerec.commands.lightning_cli import run

    try:
        run(request)
    finally:
        for variable in (RUN_VARIABLE, CHECKPOINT_VARIABLE):
            os.environ.pop(variable, None)


def resolve(arguments: list[str]) -> Request:
    command = arguments[0]
    parser = argparse.ArgumentParser(f"placerec {command}", add_help=False, allow_abbrev=False)
    parser.add_argument("-c", "--config", action="append", default=[], type=find_config)
    parser.add_argument("--ckpt_path", type=Path, default=os.environ.get(CHECKPOINT_VARIABLE))
    parser.add_argument("--trainer.default_root_dir", dest="runs", type=Path)
    parser.add_argument("--untrained", action="store_true")
    options, others = parser.parse_known_args(arguments[1:])
    configs: list[Path] = options.config
    checkpoint: Path | None = options.ckpt_path
    only_prints = any(a == "-h" or a.endswith("help") or a.startswith("--print_config") for a in others)

    contents = _read_configs(configs)
    trainers = [content.get("trainer") for content in reversed(contents)]
    in_configs = [trainer.get("default_root_dir") for trainer in trainers if isinstance(trainer, dict)]
    options.runs = options.runs or Path(next(filter(None, in_configs), runs.RUNS))
    config_run = runs.run_holding(configs[0], options.runs) if configs else None
    stems = [
        runs.config_name_of(config_run) if config_run and config is configs[0] else config.stem for config in configs
    ]
    name = "+".join(stems)
    # An overlay that leaves the model alone may test a run that was trained without it.
    model_name = "+".join(stem for stem, content in zip(stems, contents, strict=True) if "model" in content)
    if options.untrained and checkpoint:
        raise ConfigError("--untrained and --ckpt_path contradict each other. Pass one of them.")
    is_training_free = any(_TRAINING_FREE in str(content.get("model")) for content in contents)
    if is_training_free and command == "fit" and not only_prints:
        raise ConfigError(NOTHING_TO_TRAIN)
    has_weights = checkpoint or options.untrained or any(content.get("ckpt_path") for content in contents)
    if command != "fit" and not (has_weights or is_training_free or only_prints):
        run = config_run or runs.newest_run(options.runs, {name, model_name} - {""})
        checkpoint = runs.best_checkpoint(run)
        log.info(f"Using the best checkpoint of run {run}")
    if not configs and checkpoint and (own_run := runs.run_holding(checkpoint, options.runs)):
        configs, name = [own_run / runs.CONFIG_FILE], runs.config_name_of(own_run)
    if not configs and not only_prints:
        raise ConfigError(f"`{command}` needs a config here, as in --config overlap_transformer_kitti.")

    resolved = [command, *(f"--config={config}" for config in configs), *_spell_out_nulls(others)]
    if checkpoint:
        os.environ[CHECKPOINT_VARIABLE] = str(checkpoint)
        resolved.append(f"--ckpt_path={checkpoint}")
    elif options.untrained:
        resolved.append("--ckpt_path=null")
    return Request(resolved, options.runs, name[:_MAX_NAME])


def _spell_out_nulls(arguments: list[str]) -> list[str]:
    """`--data.group.field null` as `--data.group={"field": null}`: jsonargparse 4 reads the former as text."""
    nested_null = r"(--(?:data|model)\.(?:init_args\.)?(?!init_args)\w+)\.(\w+)[=\0]null(?=\0|$)"
    return re.sub(nested_null, r'\1={"\2": null}', "\0".join(arguments)).split("\0") if arguments else []


def _read_configs(configs: list[Path]) -> list[dict]:
    import yaml

    try:
        contents = [yaml.safe_load(config.read_bytes()) for config in configs]
    except yaml.YAMLError as error:
        raise ConfigError(f"{', '.join(map(str, configs))}: not valid YAML. {error}") from error
    return [content if isinstance(content, dict) else {} for content in contents]
