"""The library's messages name Python arguments, as in `topic=`. A command shows the flag in their place."""

import logging
import re

EXPERIMENT_COMMANDS = "fit", "validate", "test", "predict"

_ARGUMENT = re.compile(r"`([a-z_]+)([a-z_.]*)=([^`]*)`")
# In an experiment, any other argument is the datamodule's.
_GROUPS = {
    "model": ("engine", "images", "network", "optimization", "reranking", "weights"),
    "evaluation": ("radii", "recall_at", "sequence", "verify", "yaw_queries"),
    "trainer": ("max_epochs", "max_steps"),
}


def with_flags(message: str, command: str) -> str:
    def flag(argument: re.Match[str]) -> str:
        name, field, value = argument.groups()
        if command not in EXPERIMENT_COMMANDS:
            option = "the path" if name == "root" else f"--{name.replace('_', '-')}"
        else:
            group = next((group for group, names in _GROUPS.items() if name in names), "data")
            option = f"--{name}" if name == "ckpt_path" else f"--{group}.{name}{field}"
        return f"{option} {value}".strip()

    return _ARGUMENT.sub(flag, message)


class FlagFormatter(logging.Formatter):
    def __init__(self, command: str) -> None:
        super().__init__()
        self.command = command

    def format(self, record: logging.LogRecord) -> str:
        return with_flags(super().format(record), self.command)
