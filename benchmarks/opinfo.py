"""Derived allowances on PyTorch's OpInfo samples, beside torch.testing: python benchmarks/opinfo.py [DTYPE [OP...]].

Each op of torch's is both the reference and the kernel, on the sample's own values.
"""

from __future__ import annotations

import sys
import warnings
from collections import Counter
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from measure import header, row
from torch.testing._internal.common_methods_invocations import op_db

from opdiff.checking.judge import Judge
from opdiff.core import dtypes
from opdiff.core.errors import OutsideDomain
from opdiff.core.verdicts import Verdict
from opdiff.formats.aten.program import Untraceable
from opdiff.kernels.calling import Answer, Kernel
from opdiff.kernels.contract import Contract
from opdiff.kernels.derived import DerivedStandard, Reference
from opdiff.kernels.refilling import EXAMPLES
from opdiff.kernels.sample import Arguments, Sample
from opdiff.kernels.standard import Expectation, Names
from opdiff.planning.settings import Settings

CPU = torch.device("cpu")
COLUMNS = (
    "samples",
    "refused",
    "no answer",
    "judged",
    "alarms",
    "half steps",
    "torch alarms",
    "can be off",
    "caught",
    "torch caught",
)


def fails_torch_testing(answer: Answer, expectation: Expectation) -> bool:
    """Against the float64 result, rounded to the output's dtype, under that dtype's default tolerance."""
    for label, got in answer.outputs.items():
        dtype = getattr(torch, got.dtype.name)
        actual, exact = (torch.from_numpy(np.array(dtypes.widen(x))) for x in (got, expectation.values[label]))
        try:
            torch.testing.assert_close(actual.to(dtype), exact.to(dtype), equal_nan=True)
        except AssertionError:
            return True
    return False


def slightly_off(answer: Answer) -> Answer:
    """Its floats times 1.0001, or 8 ulps larger where that is more."""

    def scaled(output: np.ndarray) -> np.ndarray:
        dtype = output.dtype.name
        if dtype not in dtypes.ALL_FLOATS:
            return output
        return dtypes.cast(dtypes.widen(output) * (1 + max(1e-4, 8 * dtypes.limits(dtype).eps)), dtype)

    return replace(answer, outputs={label: scaled(output) for label, output in answer.outputs.items()})


def fits_half_steps(standard: DerivedStandard, sample: Sample, answer: Answer) -> bool:
    try:
        declared = standard.expectation(sample, Contract(arithmetic=("half-steps", "half-sums")))
    except OutsideDomain:
        return False
    return not declared.judged(sample, answer, diagnose=False).result.verdict.wrong


def tally(info: Any, given: Any, dtype: str, judge: Judge) -> tuple[list[str], str]:
    """The columns in which a sample counts, and what opdiff said if it is no pass."""

    def function(first: Any, rest: Any, keywords: Any) -> Any:
        return info.op(first, *rest, **keywords)

    arguments = Arguments.of({"first": given.input, "rest": given.args, "keywords": given.kwargs}, {})
    sample = Sample("given", EXAMPLES, dtype, arguments)
    standard = DerivedStandard(Reference(function, CPU), Names("opinfo", "user:torch", 0), judge)
    try:
        expectation = standard.expectation(sample, Contract())
    except Untraceable as error:
        return ["refused"], str(error)
    except OutsideDomain as error:
        return ["no answer"], str(error)
    answer = Kernel(function, CPU, ()).call(sample, expectation.changes, None)
    result = expectation.judged(sample, answer, diagnose=False).result
    if result.verdict is Verdict.NOT_JUDGED or answer.failure:
        return ["no answer"], result.message
    columns = ["judged", *(["torch alarms"] if fails_torch_testing(answer, expectation) else [])]
    if result.verdict.wrong:
        fits = fits_half_steps(standard, sample, answer)
        return [*columns, "alarms", *(["half steps"] if fits else [])], result.message
    off = slightly_off(answer)
    if not off.has_the_bits_of(answer):
        columns += ["can be off", *(["torch caught"] if fails_torch_testing(off, expectation) else [])]
        columns += ["caught"] if expectation.judged(sample, off, diagnose=False).result.verdict.wrong else []
    return columns, ""


def counts_for(dtype: str, names: tuple[str, ...], judge: Judge) -> Counter[str]:
    """It prints a line for each op with a sample that is no pass."""
    counts = Counter[str]()
    for info in op_db:
        is_wanted = not names or info.name in names
        if not is_wanted or getattr(torch, dtype) not in info.supported_dtypes("cpu") or "empty" in info.name:
            continue
        torch.manual_seed(0)
        said: dict[str, list[str]] = {}
        for given in info.sample_inputs("cpu", getattr(torch, dtype)):
            columns, message = tally(info, given, dtype, judge)
            counts.update(["samples", *columns])
            if message:
                said.setdefault(columns[-1], []).append(message)
        for column, messages in said.items():
            print(dtype, info.full_name, f"{len(messages)} {column}:", messages[0].splitlines()[0], file=sys.stderr)
    return counts


def main(dtype: str = "", *names: str) -> None:
    judge = Judge(Settings().tolerances)
    with warnings.catch_warnings(action="ignore"):
        by_dtype = {one: counts_for(one, names, judge) for one in ([dtype] if dtype else dtypes.FLOATS)}
    header("", *COLUMNS)
    for one, counts in by_dtype.items():
        row(one, *(f"{counts[column]:,}" for column in COLUMNS))


if __name__ == "__main__":
    main(*sys.argv[1:])
