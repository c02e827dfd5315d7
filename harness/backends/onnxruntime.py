"""ONNX Runtime on its CPU provider."""

from __future__ import annotations

import ctypes
import json
import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from ..worker import wire
from ..worker.backend import Backend, Model, Node, Option, Program, narrowest_float, scratch, unsupported_if
from ..worker.wire import Tensor

_NO_KERNEL = (
    r": NOT_IMPLEMENTED :|Unsupported model IR version|is under development and support for this is limited"
    r"|Status Message: .*(not supported|does not support)"
)
_ONNX_TYPES = {"bfloat16": 16, "float8_e4m3fn": 17, "float8_e5m2": 19}
_NAMES = {"float": "float32", "double": "float64", "float8e4m3fn": "float8_e4m3fn", "float8e5m2": "float8_e5m2"}
_MOVES = {"Cast", "CastLike", "Flatten", "Identity", "Reshape", "Shape", "Squeeze", "Transpose", "Unsqueeze"}


class Session(Program):
    def __init__(self, ort: Any, model: Model, optimize: bool) -> None:
        self.ort = ort
        self.names = [spec.name for spec in model.inputs]
        settings = ort.SessionOptions()
        levels = ort.GraphOptimizationLevel
        settings.graph_optimization_level = levels.ORT_ENABLE_ALL if optimize else levels.ORT_DISABLE_ALL
        settings.add_session_config_entry("session.intra_op.allow_spinning", "0")
        # Only the profile shows the casts that the runtime inserts, and so the types that its kernels get.
        settings.enable_profiling = True
        settings.profile_file_prefix = os.path.join(scratch(), f"profile-{os.getpid()}")
        with unsupported_if(_NO_KERNEL):
            self.session = ort.InferenceSession(model.data, settings, providers=["CPUExecutionProvider"])

    def run(self, inputs: Sequence[Tensor]) -> list[Tensor]:
        feed = {name: self._value(tensor) for name, tensor in zip(self.names, inputs)}
        with unsupported_if(_NO_KERNEL):
            return [_tensor(value) for value in self.session.run_with_ort_values(None, feed)]

    def _value(self, tensor: Tensor) -> Any:
        if tensor.dtype in _ONNX_TYPES:
            return self.ort.OrtValue.ortvalue_from_numpy_with_onnx_type(tensor.array, _ONNX_TYPES[tensor.dtype])
        return self.ort.OrtValue.ortvalue_from_numpy(tensor.array)

    def nodes(self, inputs: Sequence[Tensor]) -> list[Node]:
        profile = Path(self.session.end_profiling())
        events = json.loads(profile.read_bytes())
        profile.unlink()
        nodes = []
        for event in events:
            if event["cat"] == "Node" and event["name"].endswith("_kernel_time"):
                args = event["args"]
                types = [_NAMES.get(name, name) for typed in args.get("input_type_shape", []) for name in typed]
                precision = "" if args["op_name"] in _MOVES else narrowest_float(types)
                device = args["provider"].removesuffix("ExecutionProvider").lower()
                nodes.append(Node(event["name"].removesuffix("_kernel_time"), args["op_name"], device, precision))
        return nodes


def _tensor(value: Any) -> Tensor:
    name = value.data_type().removeprefix("tensor(").removesuffix(")")
    name = _NAMES.get(name, name)
    if name not in wire.BITS:
        return Tensor.of(value.numpy().copy())
    bits = np.empty(value.shape(), wire.BITS[name])  # numpy() refuses a dtype that numpy lacks
    if bits.size:
        ctypes.memmove(bits.ctypes.data, value.data_ptr(), bits.nbytes)
    return Tensor(name, bits)


class OnnxRuntime(Backend):
    name = "onnxruntime"
    format = "onnx"
    install = "pip install onnxruntime"
    options = {"optimizer": Option("on", ("on", "off"), "every graph optimization, or none")}
    by_default = ("", "optimizer=off")
    rank = 30

    def __init__(self) -> None:
        os.environ["ORT_DISABLE_TELEMETRY"] = "1"
        import onnxruntime

        onnxruntime.disable_telemetry_events()
        self.ort = onnxruntime

    def versions(self) -> dict[str, str]:
        return {"onnxruntime": self.ort.__version__}  # whichever of its packages is installed

    def build(self, model: Model, options: Mapping[str, str]) -> Program:
        return Session(self.ort, model, options["optimizer"] == "on")
