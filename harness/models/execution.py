"""Runs ONNX models on one backend, in its worker."""

from __future__ import annotations

import math
from collections.abc import Mapping
from pathlib import Path

import onnx

from ..core import dtypes
from ..core.outcome import Outcome
from ..core.tensor import Array, Tensor
from ..planning.targets import Target
from ..running.session import Blueprint, Session
from ..worker.backend import Reproduction, Spec
from .graph import Graph
from .noise import QUANTIZERS


def working_dtype(graph: Graph) -> str:
    """The narrowest float type that a node gives."""
    types = {graph.types.get(name) for name in graph.producers}
    return next((dtype for dtype in (*dtypes.HALVES, "float32", "float64") if dtype in types), "float32")


class Executor:
    def __init__(self, session: Session, target: Target, graph: Graph) -> None:
        self.session = session
        self.target = target
        self.folder: Path | None = graph.folder
        own = working_dtype(graph)
        quantized = any(node.op_type in QUANTIZERS for node in graph.nodes)
        # A float64 model is judged as the backend runs it, also if that is in float32.
        self.dtype = "qint8" if quantized or target.backend.calibrates else "float32" if own == "float64" else own
        self.weight_bytes = sum(
            dtypes.numpy_dtype(graph.types.get(n) or "uint8").itemsize * math.prod(t.dims)
            for n, t in graph.constants.items()
        )

    def _blueprint(self, model: onnx.ModelProto, inputs: Mapping[str, Array]) -> Blueprint:
        specs = [Spec(name, array.dtype.name, array.shape) for name, array in inputs.items()]
        frames = [Tensor.of(array) for array in inputs.values()] if self.target.backend.calibrates else []
        fields = {"folder": str(self.folder or ""), "frames": int(bool(frames))}
        tensors = [Tensor.of_bytes(model.SerializeToString()), *frames]
        return Blueprint(self.dtype, specs, tensors, fields, other_bytes=self.weight_bytes + (1 << 27))

    def run(self, model: onnx.ModelProto, inputs: Mapping[str, Array], target: Target | None = None) -> Outcome:
        return self.session.run(target or self.target, self._blueprint(model, inputs), list(inputs.values()))

    def reproduction(self, model: onnx.ModelProto, inputs: Mapping[str, Array]) -> tuple[Reproduction, str]:
        return self.session.reproduction(self.target, self._blueprint(model, inputs), list(inputs.values()))
