"""Honest rounding, drawn at random."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np

from ..core import dtypes
from ..core.arithmetic import Arithmetic, Factors, Sums, assuming, eps_of
from ..core.exact import Effort, Exact
from ..core.numerics import DROWNS_A_SCORE, magnitudes, pieces, spread_over
from ..core.tensor import Array
from ..core.tolerance import SubjectLimits, Tolerance
from ..graphs.graph import Evaluation, Graph, HiddenTerms, Node, Trait, Value
from ..graphs.pairing import is_a_round_trip, makes_the_result
from ..graphs.values import in_the_form_of, in_torch, is_array, is_float
from ..references._base import Tensor, finite, torch
from ..references._device import function_error
from ..references.linear import coherence
from .draws import LONGEST_DRAW, Deviation, moved_in_place, normal_array, normal_like
from .interpreter import Evaluate, Hooks

ToleranceOf = Callable[[Node, str], Tolerance]
"""The tolerance for a node's output of the given dtype."""

ArithmeticOf = Callable[[str], Arithmetic]
"""What the device does with tensors of the given dtype."""

_MOST_REMEMBERED = 16 << 20
_ROUND_NUMBER_BITS = 5
_JUST_OVER_HALF = 0.55
_FIRST_FEW = 16


def float_dtype_of(graph: Graph, node: Node) -> str:
    return next((graph.dtypes[name] for name in (*node.inputs, *node.outputs) if graph.is_float(name)), "")


def arithmetic_at(graph: Graph, node: Node, arithmetic_of: ArithmeticOf) -> Arithmetic:
    arithmetic = arithmetic_of(float_dtype_of(graph, node))
    kinds = [Factors.of(graph.dtypes.get(name, "")) for name in node.inputs[:2]] if arithmetic.tensor_cores else []
    return replace(arithmetic, factors=Factors.FLOAT8) if kinds == [Factors.FLOAT8] * 2 else arithmetic


def holds_for_all(values: Tensor, test: Callable[[Tensor], Tensor]) -> bool:
    """The first few values settle it for nearly any tensor."""
    first_few = values[(0,) * (values.ndim - 1)].reshape(-1)[:_FIRST_FEW] if values.numel() else values
    return bool(test(first_few).all()) and bool(test(values).all())


def adds_up_exactly(values: Tensor) -> bool:
    """Whether they are whole numbers of which float32 holds every sum. All large floats are whole."""
    return holds_for_all(values, lambda some: some % 1 == 0) and float(values.abs().sum()) * eps_of("float32") <= 2


def _are_round_numbers(values: Array | Tensor) -> bool:
    """Whether all the values need only a few bits each, as an exponent of 2 or a factor of 0.5 does."""
    return holds_for_all(in_torch(values), lambda some: some.frexp().mantissa * 2**_ROUND_NUMBER_BITS % 1 == 0)


def before_rounding(values: Array, dtype: str, rng: np.random.Generator, ulps: float = _JUST_OVER_HALF) -> Array:
    """Numbers that may have been rounded to these. Round ones were meant as they are, but any subnormal looks round."""
    values = dtypes.widen(values)
    with np.errstate(all="ignore"):
        if (
            _are_round_numbers(values)
            and not (np.abs(values[values != 0]) < dtypes.limits(dtype).smallest_normal).any()
        ):
            return values
        steps = np.where(values == 0, 0.0, dtypes.ulp(values, dtype))
        signs = rng.integers(0, 2, values.shape, np.int8) * 2 - 1
        return np.asarray(values + steps * (ulps * signs))


