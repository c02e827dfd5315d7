"""Runs a kernel through a subject's samples, and through those that are made from them."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Collection, Iterator
from dataclasses import replace

import numpy as np

from ..core.asked import Asked
from ..core.errors import OutsideDomain
from ..core.result import Result
from ..core.verdicts import Pattern, Symptom, Verdict
from ..inputs.for_calls.edges import second_calls
from ..inputs.for_calls.refilling import EXAMPLES
from ..inputs.for_calls.sample import NORMAL, Role, Sample
from ..judge import statistics
from ..judge.judgement import Judgement
from ..ops.verdict import Judge
from ..worker.layouts import Layout, LayoutKind, kinds_for
from . import steadiness
from .causes import Causes, without_stray_excuses
from .contract import STATE
from .evaluation import UPSTREAM
from .shrinking import Calls
from .standard import Bench, Expectation, Names, Samples

_REPEATED, _BATCHES, _TOGETHER = "repeated", "batches", "together"


def _has_other_values(one: Expectation, other: Expectation) -> bool:
    """False if an argument means nothing to the reference. To the kernel it may then mean anything."""
    return not all(
        np.array_equal(value, other.values.get(label, ()), equal_nan=True) for label, value in one.values.items()
    )


def _may_repeat(base: Sample, name: str) -> bool:
    """A list of integers, such as offsets or slots, need not stay valid if its first one is repeated."""
    values = base.arguments.tensors.get(name)
    return values is None or values.is_floating_point() or values.ndim > 1


def _in_other_layouts(
    base: Sample, written: Collection[str], upstream_shape: tuple[int, ...] | None
) -> Iterator[Sample]:
    """One tensor at a time, so that a kernel cannot get by with another tensor's strides."""
    shapes = {name: tuple(values.shape) for name, values in base.arguments.tensors.items()}
    if upstream_shape is not None:
        shapes[UPSTREAM] = upstream_shape
    for name, shape in shapes.items():
        for kind in kinds_for(shape):
            if kind is not LayoutKind.BROADCAST or (name not in written and _may_repeat(base, name)):
                yield base.varied(f"{kind}-{name}", {}, Layout(name, kind))


