"""`opdiff compare`."""

from __future__ import annotations

from argparse import Namespace
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np

from ..config import project, tolerances
from ..core import dtypes
from ..core.errors import UsageError
from ..core.result import Result
from ..core.tensor import Array
from ..core.text import listed, printable
from ..core.tolerance import TERMS, Tolerance, UnknownOpLimits
from ..core.verdicts import Symptom, Verdict
from ..diagnosis import reading
from ..inputs.files import loading, pairing
from ..inputs.files.loading import RawLayout, Saved
from ..inputs.files.pairing import Dump, Pair
from ..inputs.files.text import Printed
from ..judge import histogram, unknown_op
from ..judge.assessment import assess
from ..judge.judgement import judged
from ..judge.outputs import Context, ToleranceFor
from ..reports import failures, terminal
from ..reports.explanation import worst_elements
from ..reports.run import Run
from . import common

_MOST_SHOWN = 10


def _judged(
    unjudged: Result, pair: Pair, context: Context, limits: UnknownOpLimits, x: Array | None
) -> tuple[Result, list[str]]:
    """The result, and its worst elements."""
    got, wanted, tolerance_for = pair.actual, pair.expected, context.tolerance_for
    if unknown_op.is_large(got, wanted):  # only the diagnosis of a failure needs every element's error
        found = assess([unknown_op.Large(got, wanted, limits).compared(context)], tolerance_for)
        if not found.symptoms:
            return found.applied_to(unjudged), []
    context = replace(context, compare=partial(unknown_op.compared, limits=limits))
    judgement = judged(unjudged, {"": got}, {"": unknown_op.standard(got, wanted, limits)}, context)
    result, read = judgement.result, reading.read(judgement, x)
    if not result.symptoms:
        return result, []
    if unknown_op.may_be_several_ops(judgement.found, context):
        result = replace(result, message=f"{result.message}\n{unknown_op.OTHER_TOOLS}")
    return reading.annotated(result, read), worst_elements(read.mismatch) if read.mismatch else []


def _with_printing(tolerance_for: ToleranceFor, printed: Sequence[Printed]) -> ToleranceFor:
    """The tolerance, and half a unit of the last digit of each side that is text."""

    def widened(dtype: str) -> Tolerance:
        tolerance = tolerance_for(dtype)
        for side in printed:
            if side.digits and dtypes.is_float(dtype):
                source = f"the text's {side.digits}"
                tolerance += Tolerance(side.absolute_rounding, side.relative_rounding, 0.0, source, loosened=True)
        return tolerance

    return widened


def _is_too_coarse(side: Printed, expected: Array, tolerance: Tolerance, limits: UnknownOpLimits) -> bool:
    """Whether the text has too few digits for the group of the smallest values."""
    counts = histogram.counts_of(expected)
    smallest = next((histogram.quantile_in(counts, group, 0.5) for group in histogram.groups_in(counts, limits)), 0.0)
    most = max(limits.printed_rtol, tolerance.rtol)
    return side.absolute_rounding > smallest * most or side.relative_rounding > most


def _of_pair(
    unjudged: Result, pair: Pair, context: Context, limits: UnknownOpLimits, x: Array | None
) -> tuple[Result, list[str]]:
    """The result and its worst elements. Tensors that agree have passed only if they could have disagreed."""
    result, worst = _judged(unjudged, pair, context, limits, x)
    may_have_vanished = not pair.actual.any()  # small values print as 0.000000 on both sides
    if pair.printed and not context.has_typed_tolerance and (result.symptoms or may_have_vanished):
        widened = replace(context, tolerance_for=_with_printing(context.tolerance_for, pair.printed))
        result, worst = _judged(unjudged, pair, widened, limits, x)
        tolerance = context.tolerance_for(result.dtype)
        coarse = [side for side in pair.printed if _is_too_coarse(side, pair.expected, tolerance, limits)]
        if coarse and not result.symptoms:
            why = f"the text's {coarse[0].digits} are too few to tell rounding from a bug; print more, or give --atol"
            return replace(result, verdict=Verdict.NOT_JUDGED, message=why), []
    with np.errstate(invalid="ignore"):
        if not result.symptoms and pair.actual.size and not np.isfinite(pair.actual).any():
            why = f"in {result.dtype} both sides are NaN or infinite throughout, so no value was compared"
            return replace(result, verdict=Verdict.NOT_JUDGED, message=why), []
    return result, worst


