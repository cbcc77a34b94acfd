"""The work of a default `clav_kitti` fit on one GPU, as FLOPs by precision and as operator calls. It needs no GPU.

python benchmarks/clav_work.py [--gigabytes 24]

The real training and validation steps run on fake tensors, which have shapes and no values. They are CPU tensors that
take the GPU's branches, since torch's backward pass needs a driver for CUDA ones. FLOPs are those of matrix products,
convolutions and attention. Calls include views. The optimiser and the loaders are not counted.
"""

import argparse
import math
from collections import Counter
from contextlib import ExitStack, contextmanager
from functools import partial
from itertools import count
from types import SimpleNamespace
from unittest.mock import patch

import timm
import torch
from torch._subclasses.fake_tensor import FakeTensorMode
from torch.nn.functional import layer_norm
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils.flop_counter import flop_registry

from placerec.datasets import kitti
from placerec.methods import clav
from placerec.nn.denoising.flow import unrolled
from placerec.nn.dinov2 import EncoderSettings

FRAMES_A_STEP, FRAMES_A_BATCH, WEATHERS, EPOCHS = 256, 16, 4, 100  # as in configs/clav_kitti.yaml
aten = torch.ops.aten
# The CPU's fused attention does the arithmetic of the GPU's.
FORMULAS = flop_registry | {
    aten._scaled_dot_product_flash_attention_for_cpu: flop_registry[aten._scaled_dot_product_flash_attention],
    aten._scaled_dot_product_flash_attention_for_cpu_backward: flop_registry[
        aten._scaled_dot_product_flash_attention_backward
    ],
}


