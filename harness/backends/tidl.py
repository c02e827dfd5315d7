"""TIDL, through TI's build of ONNX Runtime: compiled on a PC, then emulated there or run on a board."""

from __future__ import annotations

import io
import os
import shutil
import tempfile
import zipfile
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from ..core.tensor import Tensor
from ..worker.backend import (
    ONNX_OPTIONS,
    Backend,
    Converter,
    Evidence,
    Model,
    Node,
    Option,
    Program,
    Reproduction,
    Unavailable,
    scratch,
)
from . import _scripts, onnxruntime
from .placement import tidl_artifacts
from .placement.engine import Layer

_BITS = {"qint8": "8", "qint16": "16", "float32": "32"}
_NAME_LISTS = ("output_feature_16bit_names_list", "params_16bit_names_list")
_COMPILER, _RUNNER = "TIDLCompilationProvider", "TIDLExecutionProvider"
_ENVIRONMENT = {"TIDL_RT_ONNX_VARDIM": "1"}  # or some releases pad every output to six dimensions


def _load(provider: str) -> Any:
    ort = onnxruntime.load()
    if provider not in ort.get_available_providers():
        raise Unavailable(f"this onnxruntime has no {provider}; TI's onnxruntime_tidl does")
    return ort


def _session(ort: Any, model: Path, provider: str, settings: Mapping[str, Any]) -> Any:
    plain = ort.SessionOptions()
    plain.graph_optimization_level = ort.GraphOptimizationLevel.ORT_DISABLE_ALL
    providers = [provider, "CPUExecutionProvider"]
    session = ort.InferenceSession(
        str(model), sess_options=plain, providers=providers, provider_options=[dict(settings), {}]
    )
    session.disable_fallback()  # or a failed run is repeated on the CPU, in float32
    return session


def _names(options: Mapping[str, str], key: str) -> list[str]:
    return [name.strip() for name in options[key].split("+") if name.strip()]


class TidlCompiler(Converter):
    uses = ("accuracy_level", "calibration_iterations", "deny_list", *_NAME_LISTS)
    environment = _ENVIRONMENT
    memory_gb = 8.0

    def __init__(self) -> None:
        self.ort = _load(_COMPILER)
        self.tools = os.environ.get("TIDL_TOOLS_PATH", "")
        if not self.tools:
            raise Unavailable("TIDL_TOOLS_PATH is not set")

    def versions(self) -> dict[str, str]:
        return {"tidl-compiler": self.ort.__version__, "soc": os.environ.get("SOC", "")}

    def settings(self, model: Model, options: Mapping[str, str], layers: set[str]) -> dict[str, Any]:
        settings: dict[str, Any] = {
            "tidl_tools_path": self.tools,
            "tensor_bits": int(_BITS[model.dtype]),
            "accuracy_level": int(options["accuracy_level"]),
            "deny_list:layer_type": ",".join(_names(options, "deny_list")),
            "advanced_options:calibration_frames": len(model.calibration),
            "advanced_options:calibration_iterations": int(options["calibration_iterations"]),
        }
        for key in _NAME_LISTS:
            for name in _names(options, key):
                if name not in layers:  # TIDL would ignore it, and leave the layer in 8 bits
                    raise ValueError(
                        f"{key} names {name!r}, which is no layer; the layers' outputs are {sorted(layers)[:20]}"
                    )
            settings[f"advanced_options:{key}"] = ",".join(_names(options, key))
        return settings

    def convert(self, model: Model, options: Mapping[str, str]) -> bytes:
        """The model and its artifacts, as one zip file."""
        import onnx

        graph = onnx.shape_inference.infer_shapes(onnx.load_from_string(model.data))
        settings = self.settings(model, options, {name for node in graph.graph.node for name in node.output})
        with tempfile.TemporaryDirectory(dir=scratch()) as name:
            folder = Path(name, "bundle")
            (folder / "artifacts").mkdir(parents=True)
            onnx.save(graph, str(folder / "model.onnx"))
            session = _session(
                self.ort, folder / "model.onnx", _COMPILER, {**settings, "artifacts_folder": str(folder / "artifacts")}
            )
            if _COMPILER not in session.get_providers():
                raise Unavailable(f"{_COMPILER} did not load; is TIDL_TOOLS_PATH in LD_LIBRARY_PATH?")
            for frame in model.calibration:  # the last frame writes the artifacts
                session.run(None, {spec.name: tensor.array for spec, tensor in zip(model.inputs, frame)})
            del session
            return Path(shutil.make_archive(str(folder), "zip", folder)).read_bytes()


