"""How many frames fit in a device's memory."""

from collections.abc import Callable

import torch
from torch import Tensor
from torch.autograd.graph import saved_tensors_hooks
from torch.multiprocessing.reductions import StorageWeakRef

_HOST_BUDGET = 2 * 2**30  # bytes; larger chunks would hardly make a CPU faster


def memory_budget(device: torch.device) -> int:
    """Bytes for one use: a third of what this process can have of a GPU.

    Activations take a third, and so do stored latents. The rest is for weights, batches and the allocator's gaps.
    """
    if device.type != "cuda":
        return _HOST_BUDGET
    return (torch.cuda.mem_get_info(device)[0] + torch.cuda.memory_reserved(device)) // 3


def saved_bytes(function: Callable[[], object]) -> int:
    """The memory that `function` would hold for its backward pass. Measuring holds none of it."""
    sizes: dict[StorageWeakRef, int] = {}

    def note(tensor: Tensor) -> None:
        sizes[StorageWeakRef(tensor.untyped_storage())] = tensor.untyped_storage().nbytes()

    with saved_tensors_hooks(note, lambda nothing: nothing):
        function()
    return sum(sizes.values())
