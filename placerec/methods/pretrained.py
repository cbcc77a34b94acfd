"""The weights that come with placerec, and the name that stands for them wherever a checkpoint's path may."""

import os
from pathlib import Path

PRETRAINED = "pretrained"
# Maps that were made with these weights need them, so better ones must ship beside them under another name.
PRETRAINED_FILE = Path(__file__).with_name("pretrained.ckpt")


def checkpoint_file(path: str | os.PathLike[str]) -> Path:
    return PRETRAINED_FILE if os.fspath(path) == PRETRAINED else Path(path)


def portable_path(path: Path) -> str:
    """How a map refers to a checkpoint. The shipped one goes by its name, since each machine installs it elsewhere."""
    file = checkpoint_file(path).resolve()
    return PRETRAINED if file == PRETRAINED_FILE.resolve() else str(file)
