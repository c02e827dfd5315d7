"""The ways in which a piece of a graph is run to compare it with another."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from ...core import dtypes
from ...core.arithmetic import Arithmetic
from ...core.exact import Exact
from ...core.tensor import Array
from ...core.tolerance import SubjectLimits
from ...graphs.graph import Evaluation, Graph, Node, NoReference, Trait, Value
from ...graphs.pairing import is_transparent
from ...graphs.values import is_array, is_float, widened_array
from ...oracle.interpreter import Evaluate, Hooks
from ...oracle.noise import Noise, ToleranceOf, before_rounding
from ..quantization import unsaturated_steps

_LARGEST_JITTERED = 1 << 16
_ONE_ROUNDING = np.array([-1, 0, 0, 0, 0, 0, 0, 1], np.int8)
"""Whole steps, with a little more than the variance of rounding to them."""
_MOST_STEPS = 1 << 40
_QUANTIZED = ("int8", "uint8", "int16")


class WithoutCasts(Hooks):
    """Leaves out the casts between float types, which converters add and remove at will."""

    def passes_through(self, graph: Graph, node: Node) -> bool:
        return is_transparent(graph, node)


class Unsaturated(WithoutCasts):
    """Quantizers round, and do not saturate. What saturation costs is judged at the outputs, and is no change."""

    def evaluation(self, graph: Graph, node: Node, operands: list[Value], evaluate: Evaluate) -> Evaluation:
        steps = unsaturated_steps(graph, node, operands) if node.has_a_fixed_grid else None
        if steps is None:
            return evaluate(operands)
        integers = np.rint(np.nan_to_num(steps).clip(-_MOST_STEPS, _MOST_STEPS)).astype(np.int64)
        return Evaluation([Exact(integers, dtype=graph.dtypes[node.outputs[0]])])


class Unrounded(WithoutCasts):
    """Quantizers neither round nor saturate, so that only the weights differ from the original's."""

    def evaluation(self, graph: Graph, node: Node, operands: list[Value], evaluate: Evaluate) -> Evaluation:
        steps = unsaturated_steps(graph, node, operands) if node.has_a_fixed_grid else None
        return evaluate(operands) if steps is None else Evaluation([Exact(steps)])


class OnlyDefinedIntegers(Unsaturated):
    """No format says which index a NaN gets, or which integer a float is cast to if none holds it."""

    def operands(self, graph: Graph, node: Node, operands: list[Value]) -> list[Value]:
        integers = [graph.dtypes[name] for name in node.writes if graph.dtypes.get(name) in dtypes.INTEGERS]
        if integers and not node.has(Trait.READS_SHAPE):
            largest = dtypes.integer_range(integers[0])[1] if node.has(Trait.CASTS) else np.inf
            if not all((np.abs(x) <= largest).all() for x in operands if is_array(x) and is_float(x)):
                raise NoReference(f"{node.name} has no one answer for such values")
        return operands


class NotingBranches(Unsaturated):
    def __init__(self) -> None:
        self.taken: list[bool] = []

    def operands(self, graph: Graph, node: Node, operands: list[Value]) -> list[Value]:
        if node.has(Trait.BRANCHES):
            self.taken.append(bool(np.all(operands[0])))
        return operands


class ConversionNoise(Noise, Unsaturated):
    """The rounding that a converter itself does: it folds constants in float32, and it quantizes."""

    def __init__(self, limits: SubjectLimits, tolerance_of: ToleranceOf) -> None:
        super().__init__(limits, tolerance_of, lambda dtype: Arithmetic("float32"))

    def quantizer_steps(self, graph: Graph, node: Node) -> float:
        return self.limits.quantizer_steps

    def constant(self, graph: Graph, name: str) -> Array:
        return self.unrounded(super().constant(graph, name), graph.dtypes[name])

    def unrounded(self, value: Array, dtype: str) -> Array:
        """A value that a constant may have had before it was stored in this dtype."""
        if dtype in _QUANTIZED and value.ndim > 1:
            return np.asarray(widened_array(value) + _ONE_ROUNDING[self.rng.integers(0, 8, value.shape, np.int8)])
        # For a large float32 weight, the noise of its product covers this.
        is_worth_it = dtype in dtypes.HALVES or value.size <= _LARGEST_JITTERED
        return before_rounding(value, dtype, self.rng) if is_float(value) and is_worth_it else value


class SpreadingNan(Unsaturated):
    """A node that may multiply a NaN by a weight of zero spreads it over its last two axes, and any it resizes."""

    def evaluation(self, graph: Graph, node: Node, operands: list[Value], evaluate: Evaluate) -> Evaluation:
        evaluation = super().evaluation(graph, node, operands, evaluate)
        if not node.has(Trait.MAY_SKIP_ZEROS):
            return evaluation
        first, *others = evaluation.outputs
        result = first.value
        for x in operands[1:] if node.case == "attention" else operands:  # no weight multiplies a query
            if is_float(x) and x.ndim == result.ndim:
                mixed = [axis for axis in range(x.ndim) if axis >= x.ndim - 2 or x.shape[axis] != result.shape[axis]]
                result = np.where(np.isnan(x).any(tuple(mixed), keepdims=True), np.nan, result)
            elif is_float(x) and np.isnan(x).any():
                result = np.full(result.shape, np.nan)
        return replace(evaluation, outputs=[replace(first, value=result), *others])


class GuardingOnlyEmptyRows(Unsaturated):
    """A test for NaN just after a softmax finds only the rows whose scores are all hidden.

    That is what torch's exporter writes it for, where the original's attention gives zeros.
    """

    def __init__(self) -> None:
        self.has_scores: dict[str, Array] = {}

    def evaluation(self, graph: Graph, node: Node, operands: list[Value], evaluate: Evaluate) -> Evaluation:
        evaluation = super().evaluation(graph, node, operands, evaluate)
        if node.case == "softmax":
            self.has_scores[node.outputs[0]] = np.any(np.asarray(operands[0]) != -np.inf, axis=-1, keepdims=True)
        if node.has(Trait.FINDS_SPECIALS) and node.has(Trait.COMPARES) and node.inputs[0] in self.has_scores:
            (found,) = evaluation.outputs
            return replace(evaluation, outputs=[replace(found, value=found.value & ~self.has_scores[node.inputs[0]])])
        return evaluation
