"""Sessions of ONNX Runtime, which report no usage."""

import os
from collections.abc import Callable
from pathlib import Path

import numpy as np

BYTE_OFFSET = 128  # makes a row's bytes unsigned


def session(model: Path | bytes, threads: int) -> Callable[[np.ndarray], np.ndarray]:
    """A model of one input and one output, on the CPU."""
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # It is read when the library starts.
    import onnxruntime

    onnxruntime.disable_telemetry_events()  # for builds that do not read the environment
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    options.log_severity_level = 3  # errors only
    loaded = onnxruntime.InferenceSession(model, options, ["CPUExecutionProvider"])
    name = loaded.get_inputs()[0].name
    return lambda inputs: loaded.run(None, {name: inputs})[0]


def byte_product(matrix: np.ndarray) -> Callable[[np.ndarray], np.ndarray]:
    """N×K uint8, less `BYTE_OFFSET`, times the K×M int8 `matrix`, as int32. Threads may share it."""
    from onnx import TensorProto, helper, numpy_helper

    graph = helper.make_graph(
        [helper.make_node("MatMulInteger", ["rows", "matrix", "offset"], ["sums"])],
        "product",
        [helper.make_tensor_value_info("rows", TensorProto.UINT8, [None, matrix.shape[0]])],
        [helper.make_tensor_value_info("sums", TensorProto.INT32, [None, matrix.shape[1]])],
        [numpy_helper.from_array(matrix, "matrix"), numpy_helper.from_array(np.array(BYTE_OFFSET, np.uint8), "offset")],
    )
    model = helper.make_model_gen_version(graph, opset_imports=[helper.make_opsetid("", 20)])
    return session(model.SerializeToString(), threads=1)
