"""The exact result of an integer kernel, and the steps by which it may be off."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from ..core import dtypes
from ..core.exact import Exact
from ..core.numerics import magnitudes
from ..core.tensor import Array
from ..graphs.graph import Graph, NoReference, Trait
from ..graphs.integer_kernels import IntegerKernel
from ..graphs.values import is_array
from .interpreter import Interpreter, Values
from .quantized import carried_by_steps


class IntegerReference:
    """A kernel's dequantized result, with one step as its scale."""

    def __init__(self, graph: Graph, kernel: IntegerKernel, values: Values) -> None:
        """`values` hold the exact result of the kernel's op. Raises `NoReference`."""
        self.graph, self.kernel, self._values = graph, kernel, values
        read = Interpreter(graph).read(kernel.quantizer, values)
        operands = [read.get(name) for name in kernel.quantizer.inputs]
        real, grid = operands[0], graph.semantics.grid(graph, kernel.quantizer, operands)
        if grid is None or not is_array(real):
            raise NoReference("its quantizer has no integer grid")
        self.grid, self._real = grid, real
        self.integer_dtype = graph.dtypes[kernel.quantizer.outputs[0]]
        self.lowest = dtypes.integer_range(self.integer_dtype)[0]
        self.exact = Exact(np.clip(real, grid.low, grid.high), np.broadcast_to(grid.step, real.shape), dtype="float64")
        self._has_looked_closer = False

    def dequantized(self, integers: Array) -> Array:
        steps = integers.astype(np.float64)
        return self.grid.low + (steps - self.lowest) * self.grid.step if steps.shape == self._real.shape else steps

    def look_closer(self) -> bool:
        """Adds what a step of every input and weight does to the output, once. A check of the op counts that too."""
        if self._has_looked_closer:
            return False
        self._has_looked_closer = True
        real, nodes = self.kernel.quantizer.inputs[0], self.kernel.nodes[:-1]
        interpreter = Interpreter(self.graph)
        stored = {
            one.inputs[0]: interpreter.read(one, self._values)[one.inputs[0]]
            for one in nodes
            if one.has(Trait.DEQUANTIZES)
        }
        integers = {name: dtypes.widen(x) for name, x in stored.items() if is_array(x) and x.ndim > 1}

        def reference(moved: Mapping[str, Array]) -> list[Exact]:
            return [Exact(interpreter.run({**self._values, **moved}, nodes, [real]).get(real, self._real))]

        (carried,) = carried_by_steps(reference, integers, dict.fromkeys(integers, 1.0), [Exact(self._real)])
        self.exact = replace(self.exact, scale=self.grid.step + magnitudes(carried))
        return True
