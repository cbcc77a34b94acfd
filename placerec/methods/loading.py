"""Opening a model. Only a trained one imports torch."""

import os
from importlib import import_module
from typing import TYPE_CHECKING, overload

from placerec.errors import CheckpointError
from placerec.installation import explaining_missing_packages

if TYPE_CHECKING:
    from placerec.methods.base import Method
    from placerec.methods.training_free import FourierDescriptor

NOTHING_TO_TRAIN = "This method has no weights, so it has nothing to train. Score it with `test` alone."

# A checkpoint holds only a key of this table, so a file can never choose what is imported.
METHODS = {
    "bevplace": ("placerec.methods.bevplace", "BevPlace"),
    "clav": ("placerec.methods.clav", "Clav"),
    "fourier_net": ("placerec.methods.fourier_net", "FourierNet"),
    "overlap_transformer": ("placerec.methods.overlap_transformer", "OverlapTransformer"),
    "vggt_mpr": ("placerec.methods.vggt_mpr", "VggtMpr"),
}
ENTRY_POINTS = "placerec.methods"


@overload
def load() -> "FourierDescriptor": ...
@overload
def load(path: str | os.PathLike[str]) -> "Method": ...
@explaining_missing_packages()
def load(path: str | os.PathLike[str] | None = None) -> "Method | FourierDescriptor":
    """The model in one of our checkpoints or an official OverlapTransformer `.pth.tar`, on the CPU.

    "pretrained" names the shipped weights. Without a path, the training-free method.
    """
    if path is None:
        from placerec.methods.training_free import FourierDescriptor

        return FourierDescriptor()
    from placerec.methods.checkpoint import read_checkpoint

    checkpoint = read_checkpoint(path)
    method = _class_of(checkpoint.method, checkpoint.origin)()
    method.restore(checkpoint)
    return method.eval()


def _class_of(key: str, origin: str) -> type["Method"]:
    """A shipped method, else one that the program has defined, else one that an installed package offers."""
    from importlib.metadata import entry_points

    from placerec.methods.base import Method

    if key in METHODS:
        module, name = METHODS[key]
        return getattr(import_module(module), name)
    if defined := [each for each in _descendants(Method) if vars(each).get("name") == key]:
        return defined[-1]  # in a notebook, the latest definition
    offered = entry_points(group=ENTRY_POINTS)
    if key in offered.names:
        return offered[key].load()
    raise CheckpointError(
        f"{origin}: names the method {key!r}, and this release has only {', '.join([*METHODS, *offered.names])}. "
        f"If it is your own, import its class first, or install it with an entry point in {ENTRY_POINTS!r}. "
        "Otherwise upgrade placerec."
    )


def _descendants(parent: type) -> list[type]:
    children: list[type] = parent.__subclasses__()
    return [each for child in children for each in (child, *_descendants(child))]
