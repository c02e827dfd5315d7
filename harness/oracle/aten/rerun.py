"""Runs a whole recorded program again in float64: where it was recorded, or on the CPU if it is too large."""

from __future__ import annotations

import math

import torch
from torch import Tensor

from ...graphs.aten.graphing import whole_graph_of
from ...graphs.aten.program import Program, real_shape
from ...graphs.aten.recording import Tensors
from ...graphs.aten.semantics import as_stored
from ...graphs.aten.steps import OtherPath, float64_by_default
from ...graphs.graph import NoReference
from ...worker.torch_devices import device_of, free_memory
from ..interpreter import Hooks, Interpreter

_FEW_ELEMENTS = 1 << 25
"""For these the GPU is not asked, which would wait for it."""
_COPIES_AT_ONCE = 12
"""Of its largest tensor: a step's operands and result with their noise, and the statistics of an output."""


def _fits_on_its_gpu(program: Program) -> bool:
    device = device_of(program.given.values())
    if device.type != "cuda":
        return True
    slots = (slot for call in program.calls for slot in call.results if slot and not call.op.is_view)
    largest = max((math.prod(real_shape(slot)) for slot in slots), default=0)
    elements = 2 * sum(tensor.numel() for tensor in program.given.values()) + _COPIES_AT_ONCE * largest
    return elements <= _FEW_ELEMENTS or elements * torch.float64.itemsize <= free_memory(device)


class Rerun:
    def __init__(self, program: Program) -> None:
        """Raises `Untraceable`."""
        is_on_the_cpu = not _fits_on_its_gpu(program)
        source = whole_graph_of(program, is_on_the_cpu)
        self.graph = source.graph
        self.given = {
            name: as_stored(tensor.cpu() if is_on_the_cpu else tensor) for name, tensor in source.weights.items()
        }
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
        given = self.given | {name: x.to(self.given.get(name, x).device) for name, x in (inputs or {}).items()}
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