class Noise(Hooks):
    """Moves each computed value by what its rounding might. Every run through it draws anew.

    A node's error follows its written scale. Where there is none, its operands are moved before it runs, and then
    its result.
    """

    purpose = "the noise budget"

    def __init__(
        self, limits: SubjectLimits, tolerance_of: ToleranceOf | None = None, arithmetic_of: ArithmeticOf = Arithmetic
    ) -> None:
        """Without tolerances, a written scale adds nothing to a node's rounding."""
        self.limits = limits.models
        self.kernel_limits = limits.kernels
        self.tolerance_of = tolerance_of
        self.arithmetic_of = arithmetic_of
        self.rng = np.random.default_rng(0)
        self.gain = 1.0
        """A factor on the noise, by which a few runs find every decision that rounding can tip."""
        self._product_spreads: dict[Node, Array] = {}
        self._room = _MOST_REMEMBERED
        self._operand_errors: dict[tuple[Node, int], Deviation] = {}
        self._result_errors: dict[tuple[Node, int], Deviation] = {}
        """Both are worked out in the first run, since all the runs of one noise are on the same inputs."""
        self._leans: dict[tuple[Node, int], Tensor] = {}
        """How far a tensor core can move each element of a product toward zero, as its share."""
        self._adds_integers = False
        """Whether the sum that is being evaluated has only whole terms. `operands` sees them, and `output` needs it."""

    def computes_in(self, dtype: str) -> str:
        return self.arithmetic_of(dtype).working_dtype

    def arithmetic_for(self, graph: Graph, node: Node) -> Arithmetic:
        return arithmetic_at(graph, node, self.arithmetic_of)

    def quantizer_steps(self, graph: Graph, node: Node) -> float:
        follows_a_float_kernel = node.has(Trait.CALIBRATES) or node.inputs[0] not in graph.producers
        return self.limits.float_quantizer_steps if follows_a_float_kernel else self.limits.quantizer_steps

    def effort(self, node: Node) -> Effort:
        needs_no_scale = node.computation or node in self._product_spreads or node.has(Trait.MOVES)
        return Effort.NONE if needs_no_scale else Effort.USUAL

    def operands(self, graph: Graph, node: Node, operands: list[Value]) -> list[Value]:
        if node.computation:
            return [self._operand(graph, node, place, operand) for place, operand in enumerate(operands)]
        if node.has(Trait.SUMS):
            self._adds_integers = all(adds_up_exactly(in_torch(x)) for x in operands if is_float(x))
        x = operands[0] if operands else None
        if node.has(Trait.QUANTIZES) and is_array(x) and (grid := graph.semantics.grid(graph, node, operands)):
            steps = self.quantizer_steps(graph, node)
            return [np.asarray(x + self.rng.uniform(-steps, steps, x.shape) * grid.step), *operands[1:]]
        # An optimizer folds the next factor into the weights and rounds them again. No pooling averages that away.
        is_scaled = any(user.has(Trait.SCALES) for user in graph.consumers.get(node.outputs[0], ()))
        if node.has(Trait.NORMALIZES_BY_CONSTANTS) or (node.has(Trait.MULTIPLIES) and is_scaled):
            return [self._rounded_again(graph, name, operand) for name, operand in zip(node.inputs, operands)]
        return operands

    def through_unknown_steps(self, node: Node, operand: Array, dtype: str) -> Array:
        """A kernel's steps may store an operand in its half type. In float32 they may cost what a function's do."""
        is_one_rounding = dtype in dtypes.HALVES or node.computation is not None
        ulps = self.kernel_limits.rounding if is_one_rounding else self.kernel_limits.approximating
        return before_rounding(operand, dtype, self.rng, self.gain * ulps)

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
        if not is_float(value) or exact.dtype not in dtypes.ALL_FLOATS or node.has(Trait.MOVES) or node.computation:
            return value
        if makes_the_result(graph, node):  # no runtime may leave that rounding out
            return value
        dtype = self.computes_in(exact.dtype)
        if is_a_round_trip(graph, node):  # its value is rounded already, and a runtime may keep the digits
            return self._spread_out(value, self.limits.rounding * dtypes.limits(dtype).eps * magnitudes(value))
        is_run_once = node.has(Trait.MULTIPLIES) and not graph.is_a_body
        if is_run_once and node not in self._product_spreads and value.size <= self._room:
            self._product_spreads[node] = self._spread(node, exact, dtype)
            self._room -= value.size
        if node in self._product_spreads and self._product_spreads[node].shape == value.shape:
            return self._spread_out(value, self._product_spreads[node])
        if value.size <= LONGEST_DRAW:
            return self._spread_out(value, self._spread(node, exact, dtype))
        noisy = np.empty(value.shape)
        scale, stored, slack = (spread_over(part, value.shape) for part in (exact.scale, exact.stored, exact.slack))
        for _, where in pieces(value.shape, LONGEST_DRAW):  # a block stays in the cache for all its steps
            block = Exact(value[where], scale[where], stored[where], slack=slack[where])
            noisy[where] = self._spread_out(block.value, self._spread(node, block, dtype))
        return noisy

    def _spread_out(self, value: Array, spread: Array) -> Array:
        return np.asarray(value + spread * (self.gain * normal_array(value.shape, self.rng)))

    def _spread(self, node: Node, exact: Exact, dtype: str) -> Array:
        """The standard deviation of each element's error."""
        value, info = exact.value, dtypes.limits(dtype)
        spread = magnitudes(value)
        np.maximum(spread, info.smallest_normal, out=spread, where=spread > 0)
        spread += exact.stored
        spread *= self.limits.rounding * info.eps
        if self.tolerance_of:
            spread += self.limits.summing * self.tolerance_of(node, dtype).stol * exact.scale
        spread += exact.slack / self.limits.spreads  # a device's documented error is a bound, as an allowance is
        if node.has(Trait.ROUNDS_ONCE) or (node.has(Trait.SUMS) and self._adds_integers):
            # Rounding leaves alone what the type holds exactly. Noise on a mask's zeros would be multiplied by 1e38.
            is_held = dtypes.cast(value, "float32" if dtype == "float64" else dtype) == value
            spread[is_held | (value < DROWNS_A_SCORE)] = 0.0  # a mask's equal numbers stay equal
        return spread

    def moved(self, values: Tensor, error: Deviation) -> Tensor:
        return moved_in_place(values.clone(memory_format=torch.contiguous_format), error, self.gain, self.rng)

    def added(self, values: Tensor, spread: Tensor | float) -> Tensor:
        return values + normal_like(values, self.rng) * (self.gain * spread)

    def rounding_to(self, dtype: str, arithmetic: Arithmetic) -> Deviation:
        info, rounding = dtypes.limits(dtype), self.kernel_limits.rounding
        keeps_subnormals = dtype == "float16" and not arithmetic.flushes_subnormals
        lost = rounding * info.smallest_subnormal if keeps_subnormals else info.smallest_normal
        return Deviation(rounding * info.eps, lost)

    def computing(self, arithmetic: Arithmetic, terms: int = 1, sums: Sums = Sums.REDUCTIONS) -> Deviation:
        """The error of a kernel's own steps, which are in float32 or wider unless it has a narrow accumulator."""
        eps, limits = _eps_of_steps(arithmetic), self.kernel_limits
        if terms == 1:
            return Deviation(eps * limits.computing)
        # Such an accumulator is declared in ulps of a scale, of which float32's costs `stol`.
        eps = max(eps, arithmetic.sum_error(sums) / (2 * limits.spreads))
        return Deviation(eps * (limits.computing + limits.summing * math.sqrt(terms)))

    def operand_error(self, graph: Graph, node: Node, place: int, operand: Tensor) -> Deviation:
        assert node.computation
        computation, arithmetic, error = node.computation, self.arithmetic_for(graph, node), Deviation()
        is_a_factor = place in computation.factors
        if is_a_factor:
            error += Deviation(self.kernel_limits.computing * arithmetic.factor_error)
        if is_a_factor and (core := arithmetic.tensor_core):  # the two factors share that
            error += Deviation(core.scatter(computation.terms, 0.0) / self.kernel_limits.spreads / math.sqrt(2))
        if narrowed_to := arithmetic.narrows_to if is_a_factor else arithmetic.computes_in:
            error += self.rounding_to(narrowed_to, arithmetic)
        if node.has(Trait.SUMS) and not arithmetic.sums_in and adds_up_exactly(operand):
            return error
        if computation.adds_its_operands:
            error += self.computing(arithmetic, computation.terms, computation.sums)
        # An exponent that is moved off a whole number would turn a negative base into NaN.
        is_meant_as_it_is = computation.terms == 1 and _are_round_numbers(operand)
        if computation.stores_its_steps and graph.is_float(node.inputs[place]) and not is_meant_as_it_is:
            error += self.rounding_to(self.computes_in(graph.dtypes[node.inputs[place]]), arithmetic)
        return error

    def _operand(self, graph: Graph, node: Node, place: int, operand: Value) -> Value:
        assert node.computation
        if not node.computation.terms or not dtypes.is_float(graph.dtypes[node.inputs[place]]):
            return operand
        values = in_torch(operand)
        if (node, place) not in self._operand_errors:
            self._operand_errors[node, place] = self.operand_error(graph, node, place, values)
        error = self._operand_errors[node, place]
        if error.relative:
            values = self.moved(values, error)
        if values.numel() and (hidden := node.computation.hidden_in_operand(place, values)):
            values = self._with_hidden_terms(values, hidden, self.arithmetic_for(graph, node))
        return in_the_form_of(operand, values)

    def _with_hidden_terms(self, values: Tensor, hidden: HiddenTerms, arithmetic: Arithmetic) -> Tensor:
        error = self.computing(arithmetic, hidden.count).relative
        in_its_steps = self.kernel_limits.computing * eps_of(arithmetic.computes_in or "float64")
        return self.added(values, max(error, in_its_steps) * hidden.size)

    def evaluation(self, graph: Graph, node: Node, operands: list[Value], evaluate: Evaluate) -> Evaluation:
        evaluation = super().evaluation(graph, node, operands, evaluate)
        if not node.computation or node.computation.gives_whole_numbers:
            return evaluation
        outputs, tensors = list(evaluation.outputs), [in_torch(operand) for operand in operands]
        for place, (name, exact) in enumerate(zip(node.outputs, outputs)):
            if graph.is_float(name) and (values := in_torch(exact.value)).numel():
                values = self._cut_by_a_tensor_core(graph, node, place, values, operands, evaluate)
                noisy = self.result(graph, node, place, values.contiguous(), tensors)
                outputs[place] = Exact(in_the_form_of(exact.value, noisy), dtype=exact.dtype)
        return Evaluation(outputs, evaluation.guessed)

    def _cut_by_a_tensor_core(
        self, graph: Graph, node: Node, place: int, value: Tensor, operands: Sequence[Value], evaluate: Evaluate
    ) -> Tensor:
        """The cuts move all sums one way. The rest of their error is in that of the factors."""
        assert node.computation
        core = self.arithmetic_for(graph, node).tensor_core if node.computation.factors else None
        if core is None:
            return value
        if (node, place) not in self._leans or self._leans[node, place].shape != value.shape:
            sizes = [x if x is None else in_the_form_of(x, in_torch(x).abs()) for x in operands]
            sums_of_sizes = in_torch(evaluate(sizes).outputs[place].value)
            self._leans[node, place] = core.lean(node.computation.terms, coherence(value, sums_of_sizes))
        return value * (1 - self.gain * self.kernel_limits.computing * self._leans[node, place])

    def _result_error(self, graph: Graph, node: Node, place: int, value: Tensor) -> Deviation:
        assert node.computation
        computation, arithmetic = node.computation, self.arithmetic_for(graph, node)
        dtype = self.computes_in(graph.dtypes[node.outputs[place]])
        if (node.has(Trait.ROUNDS_ONCE | Trait.SUMS) or not computation.terms) and _is_held(value, dtype):
            return Deviation()
        error = self.rounding_to(dtype, arithmetic)
        if computation.terms:
            error += self.computing(arithmetic, computation.terms, computation.sums)
        if computation.is_approximated:
            error += Deviation(_eps_of_steps(arithmetic) * self.kernel_limits.approximating)
        may_underflow = _least_size(value) * error.relative < error.underflow
        return error if may_underflow else Deviation(error.relative)

    def result(self, graph: Graph, node: Node, place: int, value: Tensor, operands: Sequence[Tensor]) -> Tensor:
        """One output of a node that has no written scale, with its error. It may change `value` in place."""
        assert node.computation
        if (node, place) not in self._result_errors:
            self._result_errors[node, place] = self._result_error(graph, node, place, value)
        error, arithmetic = self._result_errors[node, place], self.arithmetic_for(graph, node)
        if not error.relative:
            return value
        if node.has(Trait.ROUNDS_ONCE) and not float(value.min()) >= DROWNS_A_SCORE:  # a mask's numbers stay equal
            return torch.where(value < DROWNS_A_SCORE, value, self.moved(value, error))
        value = moved_in_place(value, error, self.gain, self.rng)
        if hidden := node.computation.hidden_in_result(place, value, operands):
            value = self._with_hidden_terms(value, hidden, arithmetic)
        return self._with_errors_of_the_device(node, arithmetic, value, operands)

    def _with_errors_of_the_device(
        self, node: Node, arithmetic: Arithmetic, value: Tensor, operands: Sequence[Tensor]
    ) -> Tensor:
        assert node.computation
        share = self.kernel_limits.computing
        if node.computation.factors and arithmetic.factor_error:  # a cut that truncates moves all sums one way
            value = value * (1 + self.rng.choice([-1, 1]) * self.gain * share * arithmetic.factor_error)
        if arithmetic.accuracies and operands:
            with assuming(arithmetic):
                value = self.added(value, share * function_error(node.computation.function, operands[0], value))
        return value


def _eps_of_steps(arithmetic: Arithmetic) -> float:
    return eps_of("float64" if arithmetic.dtype == "float64" else "float32")


def _is_held(values: Tensor, dtype: str) -> bool:
    """Rounding leaves alone what the type holds exactly."""
    narrow = getattr(torch, "float32" if dtype == "float64" else dtype)
    return holds_for_all(values, lambda some: some.to(narrow) == some)


def _least_size(values: Tensor) -> float:
    """The smallest magnitude that is not zero."""
    sizes = finite(values)
    return float(sizes.masked_fill_(sizes == 0, math.inf).min())
