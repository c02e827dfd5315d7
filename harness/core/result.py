"""The judged outcome of one check, as reports show and store it."""

from __future__ import annotations

import math
import sys
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

from . import dtypes
from .check_id import LIBRARY_SUITES, CheckId, suite_of
from .coverage import Coverage, verdict_of
from .outcome import Failure
from .placement import PlacedNode
from .tolerance import Tolerance
from .verdicts import Symptom, Verdict

Point = tuple[float, float, float]
"""One element's error, the magnitude that rtol multiplies, and its scale."""


@dataclass(frozen=True, slots=True)
class Witnesses:
    """The elements of one output that can be the worst: under any tolerance, one of these is."""

    dtype: str
    symptom: Symptom
    points: tuple[Point, ...]
    slacks: tuple[float, ...] = ()
    """What the device's arithmetic adds to each point's allowance, if it adds anything."""

    @property
    def slack_of_each(self) -> tuple[float, ...]:
        return self.slacks or (0.0,) * len(self.points)

    def used(self, tolerance: Tolerance) -> float:
        """The largest error as a share of its allowance under this tolerance."""
        shares = []
        for (error, magnitude, scale), slack in zip(self.points, self.slack_of_each):
            allowance = tolerance.atol + tolerance.rtol * magnitude + tolerance.stol * scale + slack
            shares.append(error / allowance if allowance else math.inf)
        return min(max(shares, default=0.0), sys.float_info.max)


@dataclass(frozen=True, slots=True)
class Evidence:
    firm: tuple[tuple[Symptom, str], ...]
    """What is wrong whatever the tolerance."""
    witnesses: tuple[Witnesses, ...]


@dataclass(frozen=True, slots=True)
class Picture:
    """Enough of a wrong output to draw it."""

    across: str
    points: tuple[tuple[float | None, float | None, float, bool], ...]
    """A sample of (input or exact value, error, allowance, is wrong). None stands for what is not finite."""
    shape: tuple[int, ...]
    rows: tuple[str, ...]
    """A coarse map: each digit is a block's share of wrong elements, from 0 to 9."""


@dataclass(frozen=True, slots=True)
class Extent:
    """How much of an output is wrong, in the measures by which a known issue is bounded."""

    share: float
    """The share of the elements that are wrong, NaNs and infinities included."""
    gross_share: float
    """The share of the values that are off by half their size or more. It is 1 for zeros, and near 1 for garbage."""
    integer_error: float
    """The largest difference between integers."""
    out_of_range: bool
    """Some finite error is more than twice the largest exact value."""

    @classmethod
    def uncounted(cls, before: Extent | None) -> Extent:
        """The extent under a tighter tolerance than the one it was measured under: any element may now be wrong."""
        return replace(before or cls(0.0, 0.0, 0.0, out_of_range=False), share=1.0)

    def worst_of(self, other: Extent | None) -> Extent:
        """The worse of two outputs in each measure, so that a large right output cannot dilute a small wrong one."""
        if other is None:
            return self
        return Extent(
            max(self.share, other.share),
            max(self.gross_share, other.gross_share),
            max(self.integer_error, other.integer_error),
            self.out_of_range or other.out_of_range,
        )


