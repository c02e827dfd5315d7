"""The causes of a kernel's failure that show when it is called again, or judged under another contract."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from ..config.arithmetic import Arithmetics
from ..core.arithmetic import FLOAT8_SUMS, GPUS, UNMOVED_SUM
from ..core.errors import OutsideDomain
from ..core.result import Result
from ..core.verdicts import Pattern, Symptom
from ..inputs.for_calls.sample import Sample
from ..judge.judgement import Judgement
from .calling import Answer, ZeroedMemory, poisoned_memory
from .standard import Bench, Expectation

_ARITHMETICS = ("hopper", "ampere", "fast-tanh", FLOAT8_SUMS, "tf32", "reduced-sums", "half-steps", "half-sums")
"""Those that a kernel's author may have chosen, narrowest first."""
_ARITHMETIC = "arithmetic="
_MANY_ROWS = 0.25
_LEAST_SHARE_EXCUSED = 0.5
_LEAST_USED = 0.02
"""An error far smaller than an arithmetic would give does not come from that."""


def _nans(answer: Answer) -> list[int]:
    return [int(np.count_nonzero(output != output)) for output in answer.outputs.values()]


def _is_wrong_all_over(judged: Judgement) -> bool:
    """Whether many of an output's rows have a wrong value. An arithmetic spares none, as a bug in one tile does."""
    for comparison in judged.comparisons.values():
        errors = comparison.errors
        if errors is not None and errors.got.size:
            is_wrong = np.atleast_2d(errors.used(judged.context.tolerance_for(errors.dtype)) > 1)
            if is_wrong.any(-1).mean() >= _MANY_ROWS:
                return True
    return False


def _ends_with_an_arithmetic(result: Result) -> bool:
    """`Causes` adds its cause after all others."""
    if not result.patterns:
        return False
    return result.patterns[-1].startswith(f"{Pattern.CONTRACT}:{_ARITHMETIC}")


def without_stray_excuses(results: Sequence[Result], dtype: str) -> list[Result]:
    """An arithmetic that fits only a few of a dtype's wrong values fits those by chance."""
    wrong = [result for result in results if result.dtype == dtype and result.symptoms == (Symptom.VALUE,)]
    excused = {result.id for result in wrong if _ends_with_an_arithmetic(result)}
    if len(excused) >= _LEAST_SHARE_EXCUSED * len(wrong):
        return list(results)
    return [
        replace(one, causes=one.causes[:-1], patterns=(one.patterns or ())[:-1]) if one.id in excused else one
        for one in results
    ]


class Causes:
    """Finds causes for the checks of one dtype, and remembers which other contracts those have ruled out."""

    def __init__(self, bench: Bench, declared: Arithmetics, dtype: str) -> None:
        self.bench = bench
        contract, own = bench.contract, bench.contract.arithmetic
        self._excuses = dict(bench.standard.other_contracts(contract))
        """The other contracts under which every wrong value so far would have passed, by their keywords."""
        named = [name for name in own if name not in GPUS or bench.kernel.caller.device.type != "cuda"]
        for name in _ARITHMETICS:
            is_of_another_gpu = name in GPUS and not set(own).isdisjoint(GPUS)
            is_needless = name == FLOAT8_SUMS and declared.find(own, dtype).keeps_long_float8_sums
            if (
                not is_of_another_gpu
                and not is_needless
                and declared.find((*own, name), dtype) != declared.find(own, dtype)
            ):
                written = [*named, name] if named else name
                self._excuses[f"{_ARITHMETIC}{written!r}"] = replace(contract, arithmetic=(*own, name))

    def added_to(self, judged: Judgement, sample: Sample, expectation: Expectation, answer: Answer) -> Judgement:
        symptoms = set(judged.result.symptoms)
        if symptoms & {Symptom.VALUE, Symptom.NAN, Symptom.INF} and self._reads_new_memory(sample, expectation):
            text = "part of the result is never written: it holds whatever torch.empty left there"
            return judged.with_cause(text, Pattern.UNWRITTEN, alone=True)
        if symptoms == {Symptom.VALUE} and (excuse := self._excuse(sample, answer, _is_wrong_all_over(judged))):
            text = f"it would pass with {excuse}; declare that only if the kernel is meant to work so"
            if self._excuses[excuse].arithmetic[-1:] == (FLOAT8_SUMS,):
                if not judged.is_too_near_zero:
                    return judged
                text = f"{UNMOVED_SUM}, so {text}"
            return judged.with_cause(text, f"{Pattern.CONTRACT}:{excuse}")
        return judged

    def _reads_new_memory(self, sample: Sample, expectation: Expectation) -> bool:
        poisoned = self.bench.answer(sample, expectation, poisoned_memory)
        if not any(_nans(poisoned)):
            return False
        zeroed = self.bench.answer(sample, expectation, ZeroedMemory)
        return zeroed.failure is None and _nans(zeroed) != _nans(poisoned)

    def _excuse(self, sample: Sample, answer: Answer, is_wrong_all_over: bool) -> str | None:
        for keyword, contract in list(self._excuses.items()):
            is_an_arithmetic = contract.arithmetic != self.bench.contract.arithmetic
            if is_an_arithmetic and not is_wrong_all_over:
                continue
            try:
                expectation = self.bench.standard.expectation(sample, contract)
                result = expectation.judged(sample, answer, diagnose=False).result
            except OutsideDomain:
                continue
            if result.symptoms:
                del self._excuses[keyword]
            elif result.used >= _LEAST_USED or not is_an_arithmetic:
                return keyword
        return None
