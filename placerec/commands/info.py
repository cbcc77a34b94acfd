"""`info`: say what a map or a checkpoint holds."""

import argparse
import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from placerec.errors import DataError
from placerec.exporting.facts import checkpoint_facts, map_facts
from placerec.localization.storage.map_file import is_map
from placerec.methods.pretrained import checkpoint_file

_TORCH_STARTS = b"PK", b"\x80"  # a zip archive, or the pickle that torch wrote before version 1.6


def main(arguments: list[str]) -> None:
    parser = argparse.ArgumentParser("placerec info", description="Say what a map or a checkpoint holds.")
    parser.add_argument("file", type=Path, metavar="FILE", help="a map, a checkpoint, or official weights")
    parser.add_argument("--json", action="store_true", help="as one JSON object")
    options = parser.parse_args(arguments[1:])
    facts = _facts(checkpoint_file(options.file))
    print(json.dumps(facts) if options.json else "\n".join(_lines(facts)))


def _facts(path: Path) -> dict[str, Any]:
    if not path.is_file():
        raise DataError(f"{path}: no such file. Name a map or a checkpoint.")
    if is_map(path):
        return map_facts(path)
    with path.open("rb") as file:
        if not file.read(2).startswith(_TORCH_STARTS):
            raise DataError(f"{path}: neither a map nor a checkpoint. Name a file written by `map` or `fit`.")
    return checkpoint_facts(path)


def _lines(facts: dict[str, Any], indent: str = "") -> Iterator[str]:
    for key, value in facts.items():
        if isinstance(value, dict) and value:
            yield f"{indent}{_text(key)}:"
            yield from _lines(value, f"{indent}  ")
        elif isinstance(value, list) and value and all(isinstance(each, dict) for each in value):
            yield f"{indent}{_text(key)}:"
            yield from (f"{indent}  {', '.join(_lines(each))}" for each in value)
        else:
            yield f"{indent}{_text(key)}: {_text(value)}"


def _text(value: object) -> str:
    """A name in a file may hold a line break or a terminal's escape code. Such a name is quoted and escaped."""
    if value is None:
        return "none"
    return value if isinstance(value, str) and value.isprintable() else json.dumps(value)
