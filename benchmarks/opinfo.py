"""Derived allowances on PyTorch's OpInfo samples, beside torch.testing: python benchmarks/opinfo.py [DTYPE [OP...]].

Each op of torch's is both the reference and the kernel, on the sample's own values. With --grad, so are its gradients.
"""

from __future__ import annotations

import sys
import warnings
from collections import Counter
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from measure import header, row
from torch.testing._internal.common_methods_invocations import op_db
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map

from opdiff.core import dtypes
from opdiff.core.errors import OutsideDomain
from opdiff.core.verdicts import Verdict
from opdiff.graphs.aten.program import Untraceable
from opdiff.graphs.aten.steps import float64_by_default, wide
from opdiff.inputs.for_calls.refilling import EXAMPLES
from opdiff.inputs.for_calls.sample import Arguments, Sample
from opdiff.kernels.calling import Answer, Caller, KernelCall
from opdiff.kernels.contract import Contract
from opdiff.kernels.derived import DerivedStandard, ReferenceFunction
from opdiff.kernels.standard import Expectation, Names
from opdiff.ops.settings import Settings
from opdiff.ops.verdict import Judge

CPU = torch.device("cpu")
COLUMNS = (
    "samples",
    "refused",
    "no answer",
    "judged",
    "alarms",
    "half steps",
    "rounding once",
    "torch alarms",
    "can be off",
    "caught",
    "torch caught",
)


def widened(value: Any) -> Any:
    if isinstance(value, torch.Tensor):
        return value.to(wide(value.dtype), copy=True)
    return wide(value) if isinstance(value, torch.dtype) else value


class RoundingOnce(TorchDispatchMode):
    """Each ATen call gives its float64 result, rounded. No alarm on such a kernel is true."""

    def __torch_dispatch__(self, op: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        wide_args, wide_kwargs = tree_map(widened, (args, kwargs or {}))
        returned = op(*args, **(kwargs or {}))
        if op.is_view or torch.Tag.inplace_view in op.tags or "nextafter" in str(op) or "nan_to_num" in str(op):
            return returned
        with suppress(RuntimeError), float64_by_default():  # torch has no float64 kernel for it
            results = zip(tree_leaves(returned), tree_leaves(op(*wide_args, **wide_kwargs)))
            statistics = zip(args, wide_args) if "batch_norm" in str(op) else ()  # it changes them in place
            for own, exact in (*results, *statistics):
                if isinstance(own, torch.Tensor) and exact is not None and own.shape == exact.shape:
                    own.data.copy_(exact)
        return returned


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


def tally(info: Any, given: Any, dtype: str, judge: Judge, grad: bool) -> tuple[list[str], str]:
    """The columns in which a sample counts, and what opdiff said if it is no pass."""

    def function(first: Any, rest: Any, keywords: Any) -> Any:
        return info.op(first, *rest, **keywords)

    arguments = Arguments.of({"first": given.input, "rest": given.args, "keywords": given.kwargs}, {})
    trained = [name for name, values in arguments.tensors.items() if values.requires_grad]
    detached = arguments.changed({name: values.detach() for name, values in arguments.tensors.items()})
    sample = Sample("given", EXAMPLES, dtype, detached)
    standard = DerivedStandard(ReferenceFunction(function, CPU), Names("opinfo", "user:torch", 0), judge, grad, trained)
    try:
        expectation = standard.expectation(sample, Contract())
    except Untraceable as error:
        return ["refused"], str(error)
    except OutsideDomain as error:
        return ["no answer"], str(error)
    call = KernelCall(sample, expectation.changes, expectation.gradients)
    answer = Caller(function, CPU, ()).answer(call)
    result = expectation.judged(sample, answer, diagnose=False).result
    if result.verdict is Verdict.NOT_JUDGED or answer.failure:
        return ["no answer"], result.message
    columns = ["judged", *(["torch alarms"] if fails_torch_testing(answer, expectation) else [])]
    if result.verdict.wrong:
        columns += ["alarms", *(["half steps"] if fits_half_steps(standard, sample, answer) else [])]
        honest = Caller(function, CPU, ()).answer(replace(call, memory=RoundingOnce))
        of_the_honest = expectation.judged(sample, honest, diagnose=False).result
        if of_the_honest.verdict.wrong:
            return [*columns, "rounding once"], of_the_honest.message
        return columns, result.message
    off = slightly_off(answer)
    if not off.has_the_bits_of(answer):
        columns += ["can be off", *(["torch caught"] if fails_torch_testing(off, expectation) else [])]
        columns += ["caught"] if expectation.judged(sample, off, diagnose=False).result.verdict.wrong else []
    return columns, ""


def counts_for(dtype: str, names: tuple[str, ...], judge: Judge, grad: bool) -> Counter[str]:
    """It prints a line for each op with a sample that is no pass."""
    counts = Counter[str]()
    for info in op_db:
        is_wanted = not names or info.name in names
        if not is_wanted or getattr(torch, dtype) not in info.supported_dtypes("cpu") or "empty" in info.name:
            continue
        if grad and getattr(torch, dtype) not in info.supported_backward_dtypes("cpu"):
            continue
        torch.manual_seed(0)
        said: dict[str, list[str]] = {}
        for given in info.sample_inputs("cpu", getattr(torch, dtype), requires_grad=grad):
            columns, message = tally(info, given, dtype, judge, grad)
            counts.update(["samples", *columns])
            if message:
                said.setdefault(columns[-1], []).append(message)
        for column, messages in said.items():
            print(dtype, info.full_name, f"{len(messages)} {column}:", messages[0].splitlines()[0], file=sys.stderr)
    return counts


def main(dtype: str = "", *names: str, grad: bool = False) -> None:
    judge = Judge(Settings().tolerances)
    with warnings.catch_warnings(action="ignore"):
        by_dtype = {one: counts_for(one, names, judge, grad) for one in ([dtype] if dtype else dtypes.FLOATS)}
    header("", *COLUMNS)
    for one, counts in by_dtype.items():
        row(one, *(f"{counts[column]:,}" for column in COLUMNS))


if __name__ == "__main__":
    main(*(word for word in sys.argv[1:] if word != "--grad"), grad="--grad" in sys.argv)
