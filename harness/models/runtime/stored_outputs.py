"""Judges an output against the one that is stored with the model's inputs."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from ...core.exact import Exact, Leeway
from ...core.numerics import magnitudes
from ...core.result import Result
from ...core.tensor import Array
from ...core.tolerance import Tolerance
from ...core.verdicts import Symptom, Verdict
from ...graphs.values import is_float, widened_array
from ...oracle.choices import left_to_a_choice, where_they_differ
from ...oracle.trace import Trace
from ..subject import Subject

_SOURCE = "the stored outputs' own tolerance, and the noise budget"
_AGREES = "the backend agrees with the float64 run of this graph, so the graph or the stored output is wrong"


def _moved_by_a_choice(trace: Trace, name: str, after_the_backends_choices: Array) -> Array:
    by_the_backend = where_they_differ(trace.outputs.get(name), after_the_backends_choices)
    return np.asarray(by_the_backend | left_to_a_choice(trace)[name])


def judged(
    subject: Subject, trace: Trace, name: str, got: Array, stored: Array, by_oracle: Result, oracle: Exact | None
) -> Result:
    """`by_oracle` is the output's result against `oracle`, its exact value and budget, which found nothing wrong."""
    limits, value = subject.limits, widened_array(stored)
    comparable = oracle if oracle and oracle.value.shape == value.shape else None
    expected = Exact(value, dtype=stored.dtype.name)
    if is_float(value):
        budget = comparable.scale if comparable else 0.0
        expected = replace(expected, scale=limits.stored_atol + limits.stored_rtol * magnitudes(value) + budget)
    by_stored = subject.judged(by_oracle, {name: got}, {name: expected})

    if by_stored.verdict.wrong and oracle:  # the stored answer may be only one of several
        has_other_answers = _moved_by_a_choice(trace, name, oracle.value)
        if comparable is None and has_other_answers.any():
            return by_oracle
        if comparable and has_other_answers.shape in ((), value.shape):
            leeway = (Leeway(has_other_answers, comparable.value), *comparable.leeway)
            by_stored = subject.judged(by_oracle, {name: got}, {name: replace(expected, leeway=leeway)})

    if not by_stored.verdict.wrong:
        return by_oracle if oracle else by_stored
    return replace(
        by_stored,
        symptoms=(*by_stored.symptoms, Symptom.STORED),
        tolerance=Tolerance(limits.stored_atol, limits.stored_rtol, 1.0, _SOURCE),
        message=f"against the stored output: {by_stored.message}",
        causes=(_AGREES,) if by_oracle.verdict is Verdict.PASS else (),
    )
