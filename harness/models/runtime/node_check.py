"""Judges one node as a check of its op is judged: on the very inputs that the backend gave it."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property, partial

import numpy as np

from ...core.arithmetic import FLOAT8_SUMS, UNMOVED_SUM, Factors
from ...core.exact import Exact, Leeway
from ...core.numerics import magnitudes, rms
from ...core.result import Result
from ...core.tensor import Array
from ...core.verdicts import Pattern, Symptom
from ...diagnosis import reading
from ...graphs.graph import Node, Trait
from ...graphs.integer_kernels import IntegerKernel
from ...graphs.values import is_array, is_float, widened_array
from ...judge.assessment import Assessment
from ...judge.blocks import compare_in_blocks, worst_block
from ...judge.elements import allowance_of
from ...judge.judgement import Exacts, Outputs, judged
from ...judge.outputs import Context
from ...oracle.device_nodes import OnDevice
from ...oracle.interpreter import Interpreter, Values, WithScales
from ...oracle.node_reference import NodeReference
from ...oracle.noise import arithmetic_at
from ...oracle.quantized import IntegerReference
from ..subject import Subject

_TIPPING_DRAWS = 4


class NodeCheck(NodeReference):
    """A node's exact outputs on some inputs, against which any run of it on those inputs is judged."""

    def __init__(self, subject: Subject, node: Node, values: Values, also: Sequence[str] = ()) -> None:
        """`also` names arithmetics beside the device's own. Raises `NoReference`."""
        graph = subject.graph
        super().__init__(graph, node, values, partial(OnDevice, partial(subject.arithmetic_of, also=also)))
        self.subject = subject
        float_type = next((graph.dtypes[name] for name in node.inputs if graph.is_float(name)), "float32")
        arithmetic = subject.arithmetic_of(float_type)
        self._is_ieee = arithmetic.is_ieee
        self.context = Context(
            arithmetic.working_dtype,
            lambda dtype: subject.tolerance_of(node, dtype),
            (subject.runner.target.format,),
            {"axis": -1, **node.attributes},
            unbiased=None if node.has(Trait.MOVES) else subject.tolerances.bias_limits(arithmetic),
            compare=compare_in_blocks,
        )

    def _expected(self, name: str, got: Array) -> Exact:
        exact = self.exact[name]
        exact = replace(exact, value=np.asarray(exact.value), dtype=exact.dtype or got.dtype.name)
        divisor = self.operands.get(self.node.inputs[-1]) if self.node.case == "div" else None
        if is_float(divisor) and divisor.size == 1:  # its rounded reciprocal would move all the values one way
            return replace(exact, shared_error=self.subject.limits.rounding * self.subject.eps_of(self.context.dtype))
        return exact

    def result(self, outputs: Outputs, looks_closer: bool = True) -> Result:
        """`outputs` are some or all of the node's, as the backend gave them."""

        def expected() -> Exacts:
            return {name: self._expected(name, got) for name, got in outputs.items()}

        def closer(found: Assessment) -> Exacts | None:
            return expected() if looks_closer and self.look_closer(self.subject.noise) else None

        unjudged = self.subject.unjudged(self.node.name, self.node.op)
        return judged(unjudged, outputs, expected(), self.context, closer).result

    def _fits_an_unmoved_sum(self, outputs: Outputs) -> bool:
        arithmetic = arithmetic_at(self.graph, self.node, self.subject.arithmetic_of)
        if arithmetic.factors is not Factors.FLOAT8 or arithmetic.keeps_long_float8_sums:
            return False
        return not NodeCheck(self.subject, self.node, self.operands, also=[FLOAT8_SUMS]).result(outputs).symptoms

    def diagnosed(self, result: Result, outputs: Outputs) -> Result:
        blocks, expected = {}, {}
        for name, got in outputs.items():
            blocks[name], expected[name] = worst_block(got, self._expected(name, got), self.context)
        is_whole = all(blocks[name] is got for name, got in outputs.items())
        first = next((x for x in self.operands.values() if is_array(x) and is_whole), None)
        judgement = judged(result, blocks, expected, replace(self.context, compare=None))
        if judgement.is_too_near_zero and self._fits_an_unmoved_sum(outputs):
            return judgement.with_cause(
                UNMOVED_SUM, f"{Pattern.CONTRACT}:arithmetic={FLOAT8_SUMS!r}", alone=True
            ).result
        return reading.annotated(replace(result, extent=judgement.result.extent), reading.read(judgement, first))

    def with_allowance_as_scale(self, name: str, got: Array) -> Exact:
        """An output's exact value, with its whole allowance as its scale."""
        exact = self._expected(name, got)
        if not is_float(exact.value):
            return exact
        dtype = exact.narrowed_to or str(exact.dtype)
        allowance = allowance_of(exact, dtype, self.context.tolerance_for(dtype))
        return replace(exact, scale=allowance, slack=0.0, lean=0.0, scatter=0.0)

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


class IntegerCheck(IntegerReference):
    """Judges an integer kernel as a whole, in steps of its output."""

    def __init__(self, subject: Subject, kernel: IntegerKernel, values: Values) -> None:
        super().__init__(subject.graph, kernel, values)
        dtype = kernel.dtype_in(subject.graph)
        self._tolerance = subject.tolerance_of(kernel.op, dtype)
        self._unjudged = subject.unjudged(kernel.op.name, kernel.op.op, dtype)

    def result(self, integers: Array) -> Result:
        """The values in its message are dequantized ones."""

        def closer(found: Assessment) -> Exacts | None:
            return {"": self.exact} if found.symptoms == [Symptom.VALUE] and self.look_closer() else None

        context = Context("float64", lambda _: self._tolerance)
        judgement = judged(self._unjudged, {"": self.dequantized(integers)}, {"": self.exact}, context, closer)
        return reading.diagnosed(judgement).result

    def right_integers(self) -> Exact:
        """The nearest integer for each element, with the steps by which it may be off as its scale."""
        places = (self.exact.value - self.grid.low) / self.grid.step + self.lowest
        allowed = self._tolerance.stol * self.exact.scale / self.grid.step
        nearest = np.rint(places).astype(np.int64)
        return Exact(nearest, allowed + np.abs(nearest - places), dtype=self.integer_dtype)
