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

log = logging.getLogger("placerec")

# DDP starts the other ranks with the same command line. They inherit rank 0's choices through these.
RUN_VARIABLE, CHECKPOINT_VARIABLE = "PLACEREC_RUN", "PLACEREC_CHECKPOINT"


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
    parser.add_argument("--trainer.default_root_dir", dest="runs", type=Path, default=runs.RUNS)
    parser.add_argument("--untrained", action="store_true")
    options, others = parser.parse_known_args(arguments[1:])
    configs: list[Path] = options.config
    checkpoint: Path | None = options.ckpt_path
    only_prints = any(a == "-h" or a.endswith("help") or a.startswith("--print_config") for a in others)

    config_run = runs.run_holding(configs[0], options.runs) if configs else None
    name = runs.config_name_of(config_run) if config_run else configs[0].stem if configs else None
    if options.untrained and checkpoint:
        raise ConfigError("--untrained and --ckpt_path contradict each other. Pass one of them.")
    if command != "fit" and not (checkpoint or options.untrained or only_prints or _names_checkpoint(configs)):
        run = config_run or runs.newest_run(options.runs, name)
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
    return Request(resolved, options.runs, name or "")


def _spell_out_nulls(arguments: list[str]) -> list[str]:
    """`--data.group.field null` as `--data.group={"field": null}`: jsonargparse 4 reads the former as text."""
    nested_null = r"(--(?:data|model)\.(?:init_args\.)?(?!init_args)\w+)\.(\w+)[=\0]null(?=\0|$)"
    return re.sub(nested_null, r'\1={"\2": null}', "\0".join(arguments)).split("\0") if arguments else []


def _names_checkpoint(configs: list[Path]) -> bool:
    import yaml

    try:
        contents = [yaml.safe_load(config.read_bytes()) for config in configs]
    except yaml.YAMLError as error:
        raise ConfigError(f"{', '.join(map(str, configs))}: not valid YAML. {error}") from error
    return any(isinstance(content, dict) and content.get("ckpt_path") for content in contents)
