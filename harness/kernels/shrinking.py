"""Cuts a failing sample down, one size at a time, to the shortest on which the kernel fails in the same way."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

from ..core.result import Result
from ..core.verdicts import Symptom, Verdict
from ..diagnosis.shrinking import fails_alike, least
from ..inputs.for_calls.axes import Size, resized, sizes_in
from ..inputs.for_calls.sample import Role, Sample
from ..judge.judgement import Judgement
from .evaluation import Gradients
from .standard import Bench

_NEED_THE_WHOLE_CHECK = {Symptom.BIAS, Symptom.OVERWRITTEN}


@dataclass(frozen=True)
class Calls:
    """What the kernel got in a check: one sample, after an `earlier` one if the check is of its state."""

    sample: Sample
    earlier: Sample | None = None


@dataclass(frozen=True)
class Shrunk:
    calls: Calls
    judged: Judgement
    gradients: Gradients | None
    may_change: frozenset[str]
    """The inputs that the kernel may change."""
    borders: tuple[str, ...]
    """For each size that matters, a length that passes."""
    output_names: Sequence[str]


def _tried(bench: Bench, sample: Sample) -> Result | None:
    expectation = bench.expectation(sample)
    return bench.judged(sample, expectation, bench.answer(sample, expectation)).result if expectation else None


def _shortest_failing(bench: Bench, sample: Sample, size: Size, original: Result) -> tuple[Sample, int]:
    """Also gives the greatest length that passed, or 0."""
    shortest, passed = sample, 0

    def fails_at(length: int) -> bool:
        nonlocal shortest, passed
        arguments = resized(sample.arguments, size, length)
        result = _tried(bench, replace(sample, arguments=arguments)) if arguments else None
        if arguments and result and fails_alike(result, original):
            shortest = replace(sample, arguments=arguments)
            return True
        if result and result.verdict is Verdict.PASS:
            passed = length
        return False

    least(size.length_in(sample.arguments), fails_at)
    return shortest, passed


def _smallest(bench: Bench, sample: Sample, original: Result) -> tuple[Sample, list[str]]:
    smallest, borders = replace(sample, role=Role.VARIED), []
    sizes, _ = sizes_in(sample.arguments, lambda cut: bench.standard.is_defined(replace(smallest, arguments=cut)))
    for size in sorted(sizes, key=lambda one: one.length_in(sample.arguments)):
        smallest, passed = _shortest_failing(bench, smallest, size, original)
        if passed > 1:
            borders.append(f"{size} = {passed}")
    return smallest, borders


def shrunk(bench: Bench, calls: Calls, original: Result) -> Shrunk | None:
    """The failure on its smallest sample, or None if it does not come back."""
    sample, borders = calls.sample, list[str]()
    if calls.earlier is None and _NEED_THE_WHOLE_CHECK.isdisjoint(original.symptoms):
        sample, borders = _smallest(bench, sample, original)
    expectation = bench.expectation(sample)
    if expectation is None:
        return None
    if calls.earlier:
        _, answer = bench.two_answers(calls.earlier, sample, expectation)
    else:
        answer = bench.answer(sample, expectation)
    judged = bench.judged(sample, expectation, answer)
    if not judged.result.verdict.wrong:
        return None
    may_change = bench.contract.overwrites.union(expectation.changes)
    return Shrunk(
        replace(calls, sample=sample),
        judged,
        expectation.gradients,
        may_change,
        tuple(borders),
        bench.kernel.caller.output_names,
    )
