"""The steps in which quantized results are judged: those of a case, and those of an integer kernel in a model.

A case's inputs and outputs are float32. Each backend picks its own grid, so the exact value is that of the inputs
as they are, and one step is a step of the output plus what a step of every input and weight does to it.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from ..core import dtypes
from ..core.exact import Exact
from ..core.numerics import magnitudes
from ..core.tensor import Array
from ..graphs.graph import Graph, NoReference, Trait
from ..graphs.integer_kernels import IntegerKernel
from ..graphs.values import is_array
from .interpreter import Interpreter, Values

_FLOAT8_MAX, _FLOAT8_SMALLEST_NORMAL = 448.0, 2.0**-6
_FLOAT8_MANTISSA_BITS = 3
_PERTURBATIONS = 32
Reference = Callable[[Mapping[str, Array]], list[Exact]]


@dataclass(frozen=True)
class Range:
    low: float
    high: float

    @classmethod
    def of(cls, arrays: Sequence[Array]) -> Range:
        return cls(min(0.0, *(float(a.min()) for a in arrays)), max(1e-30, *(float(a.max()) for a in arrays)))

    def scale(self, dtype: str) -> float:
        """The scale of a grid that is symmetric about zero, the only kind that every backend takes."""
        return max(-self.low, self.high) / {"qint8": 127, "qint16": 32767, "float8": _FLOAT8_MAX}[dtype]

    def spacing(self, values: Array, dtype: str) -> Array:
        scale = self.scale(dtype)
        if dtype != "float8":
            return np.full(values.shape, scale)
        exponent = np.floor(np.log2(np.maximum(np.abs(values) / scale, _FLOAT8_SMALLEST_NORMAL)))
        return np.asarray(scale * np.exp2(exponent - _FLOAT8_MANTISSA_BITS))


@dataclass(frozen=True)
class Calibration:
    frames: Sequence[Mapping[str, Array]]
    operands: Mapping[str, Range]
    """The inputs and the weights. A vector, such as a bias, is not quantized."""
    outputs: Sequence[Range]


def weight_dtype(dtype: str) -> str:
    """16-bit activations go with 8-bit weights."""
    return "qint8" if dtype == "qint16" else dtype


def carried_by_steps(
    reference: Reference, operands: Mapping[str, Array], steps: Mapping[str, Array | float], outputs: Sequence[Exact]
) -> list[Array]:
    """How far each output moves when each of these operands is moved at random by about its step."""
    rng, squares = np.random.default_rng(0), [np.zeros(()) for _ in outputs]
    for _ in range(_PERTURBATIONS):
        moved = {
            name: operands[name] + rng.standard_normal(operands[name].shape) * step for name, step in steps.items()
        }
        others = reference({**operands, **moved})
        squares = [
            total + np.square(other.value - exact.value) for total, other, exact in zip(squares, others, outputs)
        ]
    return [np.sqrt(total / _PERTURBATIONS) for total in squares]


def in_steps(
    reference: Reference,
    operands: Mapping[str, Array],
    spacings: Mapping[str, Array],
    calibration: Calibration,
    dtype: str,
) -> list[Exact]:
    """The outputs, each with its step as its scale."""
    outputs, stepped = reference(operands), []
    for exact, limits, carried in zip(
        outputs, calibration.outputs, carried_by_steps(reference, operands, spacings, outputs)
    ):
        # Beyond the calibrated range a backend saturates, at that range's end or at its own grid's.
        beyond = np.abs(exact.value - np.clip(exact.value, limits.low, limits.high))
        step = limits.spacing(exact.value, dtype) + carried + beyond
        stepped.append(replace(exact, scale=step, stored=np.zeros(step.shape), saturated=int((beyond > 0).sum())))
    return stepped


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
