"""Judges one node as a check of its op is judged: on the very inputs that the backend gave it."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from functools import cached_property

import numpy as np

from ...core.exact import Effort, Exact, Leeway
from ...core.numerics import magnitudes, rms
from ...core.result import Result
from ...core.tensor import Array
from ...core.tolerance import Tolerance
from ...diagnosis import reading
from ...graphs.graph import Node, Trait
from ...graphs.values import is_array, is_float, widened_array
from ...judge.assessment import assess
from ...judge.blocks import compare_in_blocks, worst_block
from ...judge.elements import allowance_of
from ...judge.outputs import Context, compare_one
from ...oracle.allowances import Budget
from ...oracle.device_nodes import OnDevice
from ...oracle.interpreter import Interpreter, Values, WithScales
from ...oracle.noise import before_rounding
from ..subject import Subject

_TIPPING_DRAWS = 4


class NodeCheck:
    """A node's exact outputs on some inputs, against which any run of it on those inputs is judged."""

    def __init__(self, subject: Subject, node: Node, values: Values) -> None:
        """Raises `NoReference`."""
        self.subject = subject
        self.node = node
        interpreter = Interpreter(subject.graph, OnDevice(subject.arithmetic_of))
        self.operands = interpreter.read(node, values)
        self.evaluation = interpreter.evaluate(node, self.operands)
        self.exact = {name: exact for name, exact in zip(node.outputs, self.evaluation.outputs) if name}
        self._is_final = False
        graph, target = subject.graph, subject.runner.target
        float_type = next((graph.dtypes[name] for name in node.inputs if graph.is_float(name)), "float32")
        arithmetic = subject.arithmetic_of(float_type)
        self._is_ieee = arithmetic.is_ieee
        self.context = Context(
            arithmetic.working_dtype,
            lambda dtype: subject.tolerance_of(node, dtype),
            (target.format,),
            node.attributes,
            unbiased=None if node.has(Trait.MOVES) else subject.tolerances.bias_limits(arithmetic),
        )

    def _tolerance(self, exact: Exact) -> Tolerance:
        return self.context.tolerance_for(exact.narrowed_to or str(exact.dtype))

    def _look_closer(self) -> None:
        """Works out the scales with more care, which is worth it only for a node that would fail."""
        self._is_final = True
        if self.evaluation.guessed:
            self._derive_allowances()
        elif self.node.has(Trait.MULTIPLIES):
            hooks = OnDevice(self.subject.arithmetic_of, Effort.THOROUGH)
            thorough = Interpreter(self.subject.graph, hooks).evaluate(self.node, self.operands)
            self.exact |= dict(zip(self.node.writes, thorough.outputs))

    def _derive_allowances(self) -> None:
        """Widens a guessed scale by what rounding the operands, and any nodes inside, does to the outputs."""
        graph, node = self.subject.graph, self.node
        noise = self.subject.noise()

        def run() -> Values:
            moved = {
                name: before_rounding(value, graph.dtypes[name], noise.rng)
                for name, value in self.operands.items()
                if is_float(value)
                and graph.is_float(name)
                and name not in (node.inputs[place] for place in node.shape_operands)
            }
            return Interpreter(graph, noise).run({**self.operands, **moved}, [node], node.writes)

        budget = Budget({name: exact.value for name, exact in self.exact.items()}, noise, run)
        budget.look_closer()
        for name in budget.deviations:
            exact, derived = self.exact[name], budget.expected(graph, name)
            if is_float(exact.value) and (stol := self._tolerance(exact).stol):
                beyond_its_scale = np.maximum(derived.scale - stol * exact.scale, 0.0)
                self.exact[name] = replace(exact, slack=exact.slack + beyond_its_scale)
            else:
                self.exact[name] = replace(exact, leeway=(*exact.leeway, *derived.leeway))

    def _expected(self, name: str, got: Array) -> Exact:
        exact = self.exact[name]
        exact = replace(exact, value=np.asarray(exact.value), dtype=exact.dtype or got.dtype.name)
        divisor = self.operands.get(self.node.inputs[-1]) if self.node.case == "div" else None
        if is_float(divisor) and divisor.size == 1:  # its rounded reciprocal would move all the values one way
            return replace(exact, shared_error=self.subject.limits.rounding * self.subject.eps_of(self.context.dtype))
        return exact

    def result(self, outputs: Mapping[str, Array], looks_closer: bool = True) -> Result:
        """`outputs` are some or all of the node's, as the backend gave them."""
        comparisons = [compare_in_blocks(got, self._expected(name, got), self.context) for name, got in outputs.items()]
        found = assess(comparisons, self.context.tolerance_for, counts_nan=False)
        if found.symptoms and looks_closer and not self._is_final:
            self._look_closer()
            return self.result(outputs)
        return found.applied_to(self.subject.unjudged(self.node.name, self.node.op))

    def diagnosed(self, result: Result, outputs: Mapping[str, Array]) -> Result:
        blocks = [worst_block(got, self._expected(name, got), self.context) for name, got in outputs.items()]
        got, expected = [block for block, _ in blocks], [exact for _, exact in blocks]
        comparisons = [compare_one(*pair, self.context) for pair in blocks]
        is_whole = all(block is output for block, output in zip(got, outputs.values()))
        first = next((x for x in self.operands.values() if is_array(x) and is_whole), None)
        tolerance_for = self.context.tolerance_for
        found = reading.read(got, expected, comparisons, tolerance_for, first, self.node.attributes.get("axis", -1))
        return reading.annotated(replace(result, extent=assess(comparisons, tolerance_for).extent), found)

    def with_allowance_as_scale(self, name: str, got: Array) -> Exact:
        """An output's exact value, with its whole allowance as its scale."""
        exact = self._expected(name, got)
        if not is_float(exact.value):
            return exact
        allowance = allowance_of(exact, exact.narrowed_to or str(exact.dtype), self._tolerance(exact))
        return replace(exact, scale=allowance, slack=0.0)

    def rounding_can_tip(self, name: str, got: Array) -> bool:
        """Whether moving the float operands by a few ulps changes a decision at each element where `got` differs."""
        graph, exact = self.subject.graph, self.exact[name].value
        if got.shape != exact.shape:
            return False
        floats = {read: widened_array(x) for read, x in self.operands.items() if is_float(x) and graph.is_float(read)}
        ulps = self.subject.limits.fusion_ulps * self.subject.eps_of(graph.working_dtype)
        rng = np.random.default_rng(0)
        is_explained = got == exact
        for _ in range(_TIPPING_DRAWS):
            steps = {read: ulps * (magnitudes(x) + rms(x)) * rng.uniform(-1, 1, x.shape) for read, x in floats.items()}
            for sign in (1, -1):
                moved = {read: np.asarray(x + sign * steps[read]) for read, x in floats.items()}
                other = Interpreter(graph).run({**self.operands, **moved}, [self.node], [name]).get(name)
                if not is_array(other) or other.shape != exact.shape:
                    return True
                is_explained |= other != exact
        return bool(is_explained.all())

    @property
    def is_undefined_somewhere(self) -> bool:
        """Whether the format allows any value at some element, as for an infinity that is cast to an integer."""
        if not any(leeway.value is None for exact in self.exact.values() for leeway in exact.leeway):
            return False
        return any(leeway.value is None for leeways in self._left_by_the_format.values() for leeway in leeways)

    @cached_property
    def _left_by_the_format(self) -> dict[str, tuple[Leeway, ...]]:
        """Each output's leeway without that of the device, whose overflows and flushes the oracle must not follow."""
        if self._is_ieee:
            return {name: exact.leeway for name, exact in self.exact.items()}
        plain = Interpreter(self.subject.graph, WithScales()).evaluate(self.node, self.operands)
        return {name: exact.leeway for name, exact in zip(self.node.outputs, plain.outputs) if name}

    def took_another_answer(self, name: str, got: Array) -> bool:
        """Whether the format allows several answers here, and the backend's is not the reference's own."""
        exact = self._expected(name, got)
        if exact.review:
            return not np.array_equal(got, exact.value)
        if not exact.leeway:
            return False
        is_its_own = compare_in_blocks(got, replace(exact, leeway=()), self.context).passes(self.context.tolerance_for)
        return not is_its_own and bool(self._left_by_the_format[name])
