"""ONNX Runtime on its CPU provider, or on any other that is named."""

from __future__ import annotations

import ctypes
import json
import os
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, ClassVar

import numpy as np

from ..core.tensor import BITS, Tensor
from ..worker.backend import (
    ONNX_OPTIONS,
    QUANTIZED,
    SWITCH,
    Backend,
    Evidence,
    Model,
    Node,
    Option,
    Program,
    Reproduction,
    narrowest_float,
    scratch,
    unsupported_if,
)
from . import _scripts

_NO_KERNEL = (
    r": NOT_IMPLEMENTED :|Unsupported model IR version|is under development and support for this is limited"
    r"|(Status Message|Exception during initialization): .*(not supported|does not support|Unsupported)"
    r"|is not a registered function/op"
)
_ONNX_TYPES = {"bfloat16": 16, "float8_e4m3fn": 17, "float8_e5m2": 19}
_NAMES = {"float": "float32", "double": "float64", "float8e4m3fn": "float8_e4m3fn", "float8e5m2": "float8_e5m2"}
_MOVES = {"Cast", "CastLike", "Flatten", "Identity", "Reshape", "Shape", "Squeeze", "Transpose", "Unsqueeze"}
_MOVES |= {"DequantizeLinear", "QuantizeLinear"}
_QUANTIZED_OPS = ("QLinear", "QGemm", "MatMulInteger", "ConvInteger", "NhwcMaxPool")

Provider = tuple[str, dict[str, str]]
OPTIMIZER = Option("on", SWITCH, "every graph optimization, or none")


class Session(Program):
    def __init__(self, ort: Any, model: Model, optimize: bool, providers: Sequence[Provider]) -> None:
        self.ort = ort
        self.wanted = providers[0][0]
        self.in_integers = "int" in model.dtype and model.dtype not in QUANTIZED
        self.names = [spec.name for spec in model.inputs]
        settings = ort.SessionOptions()
        levels = ort.GraphOptimizationLevel
        settings.graph_optimization_level = levels.ORT_ENABLE_ALL if optimize else levels.ORT_DISABLE_ALL
        settings.add_session_config_entry("session.intra_op.allow_spinning", "0")
        if model.folder:
            settings.add_session_config_entry("session.model_external_initializers_file_folder_path", model.folder)
        # Only the profile shows the casts that the runtime inserts, and so the types that its kernels get.
        settings.enable_profiling = True
        settings.profile_file_prefix = os.path.join(scratch(), f"profile-{os.getpid()}-{id(self)}")
        with unsupported_if(_NO_KERNEL):
            names, options = map(list, zip(*providers))
            self.session = ort.InferenceSession(model.data, settings, providers=names, provider_options=options)
        self.session.disable_fallback()  # or a failed run is repeated on another provider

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
                op, provider = args["op_name"], args["provider"]
                integers = next((name.removeprefix("u") for name in types if name in ("int8", "uint8", "int16")), "")
                precision = (
                    "" if op in _MOVES else integers if op.startswith(_QUANTIZED_OPS) else narrowest_float(types)
                )
                if provider == "TensorrtExecutionProvider":  # one opaque node, whose inputs say nothing of its inside
                    precision = ""
                # Arithmetic on shapes stays on the CPU by design.
                on_shapes = (
                    op.startswith("Memcpy") or op == "Shape" or (set(types) <= {"int64"} and not self.in_integers)
                )
                device = provider.removesuffix("ExecutionProvider").lower()
                fallback = provider != self.wanted and not on_shapes
                nodes.append(Node(event["name"].removesuffix("_kernel_time"), op, device, precision, fallback))
        if self.wanted not in self.session.get_providers():  # it warns, and gives a working session on the CPU
            note = f"{self.wanted} did not load"
            return [replace(node, fallback=True, note=note) for node in nodes or [Node("the model", "", "cpu")]]
        return nodes


def load() -> Any:
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    import onnxruntime

    onnxruntime.disable_telemetry_events()
    return onnxruntime


def _tensor(value: Any) -> Tensor:
    name = value.data_type().removeprefix("tensor(").removesuffix(")")
    name = _NAMES.get(name, name)
    if name not in BITS:
        return Tensor.of(value.numpy().copy())
    bits = np.empty(value.shape(), BITS[name])  # numpy() refuses a dtype that numpy lacks
    if bits.size:
        ctypes.memmove(bits.ctypes.data, value.data_ptr(), bits.nbytes)
    return Tensor(name, bits)


class OnnxRuntime(Backend):
    name = "onnxruntime"
    format = "onnx"
    install = "pip install onnxruntime"
    options = {
        **ONNX_OPTIONS,
        "optimizer": OPTIMIZER,
        "provider": Option("CPUExecutionProvider", help="any other execution provider, by its full name"),
    }
    by_default: ClassVar[tuple[str, ...]] = ("", "optimizer=off")
    quantized: ClassVar[tuple[str, ...]] = QUANTIZED
    evidence = Evidence.RAN
    rank = 30

    def __init__(self) -> None:
        self.ort = load()

    def providers(self, model: Model, options: Mapping[str, str]) -> list[Provider]:
        """The one that is asked for comes first."""
        return [(options["provider"], {})]

    def versions(self) -> dict[str, str]:
        return {"onnxruntime": self.ort.__version__}  # whichever of its packages is installed

    def build(self, model: Model, options: Mapping[str, str]) -> Program:
        return Session(self.ort, model, options["optimizer"] == "on", self.providers(model, options))

    def reproduction(self, model: Model, options: Mapping[str, str]) -> Reproduction:
        files = {"model.onnx": model.data, "providers.json": json.dumps(self.providers(model, options)).encode()}
        return Reproduction(files, _scripts.ONNXRUNTIME)