class Work(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.counts = Counter()

    def __torch_dispatch__(self, operator, types, args=(), kwargs=None):
        result = operator(*args, **kwargs or {})
        self.counts["calls"] += operator.namespace == "aten"
        if formula := FORMULAS.get(operator.overloadpacket):
            self.counts[args[0].dtype] += formula(*args, **kwargs or {}, out_val=result)
        return result


def euler(field, start, times, method, options):
    """In place of torchdiffeq, which reads the values of its times."""
    return [unrolled(field, start, options["grid_constructor"](), method)]


@contextmanager
def like_a_gpu(model, budget):
    with patch("timm.create_model", partial(without_weights, timm.create_model)):
        networks = model, model.network.encoder.module()
    answers = {
        "torch._subclasses.fake_tensor.FakeTensor.is_cpu": False,
        "torch._subclasses.fake_tensor.FakeTensor.tolist": lambda self: zeros(self.shape),
        "placerec.methods.clav.memory_budget": lambda device: budget,
        "placerec.nn.dinov2.has_fast_bfloat16": lambda device: True,
        "placerec.nn.denoising.flow.odeint": euler,
        # CUDA's autocast normalises in float32, which takes more memory.
        "placerec.nn.denoising.dit.layer_norm": lambda x, *shape, **eps: layer_norm(x.float(), *shape, **eps),
    }
    with ExitStack() as stack, FakeTensorMode():
        for name, answer in answers.items():
            stack.enter_context(patch(name, answer, create=True))
        for module in (module for network in networks for module in network.modules()):
            for tensors in (module._parameters, module._buffers):
                for name, real in tensors.items():
                    if real is not None:
                        tensors[name] = torch.empty(real.shape, requires_grad=real.requires_grad)
        model.log, model.log_dict = lambda *_, **__: None, lambda *_: None
        model._trainer = SimpleNamespace(state=SimpleNamespace(fn="fit", status="running"), precision="bf16-mixed")
        yield


def without_weights(create, *arguments, **options):
    with torch.device("meta"):
        return create(*arguments, **options)


def zeros(shape):
    return [zeros(shape[1:])] * shape[0] if shape else 0


def step_work(model, frames):
    bevs = torch.empty(frames, *model.preprocess.blank().shape, dtype=torch.uint8)
    mask = torch.empty(frames, frames, dtype=torch.bool)
    batch = {"inputs": bevs, "clear": bevs, "positive": mask, "negative": mask, "usable": mask[0], "repeats": True}
    with Work() as work:
        with torch.autocast("cpu", torch.bfloat16, cache_enabled=False):  # as Lightning sets it
            loss = model.train().training_step(batch | {"seeds": torch.arange(frames)})
        loss.backward()
    return work.counts


@torch.no_grad()
def batch_work(model):
    bevs = torch.empty(FRAMES_A_BATCH, *model.preprocess.blank().shape, dtype=torch.uint8)
    with Work() as work:
        model.eval().validation_step({"inputs": bevs})
    return work.counts


def new_then_stored(model, budget, measure):
    """The work on new images, the work on the same images again, and the bytes that were stored in between."""
    if not hasattr(clav, "DeviceStore"):  # A release without one can be counted too.
        return (work := measure()), work, 0
    store = model._device_store = clav.DeviceStore(budget)
    real_names, works = store.names, []
    for _ in range(2):
        numbers = count()  # Fake images have no content, so they are named in the order in which they come.
        store.names = lambda images, numbers=numbers: [next(numbers) for _ in real_names(images)]
        works.append(measure())
    return *works, budget - store.room


def total(*terms):
    """The sum of (factor, work) pairs."""
    return {key: sum(factor * work[key] for factor, work in terms) for key in (torch.float32, torch.bfloat16, "calls")}


def show(name, *terms):
    float32, bfloat16, calls = total(*terms).values()
    print(f"{name:<36}{float32 / 1e12:>16,.1f}{bfloat16 / 1e12:>16,.1f}{calls:>16,.0f}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--gigabytes", type=float, default=24, help="the card's free memory")
    parser.add_argument("--training-frames", type=int, default=3414, help="as KITTI gives them")
    parser.add_argument("--validation-frames", type=int, default=1155, help="described in each validation")
    parser.add_argument("--sample", type=int, default=FRAMES_A_STEP, help="frames of a step to count and scale up")
    options = parser.parse_args()
    model = clav.Clav(encoder=EncoderSettings(pretrained=False), cache_latents=False)
    model.build(kitti.SENSOR)
    budget = int(options.gigabytes * 1e9) // 3  # as `memory_budget` gives it for a GPU
    with like_a_gpu(model, budget):
        new_step, stored_step, step_bytes = new_then_stored(model, budget, lambda: step_work(model, options.sample))
        new_batch, stored_batch, batch_bytes = new_then_stored(model, budget, lambda: batch_work(model))

    scale, batches = FRAMES_A_STEP / options.sample, options.validation_frames / FRAMES_A_BATCH
    steps = EPOCHS * math.ceil(options.training_frames / FRAMES_A_STEP)
    steps_of_images = WEATHERS * options.training_frames / FRAMES_A_STEP
    needed = steps_of_images * scale * step_bytes + batches * batch_bytes
    kept = min(1, budget / needed) if needed else 0
    stored_steps, stored_validations = kept * (steps - steps_of_images), kept * (EPOCHS - 1)
    print(f"{options.gigabytes:g} GB, which keep {kept:.0%} of {needed / 1e9:.1f} GB of latents")
    print(f"{'':<36}{'TFLOP float32':>16}{'TFLOP bfloat16':>16}{'calls':>16}")
    show("A step, on new images", (scale, new_step))
    show("A step, on stored ones", (scale, stored_step))
    show("A validation, on new images", (batches, new_batch))
    show("A validation, on stored ones", (batches, stored_batch))
    show(
        f"The fit: {steps} steps, {EPOCHS} validations",
        (scale * (steps - stored_steps), new_step),
        (scale * stored_steps, stored_step),
        (batches * (EPOCHS - stored_validations), new_batch),
        (batches * stored_validations, stored_batch),
    )
