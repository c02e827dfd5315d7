"""What users call from their own tests: `assert_close`, `check` and `run`."""

from __future__ import annotations

import math
import sys
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import Any

import numpy as np

from .catalog.case import attributes_in
from .checking.judge import Judge
from .config import project
from .config import tolerances as tolerance_files
from .config.tolerances import Tolerances
from .core import dtypes
from .core.errors import UsageError, unknown
from .core.outcome import Failure, Outcome
from .core.placement import PlacedNode
from .core.result import Result, never_judged
from .core.tensor import Array, Tensor
from .core.text import printable
from .core.tolerance import UnknownOpLimits
from .core.verdicts import Symptom, Verdict
from .diagnosis import patterns, reading
from .diagnosis.checks import diagnosed
from .findings.grouping import findings_in
from .judging import unknown_op
from .judging.assessment import assess
from .judging.outputs import Comparison, Context, Defect, compare_one
from .planning.expected import problem_of
from .planning.plan import Check, classes_of, graphs_of
from .planning.settings import Settings
from .planning.targets import Target
from .planning.validation import USER_KERNEL
from .reports import findings, terminal
from .reports.run import Run
from .running.cache import Cache
from .running.runner import Runner, Sample, Trial
from .worker import modules
from .worker.backend import Backend
from .worker.torch_tensors import from_torch, to_torch


def _array(tensor: Any) -> Array:
    torch = sys.modules.get("torch")
    if torch is not None and isinstance(tensor, torch.Tensor):
        tensor = tensor.detach().numpy(force=True) if tensor.is_complex() else dtypes.from_wire(from_torch(tensor))
    array = np.asarray(tensor)
    if not (array.dtype.kind in "biu" or array.dtype.name in dtypes.ALL_FLOATS):
        raise TypeError(f"cannot compare a {type(tensor).__name__} of dtype {array.dtype}")
    return array


@lru_cache(maxsize=8)
def _loaded(stamped: tuple[tuple[Path, bytes], ...]) -> Tolerances:
    return tolerance_files.load(path for path, _ in stamped)


def _tolerances(named: str | Path | None) -> Tolerances:
    paths = project.layers("tolerances", [Path(named)] if named else [])
    return _loaded(tuple((path, path.read_bytes() if path.is_file() else b"") for path in paths))


def _is_group(value: Any) -> bool:
    """A list of tensors, as opposed to a tensor written as a list of numbers."""
    return isinstance(value, (list, tuple)) and any(
        item is None or hasattr(item, "dtype") or isinstance(item, Mapping) or _is_group(item) for item in value
    )


def _large(actual: Any, expected: Any, scale: Any, limits: UnknownOpLimits) -> unknown_op.Large | None:
    if not all(hasattr(side, "shape") for side in (actual, expected)) or math.prod(actual.shape) < unknown_op.LARGE:
        return None
    if all(getattr(side, "is_cuda", False) for side in (actual, expected)) and actual.device == expected.device:
        got, wanted = actual, expected
        if scale is not None:
            scale = (scale if hasattr(scale, "is_cuda") else to_torch(Tensor.of(_array(scale)))).detach().to(got.device)
    else:
        got, wanted, scale = _array(actual), _array(expected), None if scale is None else _array(scale)
    return unknown_op.Large(got, wanted, limits, scale) if unknown_op.is_large(got, wanted) else None


