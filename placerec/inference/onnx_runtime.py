"""Sessions of ONNX Runtime, which report no usage."""

import os
from collections.abc import Callable
from functools import cache
from pathlib import Path

import numpy as np

BYTE_OFFSET = 128  # makes a row's bytes unsigned


def session(model: Path | bytes, threads: int) -> Callable[..., np.ndarray]:
    """A model of one output, on the CPU."""
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # It is read when the library starts.
    import onnxruntime

    onnxruntime.disable_telemetry_events()  # for builds that do not read the environment
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    options.log_severity_level = 3  # errors only
    loaded = onnxruntime.InferenceSession(model, options, ["CPUExecutionProvider"])
    names = [each.name for each in loaded.get_inputs()]
    return lambda *inputs: loaded.run(None, dict(zip(names, inputs, strict=True)))[0]


def byte_product(matrix: np.ndarray) -> Callable[[np.ndarray], np.ndarray]:
    """N×K uint8, less `BYTE_OFFSET`, times the K×M int8 `matrix`, as int32. Threads may share it."""
    return _operator("MatMulInteger", [np.uint8], [matrix, np.array(BYTE_OFFSET, np.uint8)], np.int32)


@cache
def float_product() -> Callable[[np.ndarray, np.ndarray], np.ndarray]:
    """The product of two float32 matrices. At the narrow shapes of attention, it is faster than NumPy's."""
    return _operator("MatMul", [np.float32, np.float32], [], np.float32)


def _operator(name: str, inputs: list[type], constants: list[np.ndarray], output: type) -> Callable[..., np.ndarray]:
    """One operator on one thread. It takes matrices of the types `inputs`, and then `constants`."""
    from onnx import helper, numpy_helper

    *matrices, result = (
        helper.make_tensor_value_info(f"matrix{i}", helper.np_dtype_to_tensor_dtype(np.dtype(each)), [None, None])
        for i, each in enumerate([*inputs, output])
    )
    stored = [numpy_helper.from_array(each, f"constant{i}") for i, each in enumerate(constants)]
    node = helper.make_node(name, [each.name for each in matrices] + [each.name for each in stored], [result.name])
    graph = helper.make_graph([node], name, matrices, [result], stored)
    model = helper.make_model_gen_version(graph, opset_imports=[helper.make_opsetid("", 20)])
    return session(model.SerializeToString(), threads=1)
