"""Runs a model, or parts of it, on one backend: once, or again and again, since a race shows in few runs."""

from __future__ import annotations

import time
from collections.abc import Iterator, Mapping, Sequence
from itertools import islice

from ..core.outcome import Outcome
from ..core.tensor import Array, Tensor
from ..core.tolerance import ModelLimits
from ..graphs.graph import Graph, Node, Trait
from ..graphs.model_file import Executable
from ..worker.backend import ONNX, Reproduction, Spec
from ..worker.session import Blueprint, Session
from ..worker.target import Target

_INTERMEDIATE_BYTES = 1 << 27
VARIES = "the same inputs give other outputs from run to run, as when threads race"


class ModelRunner:
    def __init__(self, session: Session, target: Target, graph: Graph) -> None:
        self.session = session
        self.target = target
        self._calibrates = target.backend.calibrates and graph.semantics.format == ONNX
        if graph.has(Trait.QUANTIZES) or self._calibrates:
            self._dtype = "qint8"
        else:  # a float64 model is judged as the backend runs it, also if that is in float32
            self._dtype = graph.working_dtype.replace("float64", "float32")
        self._weight_bytes = sum(weight.nbytes for weight in graph.weights_of(graph.nodes))

    def _blueprint(self, model: Executable, inputs: Mapping[str, Array]) -> Blueprint:
        specs = [Spec(name, array.dtype.name, array.shape) for name, array in inputs.items()]
        calibration = [Tensor.of(array) for array in inputs.values()] if self._calibrates else []
        fields = {"folder": str(model.folder or ""), "frames": int(bool(calibration)), "format": model.format}
        tensors = [Tensor.of(model.data), *calibration]
        return Blueprint(self._dtype, specs, tensors, fields, other_bytes=self._weight_bytes + _INTERMEDIATE_BYTES)

    def runs(self, model: Executable, inputs: Mapping[str, Array], target: Target | None = None) -> Iterator[Outcome]:
        """Builds the model once, and runs it again for each outcome that is asked for."""
        blueprint = self._blueprint(model, inputs)
        while True:
            yield self.session.run(target or self.target, blueprint, list(inputs.values()))

    def run(self, model: Executable, inputs: Mapping[str, Array], target: Target | None = None) -> Outcome:
        return next(self.runs(model, inputs, target))

    def reproduction(self, model: Executable, inputs: Mapping[str, Array]) -> tuple[Reproduction, str]:
        return self.session.reproduction(self.target, self._blueprint(model, inputs), list(inputs.values()))


def _bits(outcome: Outcome) -> list[object]:
    return [outcome.failure is None, *((output.shape, output.tobytes()) for output in outcome.outputs)]


class Repeats:
    """The outcomes that differ from the first in any bit."""

    def __init__(self, runs: Iterator[Outcome], first: Outcome, nodes: Sequence[Node], limits: ModelLimits) -> None:
        self.count = 1
        """The runs so far."""
        self._runs = runs
        self._first = first
        self._most, self._seconds = int(limits.repeats), limits.repeat_seconds
        bodies = [body for node in nodes for body in node.bodies.values()]
        if any(node.has(Trait.ACCUMULATES) for node in nodes) or any(body.has(Trait.ACCUMULATES) for body in bodies):
            self._most, self._seconds = int(limits.race_repeats), limits.race_seconds

    def __iter__(self) -> Iterator[Outcome]:
        first = _bits(self._first)
        deadline = time.monotonic() + self._seconds
        for outcome in islice(self._runs, self._most - 1):
            self.count += 1
            if _bits(outcome) != first:
                yield outcome
            if time.monotonic() > deadline:
                return
