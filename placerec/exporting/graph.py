"""A method's network as one self-contained ONNX model."""

from collections.abc import Callable
from copy import copy
from typing import Any

import numpy as np
import onnx
import torch
from onnxscript import ir
from onnxscript import opset20 as op
from torch import Tensor, nn

from placerec.errors import ConfigError
from placerec.exporting.metadata import metadata_of
from placerec.inference.onnx_runtime import traced
from placerec.methods.base import Method
from placerec.nn.clav import ClavNetwork
from placerec.nn.denoising.flow import unrolled
from placerec.nn.denoising.latent import BridgeFlow, Ddpm, GaussianFlow

OUTPUT = "descriptor"

_MAX_WEIGHT_BYTES = 2_000_000_000  # a protobuf holds 2 GiB, and the graph needs some of that
_TRACED_BATCH = 5  # The tracer would fix a size of 1, and the check must use other sizes than the traced one.


def to_onnx(method: Method) -> onnx.ModelProto:
    """A float32 graph from a batch of any size to the descriptors that `describe(exact=True)` gives."""
    if method.cameras:
        raise ConfigError(
            f"{method.title or method.name} cannot be exported: its steps on camera images run outside torch. "
            "Run it in Python, with placerec.load."
        )
    if method.preprocess.padding is not None:
        raise ConfigError(f"{method.name} cannot be exported: its inputs vary in size. Run it in Python.")
    metadata, network = metadata_of(method), _whole_network(method)
    size = sum(tensor.nbytes for tensor in network.state_dict().values())
    if size > _MAX_WEIGHT_BYTES:
        raise ConfigError(f"The weights take {size / 1e9:.1f} GB, and an ONNX file holds 2. Train a smaller network.")

    try:
        program = traced(
            network,
            np.stack([method.preprocess.blank()] * _TRACED_BATCH),
            input_names=[metadata["input"]],
            output_names=[OUTPUT],
            dynamic_shapes=({0: "batch"},),
            opset_version=op.version,
            custom_translation_table=_MISSING_OPERATORS,
        )
    except torch.onnx.OnnxExporterError as error:
        cause = str(error.__cause__ or error).strip().splitlines()[0]
        raise ConfigError(f"torch cannot write {method.name} as ONNX ({cause}). Run it in Python.") from error
    ir.passes.common.ClearMetadataAndDocStringPass()(program.model)  # It removes stack traces with local paths.
    program.model.metadata_props.update(metadata)
    return program.model_proto


def _whole_network(method: Method) -> nn.Module:
    network = method.describing_module().eval()
    if not isinstance(network, ClavNetwork):
        return network
    if isinstance(network.denoiser, Ddpm):
        raise ConfigError(
            "C-LaV's DDPM ablation cannot be exported: each step draws noise from torch's generator, which ONNX "
            "cannot repeat. Export a model with another denoiser."
        )
    # The frozen DINOv2 is no submodule, so the tracer would not see its weights.
    whole = copy(network)
    whole._modules = network._modules | {"encoder": network.encoder.module()}
    if isinstance(flow := network.denoiser, GaussianFlow | BridgeFlow) and flow.steps > 1:
        whole._modules["denoiser"] = _LoopedFlow(flow)
    return whole


class _LoopedFlow(nn.Module):
    """A flow's steps as one ONNX Loop. Tracing each of the paper's 50 would take many minutes."""

    def __init__(self, flow: GaussianFlow | BridgeFlow) -> None:
        super().__init__()
        self.flow = flow

    def forward(self, noisy: Tensor, patches: Tensor | None) -> Tensor:
        flow = self.flow

        def step(n: Tensor, z: Tensor) -> tuple[Tensor, Tensor]:
            times = torch.stack([n, n + 1]) / flow.steps
            return n + 1, unrolled(lambda t, z: flow.velocity(t, z, noisy, patches), z, times, flow.settings.solver)

        start = flow.start_of(noisy, patches) if isinstance(flow, GaussianFlow) else noisy
        # The state may not share memory with the condition, and must keep its strides from step to step.
        state = torch.zeros((), dtype=torch.int64), start.clone(memory_format=torch.contiguous_format)
        return torch.while_loop(lambda n, z: n < flow.steps, step, state)[1]


def _hypot(x: Any, y: Any) -> Any:
    return op.Sqrt(op.Add(op.Mul(x, x), op.Mul(y, y)))


def _frequencies(function: Callable[..., np.ndarray]) -> Callable[..., Any]:
    def constant(n: int, d: float = 1.0, **placement: Any) -> Any:
        return op.Constant(value=onnx.numpy_helper.from_array(function(n, d).astype(np.float32)))

    return constant


# C-LaV's search for the heading uses these, and torch's exporter does not know them.
_MISSING_OPERATORS: dict[Callable, Callable] = {
    torch.ops.prims.hypot.default: _hypot,
    torch.ops.aten.fft_fftfreq.default: _frequencies(np.fft.fftfreq),
    torch.ops.aten.fft_rfftfreq.default: _frequencies(np.fft.rfftfreq),
}