def _unpaired(unjudged: Result, lacking: Dump, other: Dump) -> Result:
    others = [repr(name) for name in lacking.tensors if name not in other.tensors]
    renamed = f"; it has {listed(others, 5)} instead" if others else ""
    message = f"{lacking.source} has no such output{renamed}"
    return unjudged.refuted(Symptom.OUTPUTS, message)


def _op_input(arguments: Namespace, layout: RawLayout, others: list[Saved]) -> Array | None:
    tensors = list(loading.open_saved(arguments.input).values()) if arguments.input else []
    loading.check_layout_is_used(layout, [*others, *tensors])
    if arguments.input and len(tensors) != 1:
        raise UsageError(f"{arguments.input} holds {len(tensors)} tensors; --input takes one")
    return loading.as_array(tensors[0], layout, arguments.input) if tensors else None


def _show(run: Run, worst: dict[str, list[str]]) -> None:
    out = terminal.console()
    not_passed = run.failures or [result for result in run.checks if result.verdict is Verdict.NOT_JUDGED]
    for result in not_passed[:_MOST_SHOWN]:
        out.print(failures.headline(result), style="bold red")
        facts = failures.under_label("worst", worst.get(result.id, []))
        if facts and not result.causes:
            facts.insert(0, failures.NO_KNOWN_CAUSE)
        for line in failures.details(result, None, facts):
            out.print(f"  {line}")
    if run.passed:
        for result in run.checks[:_MOST_SHOWN]:
            figures = f"the largest error is {result.max_error:.3g}, {result.used:.0%} of the tolerance"
            out.print(printable(f"pass  {result.id}: {figures}"))
    terminal.show_closing(run, out)


def main(arguments: Namespace) -> int:
    common.check_reports(arguments)
    table = tolerances.load(project.layers("tolerances", arguments.tolerances))
    precision = arguments.precision and dtypes.parse(arguments.precision)
    if precision and not dtypes.is_float(precision):
        raise UsageError(f"--precision takes a float dtype, not {precision}")
    terms = {term: getattr(arguments, term) for term in TERMS}
    tolerance_for = unknown_op.rows(table, terms, "the command line", precision)
    is_typed = any(value is not None for value in terms.values())
    context = Context(
        "", tolerance_for, attributes={"axis": -1}, has_typed_tolerance=is_typed, counts_nan=True, exact_word="expected"
    )

    dumps = (Dump(name, loading.open_saved(name)) for name in (arguments.actual, arguments.expected))
    actual, expected = pairing.with_one_name(*dumps)
    layout = common.layout_from(arguments)
    x = _op_input(arguments, layout, [*actual.tensors.values(), *expected.tensors.values()])
    run, worst = Run(rerun=None), {}
    for name in dict.fromkeys([*expected.tensors, *actual.tensors]):
        label = name or "tensor"
        result = Result(label, label, Path(arguments.actual).name, "")
        if name not in actual.tensors:
            result = _unpaired(result, actual, expected)
        elif name not in expected.tensors:
            result = _unpaired(result, expected, actual)
        else:
            pair = pairing.paired(name, actual, expected, layout)
            result = replace(result, dtype=pair.actual.dtype.name)
            result, worst[label] = _of_pair(result, pair, context, table.limits.unknown_op, x)
        run.checks.append(result)
    if precision and not any(dtypes.is_float(result.dtype or precision) for result in run.checks):
        raise UsageError("--precision chooses a tolerance for floats, and these tensors are integers; see --atol")
    run.incomplete = not any(result.elements for result in run.checks)
    common.write_reports(run, arguments)
    _show(run, worst)
    return run.exit_status
