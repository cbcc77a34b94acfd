"""What can be checked of CUDA without one. Fake tensors have a device, shapes and CUDA's autocast, but no values."""

from contextlib import contextmanager

import pytest
import torch
from torch._subclasses.fake_tensor import FakeTensorMode
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from placerec.device import describer
from placerec.device.overlap import overlaps
from placerec.device.projection import bev_images, range_images
from placerec.geometry.bev import BevProjection
from placerec.geometry.range_image import RangeProjection
from tests.gpu.scans import clav, overlap_transformer


class Capture(TorchDispatchMode):
    """Refuses what a CUDA graph cannot hold. Fake tensors themselves refuse to be read, or to mix devices."""

    def __torch_dispatch__(self, operator, types, args=(), kwargs=None):
        result = operator(*args, **kwargs or {})
        tensors = [leaf for leaf in tree_leaves((args, result)) if isinstance(leaf, torch.Tensor)]
        if "lift_fresh" in str(operator) or any(tensor.is_cpu for tensor in tensors):
            raise RuntimeError(f"{operator} involves the host")
        return result


@pytest.fixture
def fake_cuda(monkeypatch):
    """A context in which the given modules' weights, and any new tensor, can be on "cuda"."""
    monkeypatch.setattr(torch.cuda.amp.common, "amp_definitely_not_available", lambda: False)
    monkeypatch.setattr(torch.cuda, "is_bf16_supported", lambda including_emulation=True: True)
    monkeypatch.setattr(describer, "has_fast_bfloat16", lambda _: True)

    @contextmanager
    def fake_cuda(*networks):
        with FakeTensorMode(), torch.no_grad():
            for module in (module for network in networks for module in network.modules()):
                for tensors in (module._parameters, module._buffers):
                    for name, real in tensors.items():
                        if real is not None:
                            tensors[name] = torch.empty(real.shape, dtype=real.dtype, device="cuda")
            yield

    return fake_cuda


MODELS = {
    **{values: lambda v=values: overlap_transformer(False, v) for values in ("whole_metres", "log")},
    **{kind: lambda kind=kind: clav(False, kind=kind, steps=2, solver="heun") for kind in ("flow", "bridge", "unet")},
    **{head: lambda head=head: clav(False, head, kind="none") for head in ("softmax", "netvlad")},
}


@pytest.mark.parametrize("name", MODELS)
def test_a_graph_can_hold_the_whole_of_describe(name, fake_cuda):
    step = MODELS[name]().make_device_describer().step
    with fake_cuda(step.args[1]):
        points = torch.empty(2, 1000, 4, device="cuda")
        with Capture():
            descriptors = step(points)
    assert (len(descriptors), descriptors.dtype, descriptors.device.type) == (2, torch.float32, "cuda")


@pytest.mark.parametrize(
    "fault",
    [
        lambda x: x.new_tensor([1.0, 2.0]),
        lambda x: x[x > 0],
        lambda x: bool(x[0]),
        lambda x: x[[0, 1]],
        torch.Tensor.cpu,
    ],
)
def test_the_stand_in_finds_faults(fault, fake_cuda):
    with fake_cuda():
        values = torch.empty(4, device="cuda")
        with pytest.raises(RuntimeError, match="aten"), Capture():
            fault(values)


def test_the_kernels_compile_without_a_graph_break():
    grid = RangeProjection(8, 30, 10, -10, 50)

    def kernels(points, poses):
        shares = overlaps(range_images(points, grid), range_images(points[:1], grid, poses), 1.0, "smaller")
        return shares, bev_images(points, BevProjection(size=14))

    inputs = 10 * torch.randn(2, 500, 4), torch.eye(4).repeat(2, 1, 1)
    torch.testing.assert_close(torch.compile(kernels, fullgraph=True, backend="eager")(*inputs), kernels(*inputs))