@dataclass(frozen=True, slots=True)
class Result:
    id: str
    op: str
    backend: str
    dtype: str
    verdict: Verdict = Verdict.NOT_JUDGED
    seed: int = 0
    known_issue: str | None = None
    message: str = ""
    symptoms: tuple[Symptom, ...] = ()
    tolerance: Tolerance | None = None
    used: float = 0.0
    """The largest error as a share of its allowance."""
    max_error: float = 0.0
    max_ulps: float = 0.0
    mismatched: int | None = 0
    """None after a saved result is judged again under another tolerance."""
    elements: int = 0
    precision: str = ""
    """The float types that the kernels were given, joined by '+'; empty where that is not known."""
    device: str = ""
    nodes: tuple[PlacedNode, ...] = ()
    """One node for each combination of op, device, precision and note."""
    saturated: int = 0
    versions: Mapping[str, str] = field(default_factory=dict)
    runs_as: str | None = None
    """For a named backend, the one that it stands for."""
    against: str | None = None
    against_runs_as: str | None = None
    blame: str | None = None
    """With `against`: which side the float64 reference finds wrong: backend, against, both or neither."""
    bit_exact: bool = False
    required: bool = False
    seconds: float = 0.0
    evidence: Evidence | None = None
    causes: tuple[str, ...] = ()
    picture: Picture | None = None
    extent: Extent | None = None
    """None if no element is wrong, or if they were not measured."""
    patterns: tuple[str, ...] | None = None
    """The patterns among `causes`. None if they were not looked for."""
    partly_diagnosed: bool = False
    """Only some patterns were looked for."""
    exceeds: str | None = None
    """A known issue that lists this check, and the bound of it that this failure breaks."""
    sides: Sides | None = None
    own_fault: bool = False
    """The error is in opdiff's own code, so it is no finding about the backend."""
    coverage: Coverage | None = None
    """None if the backend gave no outputs, or if it is not known."""
    arithmetic: tuple[str, ...] | None = None
    """The names of the device's arithmetic. None if they are not known."""
    narrowed_to: str | None = None
    """The narrower type as which the outputs were judged, since the device computes in that."""
    used_by: tuple[str, ...] = ()
    """For a check that was made from a model, the names of the nodes that it stands for."""

    @property
    def lacks_a_kernel(self) -> bool:
        """Whether the device did not take the graph, in a way that fails nothing."""
        is_a_known_fallback = self.verdict is Verdict.FALLBACK and self.known_issue is not None and not self.symptoms
        return is_a_known_fallback or not self.verdict.ran

    @property
    def was_judged(self) -> bool:
        return not (self.verdict.is_inconclusive or self.lacks_a_kernel)

    @property
    def is_outside_domain(self) -> bool:
        return self.verdict is Verdict.NOT_JUDGED and self.coverage is not None and self.coverage.is_outside_domain

    @property
    def check_id(self) -> CheckId | None:
        return CheckId.parse(self.id)

    def concluded(self, coverage: Coverage, is_wrong: bool, message: str = "") -> Result:
        """This result with the verdict that the coverage earns. Nothing else makes a pass."""
        verdict = verdict_of(coverage, is_wrong)
        if verdict is Verdict.NOT_JUDGED:
            message = message or coverage.shortfall or ""
        return replace(self, verdict=verdict, coverage=coverage, message=message)

    def failed(self, failure: Failure) -> Result:
        return replace(self, verdict=failure.verdict, message=failure.message, own_fault=failure.own_fault)

    def refuted(self, symptom: Symptom, message: str, used: float = 0.0) -> Result:
        """This result with a fault that was found without comparing its outputs."""
        return replace(self, verdict=Verdict.MISMATCH, symptoms=(symptom,), message=message, used=used)

    @property
    def labels(self) -> tuple[str, ...]:
        return (self.backend, self.runs_as) if self.runs_as else (self.backend,)

    @property
    def by_backend(self) -> tuple[Result, ...]:
        """What the reference says of each backend that took part."""
        return (self.sides.backend, self.sides.other) if self.sides else (self,)

    @property
    def fails(self) -> bool:
        """Whether it fails the run."""
        if self.verdict is Verdict.UNAVAILABLE:
            return self.required
        return self.verdict.wrong and self.known_issue is None

    @property
    def other_precision(self) -> str:
        """The precision that ran, if the dtype under test was not part of it."""
        wanted = self.dtype.removeprefix("q")
        differs = dtypes.has_tolerance(self.dtype) and wanted not in self.precision.split("+")
        return self.precision if differs else ""


@dataclass(frozen=True, slots=True)
class Sides:
    """The three comparisons behind a check against another backend."""

    pair: Result
    """The backend against the other one."""
    backend: Result
    """The backend against the reference."""
    other: Result
    """The other one against the reference."""


def _graph_and_op(check: CheckId) -> tuple[str, str]:
    return str(replace(check, part=check.variant)), f"{check.subject} on {check.backend}"


def scopes_judged_by(result: Result) -> tuple[str, ...]:
    """The graph and the op of a check that has a verdict."""
    check = result.check_id
    return _graph_and_op(check) if check and check.is_of_an_op and not result.verdict.is_inconclusive else ()


def scope_needed_by(unjudged: Result) -> str:
    """An unjudged check is excused if another input class judged its graph.

    Any judged check of its op on that backend is enough if the format defines none of its values, the device excludes
    its inputs, or its sample is borrowed.
    """
    check = unjudged.check_id
    if check is None or not check.is_of_an_op:
        return unjudged.id
    graph, op = _graph_and_op(check)
    is_undefined = unjudged.coverage is not None and unjudged.coverage.is_undefined
    return op if suite_of(check.part) in LIBRARY_SUITES or unjudged.is_outside_domain or is_undefined else graph


def never_judged(results: Sequence[Result]) -> list[Result]:
    """The results that keep a run from passing though they are not wrong."""
    open_results = [result for result in results if result.verdict is Verdict.NOT_JUDGED]
    ops = {result.op for result in open_results}
    judged = {scope for result in results if result.op in ops for scope in scopes_judged_by(result)}
    return [result for result in open_results if scope_needed_by(result) not in judged]
