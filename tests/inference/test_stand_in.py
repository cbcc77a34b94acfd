"""What can be checked of CUDA without one. Fake tensors have a device, shapes and CUDA's autocast, but no values."""

from contextlib import contextmanager

import pytest
import torch
from torch._subclasses.fake_tensor import FakeTensorMode
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from placerec.geometry.bev import BevProjection
from placerec.geometry.range_image import RangeProjection
from placerec.inference import describer
from placerec.inference.projection import bev_images, range_images
from placerec.methods.vggt_mpr.fusion import FusionNetwork, FusionSettings
from placerec.methods.vggt_mpr.patch_matching import match_keypoints
from placerec.methods.vggt_mpr.vggt.model import Vggt
from tests.inference.scans import clav, overlap_transformer
from tests.methods.vggt_mpr.weights import TINY_SHAPE

pytestmark = pytest.mark.skipif(not torch.backends.cuda.is_built(), reason="needs a build of torch for CUDA")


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
    monkeypatch.setattr(torch.backends.cudnn, "enabled", False)  # its sampler has no fake version
    monkeypatch.setattr(torch.cuda, "is_current_stream_capturing", lambda: True)  # torchdiffeq reads its times
    monkeypatch.setattr(torch.cuda, "mem_get_info", lambda device: (2**33, 2**33))
    monkeypatch.setattr(describer, "runs_in_bfloat16", lambda _: True)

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
    "fullest_patches": lambda: clav(False, max_tokens=12),
    "ddpm": lambda: clav(False, max_tokens=12, kind="ddpm"),
}


@pytest.mark.parametrize("name", MODELS)
def test_all_of_describe_can_be_captured_in_a_cuda_graph(name, fake_cuda):
    step = MODELS[name]().make_device_describer().step
    with fake_cuda(step.args[1]):
        points = torch.empty(2, 1000, 4, device="cuda")
        if name == "ddpm":  # A warm-up, which precedes every capture, copies its noise to the device.
            step(points)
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
def test_the_fake_cuda_capture_rejects_operations_that_a_graph_cannot_hold(fault, fake_cuda):
    with fake_cuda():
        values = torch.empty(4, device="cuda")
        with pytest.raises(RuntimeError, match="aten"), Capture():
            fault(values)


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:You are trying to `self.log")
@pytest.mark.parametrize("name", MODELS)
def test_training_and_test_steps_stay_on_the_device(name, fake_cuda):
    model = MODELS[name]()
    example, model._device = torch.from_numpy(model.preprocess.blank()), torch.device("cuda", 0)
    with fake_cuda(model, *([model.network.encoder.module()] if model.name == "clav" else [])):
        inputs = torch.empty(4, *example.shape, dtype=example.dtype, device="cuda")
        mask = torch.empty(4, 4, dtype=torch.bool, device="cuda")
        batch = {"inputs": inputs, "positive": mask, "negative": mask, "usable": mask[0], "repeats": True}
        with torch.autocast("cuda", torch.bfloat16):
            loss = model.train().training_step(batch | ({"clear": inputs} if model.needs_clear_pairs else {}))
            descriptors = model.eval().test_step(batch)
    assert loss.is_cuda and descriptors.is_cuda and loss.dtype == descriptors.dtype == torch.float32


@pytest.mark.slow
def test_vggt_mprs_networks_stay_on_the_device(fake_cuda):
    vggt, fusion = Vggt(TINY_SHAPE), FusionNetwork(FusionSettings(width=8, clusters=2), 32, (5, 5), pooling=2)
    with fake_cuda(vggt, fusion):
        images, keypoints = torch.empty(2, 3, 140, 140, device="cuda"), torch.empty(8, 2, device="cuda")
        with torch.autocast("cuda", torch.bfloat16):
            layers = [layer.float() for layer in vggt.aggregate(vggt.encode(images).float().split(1))]
            fused = fusion({"camera": layers[-1][:, :, :5, :5].repeat(2, 1, 1, 1, 1), "lidar": images[:, :2]})
        depth, tracks = vggt.depth(layers)[0], vggt.track(layers, keypoints[None])
        matched = match_keypoints(images[:, 0], layers[0][0], keypoints)[1]
    assert all(each.is_cuda and each.dtype == torch.float32 for each in (fused, depth, tracks.confidence, matched))


def test_the_kernels_compile_without_a_graph_break():
    grid = RangeProjection(8, 30, 10, -10, 50)

    def kernels(points):
        return range_images(points, grid), bev_images(points, BevProjection(size=14))

    points = 10 * torch.randn(2, 500, 4)
    torch.testing.assert_close(torch.compile(kernels, fullgraph=True, backend="eager")(points), kernels(points))
