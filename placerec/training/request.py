"""From a command line to its configs and its run, before Lightning is imported."""

import argparse
import re
from collections.abc import Collection
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import yaml

from placerec.errors import ConfigError
from placerec.training import runs
from placerec.training.configs import find_config, read_config
from placerec.training.last_fit import run_of_last_fit
from placerec.training.resuming import newest_unfinished
from placerec.training.settings import flat, is_among

_MAX_NAME = 200  # characters; a folder's name has at most 255


@dataclass(frozen=True)
class Request:
    """A command line with its configs and its run found."""

    command: str
    configs: list[Path]
    overrides: list[str]
    runs_folder: Path = runs.RUNS
    config_name: str = ""
    run: Path | None = None  # the one whose own config is the first
    untrained: bool = False
    resume: bool = False
    overlays: dict[str, list[str]] = field(default_factory=dict)  # the options that each further config sets
    typed: list[str] = field(default_factory=list)  # the options on the command line
    is_bare: bool = False  # whether it names no config, so that `run` only stands for the last fit

    def spelled_out(self, options: Collection[str]) -> "Request":
        """With the full names of the typed options, which may be groups or abbreviations of these."""
        typed: list[str] = []
        for name in self.typed:
            within = [option for option in options if is_among(option, [name])]
            typed += within or [option for option in options if option.startswith(name)]
        return replace(self, typed=typed)

    def asks_for(self, option: str, besides: Collection[str] = ()) -> bool:
        """Whether it is typed, or set by an overlay other than these."""
        overlaid = [each for name, options in self.overlays.items() if name not in besides for each in options]
        return is_among(option, [*self.typed, *overlaid])

    @property
    def arguments(self) -> list[str]:
        return [self.command, *(f"--config={config}" for config in self.configs), *self.overrides]


def resolve(arguments: list[str]) -> Request:
    command, (options, overrides) = arguments[0], _parse(arguments)
    configs, checkpoint = [find_config(name) for name in options.config], options.ckpt_path
    if options.untrained and checkpoint:
        raise ConfigError("--untrained and --ckpt_path contradict each other. Pass one of them.")
    elsewhere = [option for option in ("descriptors", "export") if option in _typed_options(overrides)]
    if elsewhere and (checkpoint or options.untrained):
        raise ConfigError(f"--{elsewhere[0]} uses no weights. Leave out --ckpt_path and --untrained.")
    if options.resume and command != "fit":
        raise ConfigError(f"--resume is for `fit` alone. Run `{command}` without it.")

    runs_folder = runs_folder_of(arguments)
    if configs or checkpoint:
        run = runs.run_holding(configs[0] if configs else checkpoint, runs_folder)
    elif only_prints(overrides) or options.untrained:
        run = None
    elif command == "fit":
        run = newest_unfinished(runs_folder) if options.resume else None
    else:
        run = run_of_last_fit(runs_folder, command)
    if run and not configs:
        configs = [run / runs.CONFIG_FILE]
    if not configs and not only_prints(overrides):
        raise ConfigError(f"`{command}` needs a config here, as in --config overlap_transformer_kitti.")

    stems = [runs.config_name_of(run) if run and config is configs[0] else config.stem for config in configs]
    name = "+".join([*stems, *elsewhere])[:_MAX_NAME]
    typed = _typed_options(overrides)
    layers = [_options_in(read_config(config), "", config.parent) for config in configs]
    overrides = [*_distance_rules([*layers, typed]), *overrides]
    overlays = {config.stem: layer for config, layer in zip(configs[1:], layers[1:], strict=True)}
    if checkpoint or options.untrained:
        overrides.append(f"--ckpt_path={checkpoint or 'null'}")
    return Request(
        command,
        configs,
        overrides,
        runs_folder,
        name,
        run,
        options.untrained,
        options.resume,
        overlays,
        typed,
        not options.config,
    )


def _distance_rules(layers: list[list[str]]) -> list[str]:
    """Options that turn a dataset's overlap rule off where the last word on that rule is a radius alone."""
    overrides = []
    for rule in ("data.truth", "data.labels"):
        of_overlap = {f"{rule}.{name}" for name in ("min_overlap", "tolerance", "denominator")}
        last = next((layer for layer in reversed(layers) if {f"{rule}.radius", *of_overlap} & {*layer}), None)
        if last and not of_overlap & {*last}:
            overrides.append(f'--{rule}={{"min_overlap": null}}')
    return overrides


def only_prints(arguments: list[str]) -> bool:
    return any(re.fullmatch(r"-h|--([\w.]+\.)?help(=.*)?|--print_config(=.*)?", argument) for argument in arguments)


def runs_folder_of(arguments: list[str]) -> Path:
    """A config that cannot be read has no say, since the failure of its `fit` must be noted too."""
    options, folder = _parse(arguments)[0], runs.RUNS
    for name in options.config:
        with suppress(ConfigError, OSError):
            folder = Path(flat(read_config(find_config(name))).get("trainer.default_root_dir") or folder)
    return options.runs or folder


def _parse(arguments: list[str]) -> tuple[argparse.Namespace, list[str]]:
    """Our own options, and those that are Lightning's."""
    parser = argparse.ArgumentParser(f"placerec {arguments[0]}", add_help=False, allow_abbrev=False)
    parser.add_argument("-c", "--config", action="append", default=[])
    parser.add_argument("--ckpt_path", type=Path)
    parser.add_argument("--trainer.default_root_dir", dest="runs", type=Path)
    parser.add_argument("--untrained", action="store_true")
    parser.add_argument("--resume", action="store_true")
    options, others = parser.parse_known_args(arguments[1:])
    return options, _spell_out_nulls(others)


def _spell_out_nulls(arguments: list[str]) -> list[str]:
    """`--data.group.field null` as `--data.group={"field": null}`: jsonargparse 4 reads the former as text."""
    nested_null = r"(--(?:data|model)\.(?:init_args\.)?(?!init_args)\w+)\.(\w+)[=\0]null(?=\0|$)"
    return re.sub(nested_null, r'\1={"\2": null}', "\0".join(arguments)).split("\0") if arguments else []


def _typed_options(arguments: list[str]) -> list[str]:
    options = []
    for argument, following in zip(arguments, [*arguments[1:], ""], strict=False):
        if argument.startswith("--"):
            option, equals, text = argument.removeprefix("--").partition("=")
            try:
                value = yaml.safe_load(text if equals else following)
            except yaml.YAMLError:
                value = None
            options += _options_in(value, option.removesuffix("+"), Path())
    return options


def _options_in(value: Any, group: str, folder: Path) -> list[str]:
    """The options that a value sets, also through the files that it names."""
    options = []
    for option, leaf in flat(value, group).items():
        if "." not in option and str(leaf).endswith((".yaml", ".yml", ".json")) and (path := folder / leaf).is_file():
            options += _options_in(read_config(path), option, path.parent)
        else:
            options.append(f"{option}.class_path" if option in ("model", "data", "evaluation") else option)
    return options
