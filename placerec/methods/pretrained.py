"""The weights that come with placerec, and the names that stand for them wherever a checkpoint's path may."""

import os
from pathlib import Path

# Maps that were made with these weights need them, so better ones must ship beside them under another name.
NAMES = "pretrained", "pretrained_overlap_transformer", "pretrained_clav"
FOLDER = Path(__file__).parent


def checkpoint_file(path: str | os.PathLike[str]) -> Path:
    return FOLDER / f"{os.fspath(path)}.ckpt" if os.fspath(path) in NAMES else Path(path)


def portable_path(path: Path) -> str:
    """How a map refers to a checkpoint. A shipped one goes by its name, since each machine installs it elsewhere."""
    file = checkpoint_file(path).resolve()
    return next((name for name in NAMES if file == checkpoint_file(name).resolve()), str(file))