def _compare(
    actual: Any, expected: Any, scale: Any, context: Context, limits: UnknownOpLimits, causes: list[str], path: str = ""
) -> list[Comparison]:
    label = f"{path}: " if path else ""
    keys: Sequence[Any] = ()
    if isinstance(actual, Mapping) and isinstance(expected, Mapping):
        keys = list(expected)
        problem = f"outputs {list(actual)}, expected {keys}" if actual.keys() != expected.keys() else ""
    elif all(isinstance(side, (list, tuple)) for side in (actual, expected)) and any(
        map(_is_group, (actual, expected))
    ):
        keys = range(len(expected))
        problem = f"{len(actual)} outputs, expected {len(expected)}" if len(actual) != len(expected) else ""
    elif any(side is None or isinstance(side, Mapping) or _is_group(side) for side in (actual, expected)):
        problem = "" if actual is expected else f"a {type(actual).__name__}, expected a {type(expected).__name__}"
    elif large := _large(actual, expected, scale, limits):
        comparison, tolerance = Comparison(label, large=large), context.tolerance_for(large.dtype)
        if not comparison.passes(context.tolerance_for):
            found = patterns.by_value(patterns.Mismatch(large.sample(tolerance), tolerance))
            causes += [f"{label}in a sample of the elements, {found.text}"] if found else []
        return [comparison]
    else:
        got, wanted = _array(actual), _array(expected)
        untyped = not hasattr(expected, "dtype") and got.dtype.kind != "b" and wanted.dtype.kind == "i"
        exact = unknown_op.standard(got, wanted, limits, None if scale is None else _array(scale), any_dtype=untyped)
        comparison = compare_one(got, exact, context, label)
        causes += reading.read([got], [exact], [comparison], context.tolerance_for).causes
        return [comparison]
    if problem:
        return [Comparison(label, Defect(Symptom.OUTPUTS, problem))]
    return [
        found
        for key in keys
        for found in _compare(actual[key], expected[key], scale, context, limits, causes, f"{path}[{key!r}]")
    ]


def assert_close(
    actual: Any,
    expected: Any,
    *,
    scale: Any = None,
    atol: float | None = None,
    rtol: float | None = None,
    stol: float | None = None,
    tolerances: str | Path | None = None,
) -> None:
    """Raises AssertionError unless `actual` is `expected` up to the rounding of `actual`'s dtype.

    Takes numpy, torch and TensorFlow tensors, or lists and dictionaries of them. `expected` may have a wider float
    dtype. `scale` is the size of the terms that were added up, for sums that cancel. Any of `atol`, `rtol` and `stol`
    replaces the dtype's whole row in tolerances.yaml, and those left out are 0.
    """
    __tracebackhide__ = True
    given = {"atol": atol, "rtol": rtol, "stol": stol}
    table = _tolerances(tolerances)
    tolerance_for = unknown_op.rows(table, given, "the call's arguments")
    causes: list[str] = []
    context = Context("", tolerance_for, has_typed_tolerance=any(value is not None for value in given.values()))
    comparisons = _compare(actual, expected, scale, context, table.limits.unknown_op, causes)
    found = assess(comparisons, tolerance_for, "expected")
    if found.symptoms:
        lines = [
            *(f"cause      {cause}" for cause in causes),
            *found.lines,
            *([f"tolerance  {found.tolerance}"] if found.tolerance else []),
        ]
        raise AssertionError("\n  ".join(["the tensors differ by more than rounding", *map(printable, lines)]))


@dataclass(frozen=True, repr=False)
class Report:
    """What `check` or `run` found. It is true if it passed, and prints as a diagnosis."""

    checks: list[Result]
    notes: Sequence[str] = ()

    @property
    def failures(self) -> list[Result]:
        return [result for result in self.checks if result.fails]

    @property
    def judged(self) -> bool:
        """Whether it was judged in full. A backend may be missing or lack the op, and an allowance may be too wide."""
        return not all(result.verdict.is_inconclusive for result in self.checks) and not never_judged(self.checks)

    @property
    def passed(self) -> bool:
        return self.judged and not self.failures

    def __bool__(self) -> bool:
        return self.passed

    def __repr__(self) -> str:
        parts = [terminal.summary(Run(self.checks, {}))]
        parts += (
            []
            if self.judged
            else [printable(result.message) for result in (never_judged(self.checks) or self.checks)[:1]]
        )
        for finding in findings_in(self.checks):
            parts.append(findings.title(finding))
            parts += [f"  {line}" for line in (findings.subtitle(finding), *findings.example_lines(finding, (), None))]
        return "\n".join([*parts, *self.notes])


