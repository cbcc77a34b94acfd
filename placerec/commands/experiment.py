"""`fit`, `validate`, `test` and `predict`: choosing the config and checkpoint before Lightning starts."""

import argparse
import re
from dataclasses import dataclass
from pathlib import Path

from placerec import runs
from placerec.commands.ranks import Ranks
from placerec.config_files import find_config
from placerec.errors import ConfigError
from placerec.resuming import newest_unfinished

_MAX_NAME = 200  # characters; a folder's name has at most 255


@dataclass(frozen=True)
class Request:
    """A command line with its configs and its run found."""

    command: str
    configs: list[Path]
    overrides: list[str]
    runs_folder: Path = runs.RUNS
    config_name: str = ""
    model_name: str = ""  # of those configs that set the model: other overlays may test a run trained without them
    run: Path | None = None  # the one whose own config is the first
    untrained: bool = False
    resume: bool = False

    @property
    def arguments(self) -> list[str]:
        return [self.command, *(f"--config={config}" for config in self.configs), *self.overrides]


def main(arguments: list[str]) -> None:
    with Ranks() as ranks:
        # Rank 0 alone looks among the runs, and before the slow imports, so that a slip is reported at once.
        request = resolve(arguments) if ranks.is_first else None
        from placerec.commands.lightning_cli import run

        if request is None:
            _, overrides = _parse(arguments)
            request = Request(arguments[0], [Path(config) for config in ranks.receive()["configs"]], overrides)
        run(request, ranks)


def resolve(arguments: list[str]) -> Request:
    command, (options, overrides) = arguments[0], _parse(arguments)
    configs, checkpoint = [find_config(name) for name in options.config], options.ckpt_path
    only_prints = any(a == "-h" or a.endswith("help") or a.startswith("--print_config") for a in overrides)
    if options.untrained and checkpoint:
        raise ConfigError("--untrained and --ckpt_path contradict each other. Pass one of them.")
    if options.resume and command != "fit":
        raise ConfigError(f"--resume is for `fit` alone. Run `{command}` without it.")

    contents = read_configs(configs)
    trainers = [content.get("trainer") for content in reversed(contents)]
    in_configs = [trainer.get("default_root_dir") for trainer in trainers if isinstance(trainer, dict)]
    runs_folder = options.runs or Path(next(filter(None, in_configs), runs.RUNS))
    if configs or checkpoint:
        run = runs.run_holding(configs[0] if configs else checkpoint, runs_folder)
    elif only_prints or options.untrained:
        run = None
    elif command == "fit":
        run = newest_unfinished(runs_folder) if options.resume else None
    else:
        run = runs.newest_run(runs_folder)
    if run and not configs:
        configs, contents = [run / runs.CONFIG_FILE], [{"model": None}]
    if not configs and not only_prints:
        raise ConfigError(f"`{command}` needs a config here, as in --config overlap_transformer_kitti.")

    stems = [runs.config_name_of(run) if run and config is configs[0] else config.stem for config in configs]
    name = "+".join(stems)[:_MAX_NAME]
    model_name = "+".join(stem for stem, content in zip(stems, contents, strict=True) if "model" in content)
    if checkpoint or options.untrained:
        overrides.append(f"--ckpt_path={checkpoint or 'null'}")
    return Request(command, configs, overrides, runs_folder, name, model_name, run, options.untrained, options.resume)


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


def read_configs(configs: list[Path]) -> list[dict]:
    import yaml

    try:
        contents = [yaml.safe_load(config.read_bytes()) for config in configs]
    except yaml.YAMLError as error:
        raise ConfigError(f"{', '.join(map(str, configs))}: not valid YAML. {error}") from error
    return [content if isinstance(content, dict) else {} for content in contents]
