"""The noise for a kernel, which may fuse the calls of its reference and rearrange their formula."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from dataclasses import replace

import torch
from torch import Tensor

from ...core import dtypes
from ...core.arithmetic import Arithmetic, Factors, eps_of
from ...core.numerics import MASKED_BELOW
from ...core.tolerance import SubjectLimits
from ...graphs.aten import traits
from ...graphs.aten.computation import typical_size
from ...graphs.aten.semantics import step_of
from ...graphs.aten.traits import Kind
from ...graphs.graph import Graph, Node, Trait, Value
from ...references._base import finite
from ..draws import Deviation, normal_like
from ..noise import Noise, adds_up_exactly, holds_for_all
from .overflows import held_in

_TIE_BREAKER = 1e-300


def _is_a_mask(values: Tensor) -> bool:
    """Whether it holds only zeros and ones. An error in those would be multiplied by the likes of 1e38."""
    return holds_for_all(values, lambda some: (some == 0) | (some == 1))


def _narrow_tensors(graph: Graph, factors: Factors) -> set[str]:
    """Those that have such a dtype, and those that are only copies or multiples of them."""
    narrow = {name for name, dtype in graph.dtypes.items() if Factors.of(dtype) is factors}
    for node in graph.nodes:
        only_copies = node.computation is None or not node.computation.terms
        if (only_copies or node.has(Trait.SCALES)) and not narrow.isdisjoint(node.inputs):
            narrow.update(filter(graph.is_float, node.writes))
    return narrow


def _narrow_products(graph: Graph) -> dict[Node, Factors]:
    """A reference widens and scales its factors before it multiplies them, and a kernel afterwards."""
    products = {}
    for factors in (Factors.HALF, Factors.FLOAT8):
        narrow = _narrow_tensors(graph, factors)
        for node in graph.nodes:
            places = node.computation.factors if node.computation else ()
            if places and all(node.inputs[place] in narrow for place in places):
                products[node] = factors
    return products


class FusingNoise(Noise):
    def __init__(
        self, graph: Graph, limits: SubjectLimits, arithmetic: Arithmetic, through_one: Collection[str]
    ) -> None:
        """`through_one` names the ops that a kernel may take as 1 minus something, and so to within ulps of 1."""
        super().__init__(limits, arithmetic_of=lambda dtype: arithmetic)
        self.gain = limits.kernels.gain
        self._arithmetic = arithmetic
        self._through_one = through_one
        self._narrow_products = _narrow_products(graph) if arithmetic.tensor_cores else {}
        self._differentiates_a_softmax = any(traits.differentiates_a_softmax(step_of(one).op) for one in graph.nodes)
        self._start_a_run()

    def _start_a_run(self) -> None:
        self._last_product_error = self.computing(self._arithmetic)
        self._last_weights_error = Deviation()

    def computes_in(self, dtype: str) -> str:
        return held_in(dtype, self._arithmetic)

    def arithmetic_for(self, graph: Graph, node: Node) -> Arithmetic:
        factors = self._arithmetic.factors or self._narrow_products.get(node)
        return replace(self._arithmetic, factors=factors) if factors else self._arithmetic

    def operands(self, graph: Graph, node: Node, operands: list[Value]) -> list[Value]:
        if node is graph.nodes[0]:
            self._start_a_run()
        ranked = operands[0] if step_of(node).call.kind is Kind.RANKS else None
        if isinstance(ranked, Tensor) and ranked.is_floating_point():
            return [self._with_ties_broken(ranked), *operands[1:]]
        return super().operands(graph, node, operands)

    def _with_ties_broken(self, values: Tensor) -> Tensor:
        moved = self.moved(values, Deviation(eps_of("float64") * self.kernel_limits.spreads))
        return moved + _TIE_BREAKER * normal_like(values, self.rng)

    def operand_error(self, graph: Graph, node: Node, place: int, operand: Tensor) -> Deviation:
        """An input has no error of its own, but a rearranged formula rounds at its size."""
        step, error = step_of(node), super().operand_error(graph, node, place, operand)
        name = step.argument_at(place)
        if name not in step.call.rounded:
            if step.call.terms == 1 and _is_a_mask(operand):
                return Deviation()
            if node.has(Trait.SUMS) and adds_up_exactly(operand):
                return error
            error += self.computing(self._arithmetic)
        # Tensor cores take their factors in the half type, and a backward kernel reads what the forward one stored.
        is_a_computed_factor = name in traits.factors_of(step.op) and name in step.call.compound
        may_be_narrowed = self._arithmetic.dtype in dtypes.HALVES and step.operands[place].dtype.itemsize != 2
        if may_be_narrowed and (is_a_computed_factor or name in traits.saved_results_of(step.op)):
            error += self.rounding_to(self._arithmetic.dtype, self._arithmetic)
        return error

    def result(self, graph: Graph, node: Node, place: int, value: Tensor, operands: Sequence[Tensor]) -> Tensor:
        value, step = super().result(graph, node, place, value, operands), step_of(node)
        if traits.name_of(step.op) in self._through_one:
            return self.added(value, (value != 0) * self.computing(self._arithmetic).relative)
        # Flash attention's backward pass computes the weights again, and takes each row's sum from the stored output.
        if traits.factors_of(step.op):
            self._last_product_error = self.computing(self._arithmetic, step.call.terms, traits.kind_of_sum(step.op))
        elif traits.is_a_softmax(step.op) and self._differentiates_a_softmax:
            largest_score = float(finite(operands[0].masked_fill(operands[0] <= MASKED_BELOW, 0.0)).max())
            score_error = self._last_product_error.relative * largest_score
            self._last_weights_error = Deviation(min(score_error, self.kernel_limits.most_weight_error))
            return self.moved(value, self._last_weights_error)
        elif traits.differentiates_a_softmax(step.op):
            upstream, weights = operands
            error = self._row_sum_error(upstream, weights, value, step.arguments["dim"])
            return value + weights * self.added(torch.zeros_like(error), error)
        return value

    def _row_sum_error(self, upstream: Tensor, weights: Tensor, gradient: Tensor, axis: int) -> Tensor:
        """The stored output was rounded, and its weights had other errors than those that are computed again."""
        rounding = self._last_product_error + self.rounding_to(self._arithmetic.dtype, self._arithmetic)
        by_rounding = rounding.relative * typical_size(upstream) * weights.norm(dim=axis, keepdim=True)
        by_other_weights = self._last_weights_error.relative * gradient.norm(dim=axis, keepdim=True)
        return torch.hypot(by_rounding, by_other_weights)
