"""Honest rounding, drawn at random."""

from __future__ import annotations

from collections.abc import Callable
from functools import cache

import numpy as np

from ..core import dtypes
from ..core.exact import Effort, Exact
from ..core.numerics import DROWNS_A_SCORE, magnitudes, spread_over
from ..core.pieces import pieces
from ..core.tensor import Array
from ..core.tolerance import ModelLimits, Tolerance
from ..graphs.graph import Graph, Node, Trait, Value
from ..graphs.pairing import is_a_round_trip, makes_the_result
from ..graphs.values import is_array, is_float
from .interpreter import Hooks

ToleranceOf = Callable[[Node, str], Tolerance]
"""The tolerance for a node's output of the given dtype."""

_BLOCK = 1 << 16
_MOST_REMEMBERED = 16 << 20
_ROUND_NUMBER_BITS = 5
_JUST_OVER_HALF = 0.55


@cache
def _normal_pool() -> Array:
    return np.asarray(np.random.default_rng(0).standard_normal(16 * _BLOCK, np.float32))


def _is_whole(value: Value) -> bool:
    return not is_float(value) or bool((value.flat[:8] % 1 == 0).all() and (value % 1 == 0).all())


def _are_round_numbers(values: Array) -> bool:
    """Whether all the values need only a few bits each, as an exponent of 2 or a factor of 0.5 does."""
    parts = (values.flat[:64], values)  # the first few settle it for nearly any weight
    return all(_is_whole(np.asarray(np.frexp(part)[0] * 2**_ROUND_NUMBER_BITS)) for part in parts)


def before_rounding(values: Array, dtype: str, rng: np.random.Generator) -> Array:
    """Numbers that may have been rounded to these. Round ones were meant as they are."""
    values = dtypes.widen(values)
    with np.errstate(all="ignore"):
        if _are_round_numbers(values):
            return values
        ulps = np.where(values == 0, 0.0, dtypes.ulp(values, dtype))
        signs = rng.integers(0, 2, values.shape, np.int8) * 2 - 1
        return np.asarray(values + ulps * (_JUST_OVER_HALF * signs))


class Noise(Hooks):
    """Moves each computed value by what its rounding might. Every run through it draws anew."""

    purpose = "the noise budget"

    def __init__(self, limits: ModelLimits, tolerance_of: ToleranceOf) -> None:
        self.limits = limits
        self.tolerance_of = tolerance_of
        self.rng = np.random.default_rng(0)
        self.gain = 1.0
        """A factor on the noise, by which a few runs find every decision that rounding can tip."""
        self._product_spreads: dict[Node, Array] = {}
        self._room = _MOST_REMEMBERED
        self._adds_integers = False
        """Whether the sum that is being evaluated has only whole terms. `operands` sees them, and `output` needs it."""

    def computes_in(self, dtype: str) -> str:
        return dtype

    def quantizer_steps(self, graph: Graph, node: Node) -> float:
        follows_a_float_kernel = node.has(Trait.CALIBRATES) or node.inputs[0] not in graph.producers
        return self.limits.float_quantizer_steps if follows_a_float_kernel else self.limits.quantizer_steps

    def effort(self, node: Node) -> Effort:
        return Effort.NONE if node in self._product_spreads or node.has(Trait.MOVES) else Effort.USUAL

    def operands(self, graph: Graph, node: Node, operands: list[Value]) -> list[Value]:
        if node.has(Trait.SUMS):
            with np.errstate(invalid="ignore"):
                self._adds_integers = all(map(_is_whole, operands))
        x = operands[0] if operands else None
        if node.has(Trait.QUANTIZES) and is_array(x) and (grid := graph.semantics.grid(graph, node, operands)):
            steps = self.quantizer_steps(graph, node)
            return [np.asarray(x + self.rng.uniform(-steps, steps, x.shape) * grid.step), *operands[1:]]
        # An optimizer folds the next factor into the weights and rounds them again. No pooling averages that away.
        is_scaled = any(user.has(Trait.SCALES) for user in graph.consumers.get(node.outputs[0], ()))
        if node.has(Trait.NORMALIZES_BY_CONSTANTS) or (node.has(Trait.MULTIPLIES) and is_scaled):
            return [self._rounded_again(graph, name, operand) for name, operand in zip(node.inputs, operands)]
        return operands

    def _rounded_again(self, graph: Graph, name: str, operand: Value) -> Value:
        if name not in graph.constants or not is_float(operand):
            return operand
        dtype = self.computes_in(graph.dtypes[name])
        if dtype not in dtypes.HALVES:
            return operand
        ulps = self.gain * (self.rng.random(operand.shape, np.float32) - 0.5)
        return np.asarray(dtypes.widen(operand) * (1 + dtypes.limits(dtype).eps * ulps))

    def output(self, graph: Graph, node: Node, name: str, exact: Exact) -> Value:
        value: Value = exact.value
        if not is_float(value) or exact.dtype not in dtypes.ALL_FLOATS or node.has(Trait.MOVES):
            return value
        if makes_the_result(graph, node):  # no runtime may leave that rounding out
            return value
        dtype = self.computes_in(exact.dtype)
        if is_a_round_trip(graph, node):  # its value is rounded already, and a runtime may keep the digits
            return self._moved(value, self.limits.rounding * dtypes.limits(dtype).eps * magnitudes(value))
        is_run_once = node.has(Trait.MULTIPLIES) and not graph.is_a_body
        if is_run_once and node not in self._product_spreads and value.size <= self._room:
            self._product_spreads[node] = self._spread(node, exact, dtype)
            self._room -= value.size
        if node in self._product_spreads and self._product_spreads[node].shape == value.shape:
            return self._moved(value, self._product_spreads[node])
        if value.size <= _BLOCK:
            return self._moved(value, self._spread(node, exact, dtype))
        noisy = np.empty(value.shape)
        scale, stored, slack = (spread_over(part, value.shape) for part in (exact.scale, exact.stored, exact.slack))
        for _, where in pieces(value.shape, _BLOCK):  # a block stays in the cache for all its steps
            block = Exact(value[where], scale[where], stored[where], slack=slack[where])
            noisy[where] = self._moved(block.value, self._spread(node, block, dtype))
        return noisy

    def _moved(self, value: Array, spread: Array) -> Array:
        if value.size > _BLOCK:
            normal = self.rng.standard_normal(value.shape, np.float32)
        else:  # drawing takes longer than all the rest, so the draws come from a pool
            start = self.rng.integers(len(_normal_pool()) - value.size)
            normal = _normal_pool()[start : start + value.size].reshape(value.shape)
        return np.asarray(value + spread * (self.gain * normal))

    def _spread(self, node: Node, exact: Exact, dtype: str) -> Array:
        """The standard deviation of each element's error."""
        value, info = exact.value, dtypes.limits(dtype)
        spread = magnitudes(value)
        np.maximum(spread, info.smallest_normal, out=spread, where=spread > 0)
        spread += exact.stored
        spread *= self.limits.rounding * info.eps
        spread += self.limits.summing * self.tolerance_of(node, dtype).stol * exact.scale
        spread += exact.slack / self.limits.spreads  # a device's documented error is a bound, as an allowance is
        if node.has(Trait.ROUNDS_ONCE) or (node.has(Trait.SUMS) and self._adds_integers):
            # Rounding leaves alone what the type holds exactly. Noise on a mask's zeros would be multiplied by 1e38.
            is_held = dtypes.cast(value, "float32" if dtype == "float64" else dtype) == value
            spread[is_held | (value < DROWNS_A_SCORE)] = 0.0  # a mask's equal numbers stay equal
        return spread
