"""Runs a whole recorded program again in float64, as a graph, on the devices on which it was recorded."""

from __future__ import annotations

import torch
from torch import Tensor

from ...graphs.aten.graphing import whole_graph_of
from ...graphs.aten.program import Program, real_shape
from ...graphs.aten.recording import Tensors
from ...graphs.aten.semantics import as_stored
from ...graphs.aten.steps import OtherPath, float64_by_default
from ...graphs.graph import NoReference
from ..interpreter import Hooks, Interpreter


class Rerun:
    def __init__(self, program: Program) -> None:
        """Raises `Untraceable`."""
        source = whole_graph_of(program)
        self.graph = source.graph
        self.given = {name: as_stored(tensor) for name, tensor in source.weights.items()}
        """Its inputs and its constants. Like all of a graph's tensors, they hold a complex number as a pair."""
        self._shapes = {name: real_shape(slot) for name, slot in source.slots.items()}
        self._tensors = dict(zip(program.outputs, self.graph.outputs))
        self._writes = any(call.written for call in program.calls)

    def outputs(
        self, hooks: Hooks | None = None, inputs: Tensors | None = None, may_change_shapes: bool = False
    ) -> dict[str, Tensor]:
        """Raises `NoReference` if torch refuses a call, and `OtherPath` if the recorded calls do not hold.

        With `may_change_shapes` it goes on where the values give a tensor another shape, as those of `nonzero` can.
        """
        given = {**self.given, **(inputs or {})}
        if self._writes:
            given = {name: tensor.clone() for name, tensor in given.items()}
        interpreter, wanted = Interpreter(self.graph, hooks), set(self.graph.outputs)
        found = {name: given[name] for name in wanted & given.keys()}
        has_other_shapes = False
        with torch.no_grad(), float64_by_default():
            for node, written in interpreter.steps(given):
                if interpreter.failures:
                    raise OtherPath("a shape depends on rounding") if has_other_shapes else interpreter.failures[node]
                for name, tensor in written.items():
                    assert isinstance(tensor, Tensor)
                    has_other_shapes |= tensor.shape != self._shapes[name]
                    if tensor.shape != self._shapes[name] and (name in wanted or not may_change_shapes):
                        raise OtherPath(f"the shape that {node.definition} gives depends on rounding")
                    if name in wanted:
                        found[name] = tensor
        return {label: found[name] for label, name in self._tensors.items()}


NOT_RERUN = (OtherPath, NoReference)
