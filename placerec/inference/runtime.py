"""Running a trained torch network by the fastest route that this machine has."""

import copy
import gc
import os
import platform
import threading
import warnings
from collections.abc import Callable
from functools import cache
from types import ModuleType
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import nn

from placerec.errors import ConfigError
from placerec.inference.cpu import cpu_has, has_avx2_alone, has_fast_int8
from placerec.inference.int8 import OnnxInt8Linear, use_int8
from placerec.inference.onnx_runtime import session, traced

Runner = Callable[[np.ndarray], np.ndarray]

_MIN_INT8_COLUMNS = 512  # With fewer, pooling averages out too little of the rounding to 7 bits.
_ATTENTION_OPSET = 23  # the first in which attention is one operator

# Tracing, capturing a CUDA graph and switching TF32 all use state of the whole process.
torch_state_lock = threading.RLock()

# A forked loader worker that collected a discarded OpenVINO model would wait forever for its parent's threads.
os.register_at_fork(after_in_child=gc.freeze)


def has_fast_bfloat16(device_type: str) -> bool:
    """Whether the device computes in bfloat16 natively. Emulating it is slower than float32."""
    if device_type == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    return device_type == "cpu" and cpu_has("avx512_bf16")


def runs_in_bfloat16(network: nn.Module) -> bool:
    """True if the network's device is fast in bfloat16, unless the network sets `bfloat16_safe` to False."""
    return getattr(network, "bfloat16_safe", True) and has_fast_bfloat16(next(network.parameters()).device.type)


def fast_runner(network: nn.Module, example: np.ndarray, integers: bool = True) -> Runner:
    """A frozen copy of `network` for inputs shaped like `example`: OpenVINO on an x86 CPU, torch elsewhere.

    On Arm, and on x86 with AVX2 alone, ONNX Runtime comes first for a network with `int8_safe` layers.
    Without `integers`, those layers stay in floating point too.
    """
    network = copy.deepcopy(network).eval()
    on_cpu = next(network.parameters()).is_cpu
    on_x86 = on_cpu and platform.machine() in ("x86_64", "AMD64")
    if integers and (has_avx2_alone() if on_x86 else on_cpu) and (runner := _onnx_int8_runner(network, example)):
        return runner
    if on_x86 and _openvino().process == os.getpid():  # a forked child would wait forever for its parent's threads
        return _openvino_runner(network, example, integers)
    return lambda inputs: run_in_torch(network, inputs)


def run_in_torch(network: nn.Module, inputs: np.ndarray) -> np.ndarray:
    with torch.inference_mode():
        return network(torch.from_numpy(inputs).to(next(network.parameters()).device)).cpu().numpy()


def _onnx_int8_runner(network: nn.Module, example: np.ndarray) -> Runner | None:
    """None unless integers suit this network and input. OpenVINO's are no faster than its floats without VNNI."""
    if not getattr(network, "int8_safe", None) or example.shape[-1] < _MIN_INT8_COLUMNS:
        return None
    rounded = copy.deepcopy(network, {id(weights): weights for weights in network.parameters()})  # shares the weights
    if not use_int8(rounded, OnnxInt8Linear):
        return None
    try:
        with torch.autocast("cpu", enabled=False):
            program = traced(rounded.eval(), example, opset_version=_ATTENTION_OPSET)
    except torch.onnx.OnnxExporterError:  # A user's own layers may do what ONNX cannot.
        return None
    # The fused layer norm takes several times as long as its parts.
    return session(program.model_proto.SerializeToString(), "SkipLayerNormFusion")


class _OpenVino(NamedTuple):
    library: ModuleType
    core: Any
    process: int  # the id of the process that made the core


@cache
def _openvino() -> _OpenVino:
    """The library, and its one `Core`.

    Each Core installs a signal stack and frees it when collected. With several, the process can be left with a
    freed one, and its next signal, such as Ctrl-C or a loader worker's exit, is a segmentation fault.
    """
    os.environ["OPENVINO_TELEMETRY_OPTOUT"] = "1"  # the import alone would report usage
    import openvino

    return _OpenVino(openvino, openvino.Core(), os.getpid())


def _openvino_runner(network: nn.Module, example: np.ndarray, integers: bool) -> Runner:
    openvino, core, _ = _openvino()
    if integers and has_fast_int8():
        use_int8(network)
    with warnings.catch_warnings(), torch.no_grad(), torch.autocast("cpu", enabled=False):
        warnings.simplefilter("ignore")  # the tracer warns about shapes, which are fixed here anyway
        try:
            graph = openvino.convert_model(network, example_input=torch.from_numpy(example), input=example.shape)
        except openvino.frontend.OpConversionFailure as error:
            raise ConfigError(
                f"OpenVINO lacks an operation that {type(network).__name__} uses. Call describe with exact=True, or "
                "override the method's make_runner."
            ) from error
    options = {
        "PERFORMANCE_HINT": "LATENCY",
        "INFERENCE_NUM_THREADS": torch.get_num_threads(),
        "ENABLE_CPU_PINNING": False,  # or two processes would pin themselves to the same cores
        "INFERENCE_PRECISION_HINT": "bf16" if runs_in_bfloat16(network) else "f32",
    }
    compiled = core.compile_model(graph, "CPU", options)
    request, one_thread_at_a_time = compiled.create_infer_request(), threading.Lock()

    def run(inputs: np.ndarray) -> np.ndarray:
        with one_thread_at_a_time:
            return request.infer(inputs)[0]

    return run