class KernelExamination:
    def __init__(self, bench: Bench, samples: Samples, names: Names, judge: Judge) -> None:
        self.bench = bench
        self.samples = samples
        self.names = names
        self.judge = judge
        self.results: list[Result] = []
        self.asked: list[Asked] = []
        self.left_out: Counter[str] = Counter()
        self.failed: dict[str, Calls] = {}
        """The calls of each check that failed, by its id."""
        self._compared_in_batches: set[str] = set()
        """The dtypes in which batch invariance was judged."""
        self._noises: dict[str, list[float]] = defaultdict(list)
        """By label, the noise of a small output in each check of the present dtype that passed."""
        self._left_for_last: list[tuple[Sample, Expectation]] = []

    def run(self, dtype: str) -> None:
        causes = Causes(self.bench, self.judge.tolerances.arithmetics, dtype)
        examples, has_a_base = None, False
        self._noises.clear()
        for sample in self.samples.in_dtype(dtype):
            expectation = self._expectation(sample)
            if expectation is None:
                continue
            verdict = self._check(sample, expectation, causes)
            has_a_base |= sample.role is Role.BASE and verdict.ran
            if sample.input_class == EXAMPLES and verdict.agrees:
                examples = sample
        if examples and not has_a_base:  # the reference or the kernel takes no ordinary values but the user's
            self._check_variations(examples, self.bench.standard.expectation(examples, self.bench.contract), causes)
        self._check_small_outputs(dtype)
        while self._left_for_last:
            self._check_layout(*self._left_for_last.pop(0))
        self.asked.append(Asked(dtype, dtypes=(dtype,)))
        for inputs, words in self.samples.asked(dtype).items():
            self.asked.append(Asked(f"{words} in {dtype}", inputs=inputs, dtypes=(dtype,)))
        self.results = without_stray_excuses(self.results, dtype)
        if self.bench.contract.batch_invariant and dtype not in self._compared_in_batches:
            message = "batch invariance was not judged: no output that passed has a row for each row of the first input"
            self.add(replace(self.names.unjudged(_BATCHES, dtype), message=message))

    def add(self, result: Result, calls: Calls | None = None) -> None:
        result = self.judge.known_issues.applied_to(result)
        self.results.append(result)
        if result.fails and calls:
            self.failed[result.id] = calls

    def _is_excluded(self, sample: Sample) -> bool:
        reason = self.bench.contract.excludes(sample)
        if reason:
            self.left_out[reason] += 1
        return reason is not None

    def _expectation(self, sample: Sample) -> Expectation | None:
        if self._is_excluded(sample):
            return None
        try:
            return self.bench.standard.expectation(sample, self.bench.contract)
        except OutsideDomain as error:
            self.left_out[f"where {error}"] += 1
            if sample.input_class == EXAMPLES:  # the user's own values must not be passed over in silence
                unjudged = self.names.unjudged(EXAMPLES, sample.dtype)
                self.add(replace(unjudged, message=f"the examples cannot be judged: {error}"))
            return None

    def _check(self, sample: Sample, expectation: Expectation, causes: Causes) -> Verdict:
        answer = self.bench.answer(sample, expectation)
        judged = self.bench.judged(sample, expectation, answer, diagnose=True)
        self.add(causes.added_to(judged, sample, expectation, answer).result, Calls(sample))
        verdict = judged.result.verdict
        if verdict.agrees:
            self._note_noises(judged)
        if verdict.agrees and sample.role is Role.BASE:
            self._check_variations(sample, expectation, causes)
        if verdict.agrees and sample.input_class == NORMAL:
            self._check_steadiness(sample, expectation)
        return verdict

    def _note_noises(self, judged: Judgement) -> None:
        for label, comparison in judged.comparisons.items():
            if comparison.errors and judged.context.spreads:
                tolerance, limits = (
                    judged.context.tolerance_for(comparison.errors.dtype),
                    self.judge.tolerances.limits.kernels,
                )
                noise = statistics.noise_of_a_small_output(comparison.errors, tolerance, limits)
                if noise is not None:
                    self._noises[label].append(noise)

    def _check_small_outputs(self, dtype: str) -> None:
        for label, noises in self._noises.items():
            if message := statistics.excess_noise_over_calls(noises, self.judge.tolerances.limits.kernels):
                self.add(self.names.unjudged(_TOGETHER, dtype).refuted(Symptom.VALUE, f"{label}: {message}"))
                return

    def _check_variations(self, base: Sample, expectation: Expectation, causes: Causes) -> None:
        self._check_layouts(base, expectation)
        self._check_state(base, expectation, causes)

    def _check_layouts(self, base: Sample, contiguous: Expectation) -> None:
        written = {*contiguous.changes, *self.bench.contract.overwrites}
        upstream_shape = next(iter(contiguous.values.values())).shape if contiguous.gradients else None
        for sample in _in_other_layouts(base, written, upstream_shape):
            assert sample.layout
            if self._is_excluded(sample):
                continue
            expectation = self._expectation(sample) if sample.layout.kind is LayoutKind.BROADCAST else contiguous
            if expectation and sample.layout.kind is LayoutKind.SHIFTED:  # a misaligned address can end a CUDA context
                self._left_for_last.append((sample, expectation))
            elif expectation:
                self._check_layout(sample, expectation)

    def _check_layout(self, sample: Sample, expectation: Expectation) -> None:
        assert sample.layout
        name, kind = sample.layout.tensor, sample.layout.kind
        judged = self.bench.judged(sample, expectation, self.bench.answer(sample, expectation))
        if judged.result.verdict.wrong and self._is_right_in_the_usual_layout(sample, expectation):
            usual = "laid out as its example" if name in sample.arguments.orders else "contiguous"
            text = f"it is right when {name} is {usual}, and not when it is {kind}"
            if kind is LayoutKind.SHIFTED:
                text = f"it is right when {name} is aligned, and not when it is {kind} by an odd number of elements"
            judged = judged.with_cause(f"{text}; if it need not be, pass without=['{kind}']", Pattern.LAYOUT)
        self.add(judged.result, Calls(sample))

    def _is_right_in_the_usual_layout(self, sample: Sample, expectation: Expectation) -> bool:
        """Broadcasting changes the values too, and those may be what the kernel gets wrong."""
        if sample.layout is None or sample.layout.kind is not LayoutKind.BROADCAST:
            return True
        if sample.layout.tensor not in sample.arguments.tensors:  # it is the upstream gradient
            return True
        usual = sample.varied(sample.input_class, sample.seen_tensors)
        answer = self.bench.answer(usual, expectation)
        return self.bench.judged(usual, expectation, answer).result.verdict.agrees

    def _check_state(self, base: Sample, first_expectation: Expectation, causes: Causes) -> None:
        for name, sample in second_calls(base).items():
            if not self.samples.may_change(name, base.arguments):
                continue
            if STATE in self.bench.contract.without:
                self.left_out[f"without {STATE}"] += 1
            elif (expectation := self._expectation(sample)) and _has_other_values(expectation, first_expectation):
                first, second = self.bench.two_answers(base, sample, expectation)
                judged = causes.added_to(self.bench.judged(sample, expectation, second), sample, expectation, second)
                if judged.result.symptoms and not judged.result.causes and second.has_the_bits_of(first):
                    text = f"a second call with another {name} gives the first one's result: it is cached, or ignored"
                    judged = judged.with_cause(text, Pattern.STALE)
                self.add(judged.result, Calls(sample, earlier=base))

    def _check_steadiness(self, sample: Sample, expectation: Expectation) -> None:
        def unjudged(name: str) -> Result:
            return self.names.unjudged(f"{sample.variant}.{name}", sample.dtype)

        contract = self.bench.contract
        if contract.repeatable:
            self.add(steadiness.repeated(self.bench, unjudged(_REPEATED), sample, expectation))
        if contract.batch_invariant:
            result = steadiness.in_smaller_batches(self.bench, unjudged(_BATCHES), sample, expectation)
            if result:
                self.add(result)
                self._compared_in_batches.add(sample.dtype)
