"""ONNX Runtime on Qualcomm's NPU, the HTP, or on the simulator of it that the x86 package holds."""

from __future__ import annotations

import json
import tempfile
from collections.abc import Mapping
from importlib import import_module
from pathlib import Path
from typing import Any

from ..worker.backend import OPSET_21_OR_LATER, SIMULATOR, Evidence, Model, Node, Option, Program, scratch
from .onnxruntime import CPU, OPTIMIZER, QNN, OnnxRuntime, Provider, given_to_the_provider, session_settings

_SIMULATED_SOC = "69"
"""The SM8750. With no model named, the simulator takes kernels for an old one that lacks many ops."""

# By Qnn_DataType_t. The HTP has no float32 arithmetic, so that type runs as float16.
_PRECISIONS = {0x216: "float16", 0x232: "float16", 0x308: "int8", 0x408: "int8", 0x316: "int16", 0x416: "int16"}
_MOVES = {"Cast", "Convert", "Dequantize", "Quantize", "Reshape", "Transpose"}


def _ops_in(graph: Mapping[str, Any]) -> list[Node]:
    nodes = []
    for name, op in graph["nodes"].items():
        types = [graph["tensors"].get(tensor, {}).get("data_type") for tensor in op["input_names"]]
        precision = next((_PRECISIONS[one] for one in types if one in _PRECISIONS), "")
        only_moves = op["type"] in _MOVES
        nodes.append(Node(name, op["type"], "htp", "" if only_moves else precision, only_moves=only_moves))
    return nodes


class OnnxRuntimeQnn(OnnxRuntime):
    name = "onnxruntime-qnn"
    install = "pip install onnxruntime onnxruntime-qnn"
    options = {
        "opset": OPSET_21_OR_LATER,
        "optimizer": OPTIMIZER,
        "soc_model": Option("auto", help=f"QNN's number of the SoC; auto is the device's own, or {_SIMULATED_SOC}"),
    }
    by_default = ()
    arithmetic = ("qnn-htp",)
    quantized = ("qint8", "qint16")
    is_built_for_integers = True
    lacks = ("bfloat16", "float64")
    evidence = Evidence.SIMULATED
    memory_gb = 3.0
    rank = 80
    package = "onnxruntime_qnn"

    @classmethod
    def check_options(cls, options: Mapping[str, str]) -> None:
        if options["soc_model"] != "auto" and not options["soc_model"].isdecimal():
            raise ValueError("soc_model is a number from QNN's list, such as 69 for the SM8750")

    def providers(self, model: Model, options: Mapping[str, str]) -> list[Provider]:
        assert self.plugin
        # By default the CPU would quantize the graph's inputs and dequantize its outputs.
        settings = {"backend_type": "htp", "offload_graph_io_quantization": "0"}
        if options["soc_model"] != "auto":
            settings["soc_model"] = options["soc_model"]
        elif SIMULATOR in self.plugin.versions:
            settings["soc_model"] = _SIMULATED_SOC
        return [(QNN, settings | given_to_the_provider(options))]

    def fixed_axes(self, model: Model) -> dict[str, int]:
        """QNN takes static shapes only, and would leave every node with a dynamic one to the CPU."""
        try:
            plain = self.ort.InferenceSession(model.data, session_settings(self.ort, model, False), providers=[CPU])
        except Exception:  # the runtime's exceptions have no common base; the real session reports any that matters
            return {}
        shapes = {spec.name: spec.shape for spec in model.inputs}
        return {
            axis: length
            for port in plain.get_inputs()
            for axis, length in zip(port.shape, shapes.get(port.name, ()))
            if isinstance(axis, str)
        }

    def versions(self) -> dict[str, str]:
        return {**super().versions(), "qnn": import_module(self.package).build_and_package_info.qnn_version}

    def build(self, model: Model, options: Mapping[str, str]) -> Program:
        """The profile shows each QNN graph as one node. The provider's dump of it shows its ops and their types."""
        ((provider, settings),) = self.providers(model, options)
        with tempfile.TemporaryDirectory(dir=scratch()) as folder:
            dumping = {"dump_json_qnn_graph": "1", "json_qnn_graph_dir": folder}
            session = self.session(model, options, [(provider, settings | dumping)])
            dumps = [path for path in Path(folder).glob("*.json") if not path.stem.endswith("_tensor_log")]
            session.subgraphs = {path.stem: _ops_in(json.loads(path.read_bytes())["graph"]) for path in dumps}
        return session
