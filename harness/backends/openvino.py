"""OpenVINO on its CPU device, from the ONNX graph."""

from __future__ import annotations

import sys
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from ..core.tensor import BITS, Tensor
from ..worker.backend import (
    ONNX_OPTIONS,
    QUANTIZED,
    Backend,
    Evidence,
    Model,
    Node,
    Program,
    Reproduction,
    Unsupported,
    unsupported_if,
)
from . import _scripts

_FLOATS = {"f16": "float16", "bf16": "bfloat16", "f32": "float32", "f64": "float64"}
_BITS = {"bf16": "bfloat16", "f8e4m3": "float8_e4m3fn", "f8e5m2": "float8_e5m2"}
_MOVES = {"Const", "Convert", "Input", "Output", "Reorder", "Reshape", "Transpose"}
# These report the type that they load, and compute in the precision that the model was compiled for.
_VECTORIZED = {"Eltwise", "Subgraph"}
_NO_KERNEL = (
    r"No conversion rule found for|[Uu]nsupported (data|element|input) type"
    r"|Unsupported (operation of type|padding mode)"
    r"|Training mode is not supported|is only supported for 4D|Supported modes: |`fmod` attribute must be"
    r"|cannot be divided by block_size|coordinate transformation mode is not supported"
)


class InferRequest(Program):
    def __init__(self, ov: Any, compiled: Any, names: list[str], quantized: bool) -> None:
        self.precisions = _FLOATS | ({"i8": "int8", "u8": "int8"} if quantized else {})  # elsewhere u8 is a mask
        self.ov = ov
        self.compiled = compiled
        self.names = names
        self.request = compiled.create_infer_request()

    def run(self, inputs: Sequence[Tensor]) -> list[Tensor]:
        keeps_every_input = len(self.compiled.inputs) == len(self.names)
        for place, port in enumerate(self.compiled.inputs):
            # An unused input may be dropped, and one that goes straight to an output takes that output's name.
            named = [index for index, name in enumerate(self.names) if name in port.get_names()]
            array = inputs[place if keeps_every_input and not named else named[0]].array
            tensor = self.ov.Tensor(port.get_element_type(), self.ov.Shape(array.shape))
            if array.size:
                tensor.data[...] = array.view(tensor.data.dtype)
            self.request.set_tensor(port, tensor)
        self.request.infer()
        return [_tensor(self.request.get_output_tensor(index)) for index in range(len(self.compiled.outputs))]

    def nodes(self, inputs: Sequence[Tensor]) -> list[Node]:
        device = ",".join(self.compiled.get_property("EXECUTION_DEVICES")).lower()
        nodes = []
        for op in self.compiled.get_runtime_model().get_ordered_ops():
            info = op.get_rt_info()
            kind = info["layerType"].astype(str)
            if kind not in _MOVES:
                precision = self.precisions.get(info["runtimePrecision"].astype(str), "")
                if kind in _VECTORIZED and precision in ("float16", "bfloat16"):
                    precision = _FLOATS[self.compiled.get_property("INFERENCE_PRECISION_HINT").get_type_name()]
                nodes.append(Node(op.get_friendly_name(), kind, device, precision))
        return nodes


def _tensor(tensor: Any) -> Tensor:
    name = _BITS.get(tensor.element_type.get_type_name())
    if name is None:
        return Tensor.of(np.array(tensor.data))
    return Tensor(name, np.array(tensor.data).view(BITS[name]))


class OpenVino(Backend):
    name = "openvino"
    format = "onnx"
    install = "pip install openvino"
    distributions = ("openvino",)
    options = ONNX_OPTIONS
    quantized = QUANTIZED
    evidence = Evidence.RAN
    rank = 40

    def __init__(self) -> None:
        # Importing OpenVINO sends a usage event unless this import fails, which selects its built-in stub.
        sys.modules["openvino_telemetry"] = None  # type: ignore[assignment]
        import openvino

        self.ov = openvino
        self.core = openvino.Core()
        self.capabilities = self.core.get_property("CPU", "OPTIMIZATION_CAPABILITIES")

    def build(self, model: Model, options: Mapping[str, str]) -> Program:
        if model.dtype == "float64" and "FP64" not in self.capabilities:
            raise Unsupported(f"the CPU device has {', '.join(self.capabilities)}, and would run float64 as float32")
        with unsupported_if(_NO_KERNEL):
            # The default hint is bfloat16 on CPUs that have it, also for a float32 model.
            compiled = self.core.compile_model(
                self.core.read_model(model.data), "CPU", {"INFERENCE_PRECISION_HINT": "f32"}
            )
        return InferRequest(self.ov, compiled, [spec.name for spec in model.inputs], model.dtype in QUANTIZED)

    def reproduction(self, model: Model, options: Mapping[str, str]) -> Reproduction:
        return Reproduction({"model.onnx": model.data}, _scripts.OPENVINO)
