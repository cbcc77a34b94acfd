"""Torch networks as ONNX graphs, and sessions of ONNX Runtime, which report no usage."""

import logging
import os
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import nn

os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # It is read when the library starts, which the exporter may cause.


def traced(network: nn.Module, example: np.ndarray, **options: Any) -> "torch.onnx.ONNXProgram":
    """`torch.onnx.export` with these options, and without its chatter."""
    for name in ("torch.onnx", "onnxscript"):  # They log every optimisation that they skip.
        logging.getLogger(name).setLevel(logging.ERROR)
    with warnings.catch_warnings(action="ignore"):  # torch warns of its own deprecations.
        program = torch.onnx.export(network, (torch.from_numpy(example),), verbose=False, **options)
    assert program is not None  # only the older exporter returns nothing
    return program


def session(model: Path | bytes, *skipped_optimisers: str) -> Callable[[np.ndarray], np.ndarray]:
    """A model of one input and one output, on the CPU, with as many threads as torch has. Threads may share it."""
    import onnxruntime

    onnxruntime.disable_telemetry_events()  # for builds that do not read the environment
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = torch.get_num_threads()
    options.log_severity_level = 3  # errors only
    loaded = onnxruntime.InferenceSession(
        model, options, ["CPUExecutionProvider"], disabled_optimizers=set(skipped_optimisers)
    )
    name = loaded.get_inputs()[0].name
    return lambda inputs: loaded.run(None, {name: inputs})[0]
