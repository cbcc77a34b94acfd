"""Starting from the part of a checkpoint that fits a network, and keeping parts of a network as they are."""

import logging
from collections.abc import Iterable, Sequence

from torch import Tensor, nn

from placerec.errors import CheckpointError, ConfigError
from placerec.methods.checkpoint import Checkpoint

log = logging.getLogger("placerec")


def load_what_fits(method: nn.Module, checkpoint: Checkpoint) -> None:
    """Copy the tensors whose names and shapes agree, and say which did not."""
    own, stored = method.state_dict(), checkpoint.weights
    fitting = {
        name: tensor
        for name, tensor in stored.items()
        if name in own and isinstance(tensor, Tensor) and tensor.shape == own[name].shape
    }
    if not fitting.keys() & dict(method.named_parameters()).keys():
        raise CheckpointError(
            f"{checkpoint.origin}: none of its {checkpoint.method} weights has a name and shape of this network's. "
            "Start from another checkpoint, or leave out optimization.start_from."
        )
    method.load_state_dict(fitting, strict=False)
    log.info(f"{len(fitting)} of the network's {len(own)} tensors come from {checkpoint.origin}")
    # A whole part that is new, such as a denoiser before a trained head, is named once.
    known = {_part_of(name) for name in stored}
    lacking = {name if _part_of(name) in known else _part_of(name) for name in own.keys() - stored.keys()}
    for fault, names in {
        "has another shape for these, so they start fresh": own.keys() & stored.keys() - fitting.keys(),
        "lacks these, so they start fresh": lacking,
        "also holds these, which this network lacks": stored.keys() - own.keys(),
    }.items():
        if names:
            log.warning(f"{checkpoint.origin}: {fault}: {_listed(names)}.")


def freeze(network: nn.Module, parts: Sequence[str]) -> None:
    """Stop these modules or parameters from learning. A frozen batch norm keeps its statistics too."""
    modules, parameters = dict(network.named_modules()), dict(network.named_parameters())
    for part in parts:
        if part in parameters:
            parameters[part].requires_grad_(False)
        elif part in modules:
            modules[part].eval().requires_grad_(False)
        else:
            tops = set(map(_part_of, parameters))
            raise ConfigError(f"{part!r} cannot be frozen: the network has no such part. It has {_listed(tops)}.")
    if parts and not any(each.requires_grad for each in parameters.values()):
        raise ConfigError("optimization.freeze leaves nothing to train. Name fewer parts.")


def _part_of(name: str) -> str:
    return name.removeprefix("network.").partition(".")[0]


def _listed(names: Iterable[str]) -> str:
    return ", ".join(sorted(name.removeprefix("network.") for name in names))
