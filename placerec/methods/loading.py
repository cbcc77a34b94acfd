"""Opening a trained model."""

import os
from importlib import import_module

from placerec.errors import CheckpointError
from placerec.methods.base import Method
from placerec.methods.checkpoint import read_checkpoint

# The only classes that a checkpoint can call for.
METHODS = {
    "clav": ("placerec.methods.clav", "Clav"),
    "overlap_transformer": ("placerec.methods.overlap_transformer", "OverlapTransformer"),
}


def load(path: str | os.PathLike[str]) -> Method:
    """The model in one of our checkpoints or an official OverlapTransformer `.pth.tar`, on the CPU."""
    checkpoint = read_checkpoint(path)
    if checkpoint.method not in METHODS:
        raise CheckpointError(
            f"{path}: names the method {checkpoint.method!r}, and this release has only {', '.join(METHODS)}. "
            "Upgrade placerec, or use another checkpoint."
        )
    module, name = METHODS[checkpoint.method]
    method: Method = getattr(import_module(module), name)()
    method.restore(checkpoint)
    return method.eval()
