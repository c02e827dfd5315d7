"""Judges an integer kernel as a whole, in steps of its output, on the very integers that the backend gave it."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from ...core import dtypes
from ...core.exact import Exact
from ...core.result import Result
from ...core.tensor import Array
from ...core.verdicts import Symptom
from ...diagnosis import reading
from ...graphs.integer_kernels import IntegerKernel
from ...judge.assessment import assess
from ...judge.outputs import Context, compare_one
from ...oracle.integer_steps import before_the_quantizer, carried_by_a_step
from ...oracle.interpreter import Values
from ..subject import Subject


class IntegerCheck:
    def __init__(self, subject: Subject, kernel: IntegerKernel, values: Values) -> None:
        """`values` hold the exact result of the kernel's op. Raises `NoReference`."""
        self.subject = subject
        self.kernel = kernel
        self.values = values
        graph = subject.graph
        real, grid = before_the_quantizer(graph, kernel, values)
        self.grid = grid
        self.integer_dtype = graph.dtypes[kernel.quantizer.outputs[0]]
        self.dtype = kernel.dtype_in(graph)
        self.tolerance = subject.tolerance_of(kernel.op, self.dtype)
        self.exact = Exact(np.clip(real, grid.low, grid.high), np.broadcast_to(grid.step, real.shape), dtype="float64")

    def result(self, integers: Array) -> Result:
        """Judges the kernel's output. The values in the result's message are dequantized ones."""
        result = self._result(integers)
        if result.symptoms != (Symptom.VALUE,):
            return result
        self.exact = replace(
            self.exact, scale=self.grid.step + carried_by_a_step(self.subject.graph, self.kernel, self.values)
        )
        return self._result(integers)

    def _result(self, integers: Array) -> Result:
        op, exact = self.kernel.op, self.exact
        got = integers.astype(np.float64)
        if got.shape == exact.value.shape:
            got = self.grid.low + (got - dtypes.integer_range(self.integer_dtype)[0]) * self.grid.step
        context = Context("float64", lambda _: self.tolerance)
        comparisons = [compare_one(got, exact, context)]
        found = assess(comparisons, context.tolerance_for, counts_nan=False)
        result = found.applied_to(self.subject.unjudged(op.name, op.op, self.dtype))
        if not found.symptoms:
            return result
        return reading.annotated(result, reading.read([got], [exact], comparisons, context.tolerance_for))

    def right_integers(self) -> Exact:
        """The nearest integer for each element, with the steps by which it may be off as its scale."""
        places = (self.exact.value - self.grid.low) / self.grid.step + dtypes.integer_range(self.integer_dtype)[0]
        allowed = self.tolerance.stol * self.exact.scale / self.grid.step
        nearest = np.rint(places).astype(np.int64)
        return Exact(nearest, allowed + np.abs(nearest - places), dtype=self.integer_dtype)
