"""Opening a model. Only a trained one imports torch."""

import os
from importlib import import_module
from typing import TYPE_CHECKING, overload

from placerec.errors import CheckpointError

if TYPE_CHECKING:
    from placerec.methods.base import Method
    from placerec.methods.training_free import FourierDescriptor

NOTHING_TO_TRAIN = "The training-free method has nothing to train. Score it with `test` and the same --config."

# The only classes that a checkpoint can call for.
METHODS = {
    "clav": ("placerec.methods.clav", "Clav"),
    "overlap_transformer": ("placerec.methods.overlap_transformer", "OverlapTransformer"),
    "vggt_mpr": ("placerec.methods.vggt_mpr", "VggtMpr"),
}


@overload
def load() -> "FourierDescriptor": ...
@overload
def load(path: str | os.PathLike[str]) -> "Method": ...
def load(path: str | os.PathLike[str] | None = None) -> "Method | FourierDescriptor":
    """The model in one of our checkpoints or an official OverlapTransformer `.pth.tar`, on the CPU.

    Without a path, the training-free method.
    """
    if path is None:
        from placerec.methods.training_free import FourierDescriptor

        return FourierDescriptor()
    from placerec.methods.checkpoint import read_checkpoint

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
