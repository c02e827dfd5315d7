"""`opdiff compare`."""

from __future__ import annotations

import re
from argparse import Namespace
from dataclasses import replace
from pathlib import Path

from .. import dtypes
from ..config import project, tolerances
from ..diagnosis import reading
from ..errors import UsageError
from ..judging import unknown_op
from ..judging.assessment import assess
from ..judging.outputs import Comparison, Context, ToleranceFor, compare_one
from ..judging.result import Result
from ..reports import failures, terminal
from ..reports.explanation import worst_elements
from ..reports.run import Run, printable
from ..tensors.formats import Named
from ..tensors.loading import RawLayout, is_raw, load
from ..verdicts import Symptom, Verdict
from ..worker.wire import Array
from . import common

_MOST_SHOWN = 10


def raw_layout(arguments: Namespace) -> RawLayout:
    dtype = arguments.raw_dtype and dtypes.parse(arguments.raw_dtype)
    if dtype and dtype not in dtypes.NAMES:
        raise UsageError(f"a raw dump cannot be {dtype}; give the dtype that is stored")
    if arguments.shape is None:
        return RawLayout(dtype)
    lengths = re.split(r"\s*[x,]\s*|\s+", arguments.shape.strip("()[] ,"))
    if not all(length.isdecimal() for length in lengths):
        raise UsageError(f"cannot read the shape {arguments.shape!r}; write it as 1x3x224x224")
    return RawLayout(dtype, tuple(map(int, lengths)))


def _both(arguments: Namespace) -> tuple[Named, Named]:
    layout, names = raw_layout(arguments), (arguments.actual, arguments.expected)
    if (layout.dtype or layout.shape) and not any(map(is_raw, (*names, arguments.input or ".npy"))):
        raise UsageError(
            "--dtype and --shape describe a raw dump; to judge under another dtype's tolerance, use --precision"
        )
    described = {name: load(name) for name in names if not is_raw(name)}
    others = [array for tensors in described.values() for array in tensors.values()]
    if layout.shape is None and len(others) == 1:
        layout = replace(layout, shape=others[0].shape)
    actual, expected = (described[name] if name in described else load(name, layout) for name in names)
    if len(actual) == len(expected) == 1 and "" in (
        *actual,
        *expected,
    ):  # a lone tensor without a name is the other one
        name = max(*actual, *expected) or "tensor"
        return {name: next(iter(actual.values()))}, {name: next(iter(expected.values()))}
    return actual, expected


def _judged(
    blank: Result, got: Array, wanted: Array, tolerance_for: ToleranceFor, x: Array | None
) -> tuple[Result, list[str]]:
    if unknown_op.is_large(got, wanted):  # only the diagnosis of a failure needs every element's error
        found = assess([Comparison("", large=unknown_op.Large(got, wanted))], tolerance_for)
        if not found.symptoms:
            return found.applied_to(blank), []
    exact = unknown_op.standard(got, wanted)
    comparison = compare_one(got, exact, Context("", tolerance_for))
    found = assess([comparison], tolerance_for, "expected")
    result = found.applied_to(blank)
    if not found.symptoms:
        return result, []
    read = reading.read([got], [exact], [comparison], tolerance_for, x, axis=-1)
    return reading.annotated(result, read), worst_elements(read.mismatch) if read.mismatch else []


def main(arguments: Namespace) -> int:
    common.check_reports(arguments)
    table = tolerances.load(project.layers("tolerances", arguments.tolerances))
    precision = arguments.precision and dtypes.parse(arguments.precision)
    if precision and not dtypes.is_float(precision):
        raise UsageError(f"--precision takes a float dtype, not {precision}")
    given = {term: getattr(arguments, term) for term in tolerances.TERMS}
    tolerance_for = unknown_op.rows(table, given, "the command line", precision)
    actual, expected = _both(arguments)
    x = next(iter(load(arguments.input, raw_layout(arguments)).values()), None) if arguments.input else None
    run, worst = Run(rerun=None), {}
    for name in dict.fromkeys([*expected, *actual]):
        dtype = actual.get(name, expected.get(name, x)).dtype.name  # type: ignore[union-attr]
        blank = Result(name or "tensor", name or "tensor", Path(arguments.actual).name, dtype, Verdict.MISMATCH)
        if name in actual and name in expected:
            result, worst[blank.id] = _judged(blank, actual[name], expected[name], tolerance_for, x)
        else:
            lacking, unpaired = (
                (arguments.actual, actual.keys() - expected.keys())
                if name in expected
                else (arguments.expected, expected.keys() - actual.keys())
            )
            renamed = f"; it has {', '.join(map(repr, sorted(unpaired)[:5]))} instead" if unpaired else ""
            result = replace(blank, symptoms=(Symptom.OUTPUTS,), message=f"{lacking} has no such output{renamed}")
        run.checks.append(result)
    common.write_reports(run, arguments)
    out = terminal.console()
    for result in run.failures[:_MOST_SHOWN]:
        out.print(failures.headline(result), style="bold red")
        facts = [("" if index else "worst", line) for index, line in enumerate(worst.get(result.id, []))]
        if worst.get(result.id) and not result.causes:
            facts.insert(0, ("cause", "none of the patterns that opdiff knows fits"))
        for line in failures.details(result, None, facts):
            out.print(f"  {line}")
    for result in run.checks[:_MOST_SHOWN] if run.passed else ():
        out.print(
            printable(
                f"pass  {result.id}: the largest error is {result.max_error:.3g}, {result.used:.0%} of the tolerance"
            )
        )
    out.print(terminal.summary(run), style="bold green" if run.passed else "bold red")
    return run.exit_status