class Offloaded(Program):
    def __init__(self, ort: Any, model: Model) -> None:
        self.names = [spec.name for spec in model.inputs]
        self.precision = {"qint8": "int8", "qint16": "int16"}.get(model.dtype, model.dtype)
        self.folder = Path(tempfile.mkdtemp(dir=scratch()))
        zipfile.ZipFile(io.BytesIO(model.data)).extractall(self.folder)
        settings = {
            "artifacts_folder": str(self.folder / "artifacts"),
            "tidl_tools_path": os.environ.get("TIDL_TOOLS_PATH", ""),
        }
        self.session = _session(ort, self.folder / "model.onnx", _RUNNER, settings)

    def run(self, inputs: Sequence[Tensor]) -> list[Tensor]:
        feed = {name: tensor.array for name, tensor in zip(self.names, inputs)}
        return [Tensor.of(output) for output in self.session.run(None, feed)]

    def _node(self, layer: Layer) -> Node:
        if layer.fallback:
            return Node(layer.name, "", layer.device, "float32", fallback=True, note=layer.reason)
        return Node(layer.name, "", layer.device, self.precision)

    def _a_subgraph_ran(self) -> bool:
        """The artifacts say what should run on TIDL. A provider that cannot load its library runs it on the CPU."""
        if _RUNNER not in self.session.get_providers():
            return False
        return any("proc_start" in key for key in self.session.get_TI_benchmark_data())

    def nodes(self, inputs: Sequence[Tensor]) -> list[Node]:
        engines = tidl_artifacts.parse(self.folder / "artifacts")
        nodes = [self._node(layer) for engine in engines for layer in engine.layers.values()]
        if self._a_subgraph_ran() and nodes:
            return nodes
        note = "no TIDL subgraph ran; is TIDL_TOOLS_PATH in LD_LIBRARY_PATH?"
        return [
            replace(node, device="cpu", precision="float32", fallback=True, note=node.note or note)
            for node in nodes or [Node("the model", "", "")]
        ]

    def close(self) -> None:
        del self.session
        shutil.rmtree(self.folder, ignore_errors=True)


class Tidl(Backend):
    name = "tidl"
    format = "onnx"
    install = "TI's edgeai-tidl-tools, in an environment of its own (docs/remote.md)"
    options = {
        "opset": replace(ONNX_OPTIONS["opset"], default="18"),  # the newest that releases up to 10.0 load
        "tensor_bits": Option("auto", ("auto", "8", "16", "32"), "runs only qint8, qint16 or (on a PC) float32"),
        "accuracy_level": Option("2", ("0", "1", "2"), "2 is min and max, from 11.0; 1 adds bias calibration"),
        "calibration_iterations": Option("10"),
        "deny_list": Option("", help="op types to keep off TIDL, joined by +"),
        **{key: Option("", help="layers' output names, joined by +") for key in _NAME_LISTS},
    }
    by_default = ()
    quantized = ("qint8", "qint16")
    calibrates = True
    environment = _ENVIRONMENT
    converter = TidlCompiler
    evidence = Evidence.DOUBLE
    rank = 180

    def __init__(self) -> None:
        self.ort = _load(_RUNNER)

    @classmethod
    def check_options(cls, options: Mapping[str, str]) -> None:
        if not options["calibration_iterations"].isdecimal():
            raise ValueError("calibration_iterations must be a whole number")
        for key in _NAME_LISTS:
            if options[key] and not _names(options, key):
                raise ValueError(f"{key} names no layer")
            if options[key] and options["tensor_bits"] in ("16", "32"):
                raise ValueError(
                    f"{key} lifts 8-bit layers to 16, so it cannot go with tensor_bits={options['tensor_bits']}"
                )

    @classmethod
    def takes(cls, dtype: str, options: Mapping[str, str]) -> bool:
        bits = "8" if any(options[key] for key in _NAME_LISTS) else options["tensor_bits"]
        return dtype in cls.quantized if bits == "auto" else _BITS.get(dtype) == bits

    def versions(self) -> dict[str, str]:
        return {"onnxruntime-tidl": self.ort.__version__}

    def build(self, model: Model, options: Mapping[str, str]) -> Program:
        return Offloaded(self.ort, model)

    def reproduction(self, model: Model, options: Mapping[str, str]) -> Reproduction:
        return Reproduction({"compiled.zip": model.data}, _scripts.TIDL)