class _UserKernel(Backend):
    """Stands for the user's function, which runs in their process: it may be a closure, or under a debugger."""

    name = USER_KERNEL
    format = "torch"


def _call(kernel: Callable[..., Any], sample: Sample, device: str) -> Outcome:
    arrays = sample.problem.operands(sample.inputs)
    operands = [None if array is None else to_torch(Tensor.of(array), device) for array in arrays]
    try:
        returned = kernel(*operands, **attributes_in(sample.problem.variant, sample.problem.dtype))
        outputs = returned if isinstance(returned, (tuple, list)) else [returned]
        asked = device.partition(":")[0]
        places = [getattr(getattr(output, "device", None), "type", "cpu") for output in outputs]
        nodes = [
            PlacedNode(f"output {index}", "", place, fallback=place != asked) for index, place in enumerate(places)
        ]
        return Outcome([_array(output).copy() for output in outputs], nodes)
    except Exception as error:  # the user's kernel can raise anything
        return Outcome(failure=Failure(Verdict.ERROR, modules.describe(error)))


def _suite(name: str) -> str:
    if name not in ("quick", "full"):
        raise unknown("suite", name, ("quick", "full"))
    return name


def check(
    op: str,
    kernel: Callable[..., Any],
    dtype: Any = "float32",
    *,
    device: Any = "cpu",
    suite: str = "quick",
    seed: int = 0,
    where: Mapping[str, Any] | None = None,
    tolerances: str | Path | None = None,
) -> Report:
    """Runs a torch function through every variant and input class of an op's case.

    `kernel` gets the tensors by position and the attributes by keyword; `opdiff list OP` shows them. `dtype` is one
    dtype or a list. `where={"approximate": "tanh"}` keeps the variants with those attribute values. The tensors
    are on `device`, and an output that is elsewhere is a `fallback`.
    """
    settings = Settings(tolerance_files=[Path(tolerances)] if tolerances else [])
    case = settings.catalog.case(op)
    names = [dtypes.parse(one) for one in (dtype if isinstance(dtype, (list, tuple)) else [dtype])]
    for key, value in (where or {}).items():
        values = [variant.attributes[key] for variant in case.variants if key in variant.attributes]
        if not values:
            raise unknown(f"attribute of {op}", key, case.variants[0].attributes)
        if value not in values:
            raise unknown(f"value of {key}", value, dict.fromkeys(map(str, values)))
    graphs = [
        (variant, name)
        for variant, name in graphs_of(case, _suite(suite) == "full", names)
        if all(key in variant.attributes and variant.attributes[key] == value for key, value in (where or {}).items())
        # What torch cannot express is not asked of a torch function, unless torch has no such op at all.
        and (case.builder("torch", variant) or not case.torch.builders)
    ]
    for name in set(names) - {name for _, name in graphs}:
        raise UsageError(
            f"{op} has no {suite} variant in {name}{f' where {where}' if where else ''}; see opdiff list {op}"
        )
    judge, target, results = Judge(settings.tolerances), Target(USER_KERNEL, _UserKernel), []
    for variant, name in graphs:
        problem = problem_of(case, variant, name)
        for input_class in classes_of(variant, name):
            sample = Sample(problem, problem.inputs(input_class, seed))
            planned = Check(case, variant, input_class, name, target, seed)
            results.append(diagnosed(Trial(planned, sample, _call(kernel, sample, str(device))), judge))
    return Report(results, settings.notes())


def run(op: str, backend: str, dtype: Any = None, *, suite: str = "quick", seed: int = 0) -> Report:
    """Runs an op, a glob or a check id on a backend, as `opdiff run` does."""
    listed = dtype if isinstance(dtype, (list, tuple)) else [] if dtype is None else [dtype]
    settings = Settings([backend], [dtypes.parse(one) for one in listed], _suite(suite), [seed])
    judge = Judge(settings.tolerances, settings.known_issues)
    with Runner(cache=Cache.of_user()) as runner:
        return Report([diagnosed(trial, judge) for trial in runner.trials(settings.select([op]))], settings.notes())
