"""From measured errors to overrides in tolerances.yaml: the tightest, unless that lets a seeded fault through."""

from __future__ import annotations

import json
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from ...config.editing import with_entries
from ...config.tolerances import Entry, Tolerances
from ...core import dtypes
from ...core.result import Result
from ...core.tensor import Array
from ...core.text import counted, rounded_up, shortened
from ...core.tolerance import TERMS, Tolerance
from ...core.verdicts import Verdict
from ..case import Case
from ..verdict import Judge
from . import faults


@dataclass
class MeasuredErrors:
    """The errors of one op on one backend, in outputs of one dtype."""

    op: str
    backend: str
    dtype: str
    points: list[Array] = field(default_factory=list)
    seeds: set[int] = field(default_factory=set)
    under_test: set[str] = field(default_factory=set)
    labels: tuple[str, ...] = ()
    inexcusable: str = ""
    """A failure that no tolerance excuses."""


@dataclass(frozen=True)
class Proposal:
    op: str
    backend: str
    dtype: str
    values: Mapping[str, float]
    """Empty if no change is proposed."""
    reason: str
    looks_like_a_bug: bool = False
    loosens: bool = False
    """Checks fail, and only a looser tolerance would pass them. It has `values` only if that was asked for."""

    @property
    def entry(self) -> Entry:
        return Entry(
            self.values,
            where="proposed",
            dtype=(self.dtype,),
            op=(self.op,),
            backend=(self.backend,),
            reason=self.reason,
            is_override=True,
            in_steps=self.dtype in dtypes.QUANTIZED,
        )


class Measurements:
    def __init__(self, judge: Judge) -> None:
        self.judge = judge
        self.groups: dict[tuple[str, str, str], MeasuredErrors] = {}
        self.backends: set[str] = set()
        """The backends that ran any check."""

    def _group(self, result: Result, dtype: str) -> MeasuredErrors:
        key = (result.op, result.backend, dtype)
        return self.groups.setdefault(key, MeasuredErrors(*key, labels=result.labels))

    def add(self, result: Result) -> None:
        """Leaves out what a known issue covers: a bug's errors must not set a tolerance."""
        if result.verdict.ran:
            self.backends.add(result.backend)
        if not result.verdict.ran or result.against or self.judge.known_issues.lists(result):
            return
        evidence = result.evidence
        if (evidence and evidence.firm) or not (result.verdict.agrees or result.verdict is Verdict.MISMATCH):
            group = self._group(result, result.dtype)
            group.inexcusable = group.inexcusable or f"{result.id}: {shortened(result.message, 200)}"
        for witnesses in evidence.witnesses if evidence else ():
            group = self._group(result, result.dtype if result.dtype in dtypes.QUANTIZED else witnesses.dtype)
            points = np.array(witnesses.points).reshape(-1, 3)
            points[:, 0] -= witnesses.slack_of_each  # a tolerance need not cover what the arithmetic does
            group.points.append(points)
            group.seeds.add(result.seed)
            group.under_test.add(result.narrowed_to or result.dtype)


def tightest(points: Array, current: Tolerance, dtype: str, headroom: float) -> dict[str, float]:
    """The terms to change. stol moves where it can, since atol and rtol stand for the dtype's own rounding."""
    error, magnitude, scale = points.T
    with np.errstate(all="ignore"):
        own = current.atol + current.rtol * magnitude
        over = error > own + current.stol * scale
        if not over.any():
            least = dtypes.limits("float64" if dtype == "float64" else "float32").eps  # one ulp of the accumulator
            stol = rounded_up(min(((headroom * error - own) / scale)[scale > 0].max(initial=least), 1.0))
            return {"stol": stol} if (scale > 0).any() and stol <= 0.75 * current.stol else {}
        excess = error - own
        needs = {
            "stol": (excess / scale)[over & (scale > 0)],
            "rtol": (error / magnitude)[over & (scale == 0) & (magnitude > 0)],
            "atol": error[over & (scale == 0) & (magnitude == 0)],
        }
        return {term: rounded_up(min(headroom * need.max(), 1e300)) for term, need in needs.items() if need.size}


def _faults_let_through(
    attempts: Iterable[faults.Attempt], output_dtype: str, current: Tolerance, looser: Tolerance
) -> list[str]:
    """The seeded faults that the looser tolerance passes where the current one catches them.

    A fault must stay caught in each variant, and on that variant's first, ordinary, inputs if it is caught on those. It
    is not enough that some odd input still shows it: the backend's real inputs are ordinary ones.
    """
    still_caught: set[tuple[str, str]] = set()
    lost: set[tuple[str, str]] = set()
    lost_on_ordinary_inputs: set[tuple[str, str]] = set()
    for attempt in attempts:
        relevant = [
            comparison
            for comparison in attempt.comparisons
            if comparison.errors is None or current.in_steps or comparison.errors.dtype == output_dtype
        ]
        caught_now = not all(comparison.passes(lambda _: current) for comparison in relevant)
        caught_then = not all(comparison.passes(lambda _: looser) for comparison in relevant)
        if caught_then:
            still_caught.add((attempt.fault, attempt.variant))
        elif caught_now and attempt.is_ordinary:
            lost_on_ordinary_inputs.add((attempt.fault, attempt.variant))
        elif caught_now:
            lost.add((attempt.fault, attempt.variant))
    return sorted({fault for fault, _ in lost_on_ordinary_inputs | (lost - still_caught)})


def _propose(
    group: MeasuredErrors, tolerances: Tolerances, case: Case | None, headroom: float, loosen: bool
) -> Proposal | None:
    def refusal(reason: str) -> Proposal:
        return Proposal(group.op, group.backend, group.dtype, {}, reason, looks_like_a_bug=True)

    current = tolerances.find(group.op, group.labels, group.dtype)
    if group.inexcusable:
        return refusal(f"no tolerance excuses {group.inexcusable}")
    values = tightest(np.concatenate(group.points), current, group.dtype, headroom)
    if not values:
        return None
    needs = ", ".join(f"{term} {value:g}" for term, value in values.items())
    reason = f"measured on {counted(len(group.seeds), 'seed')}, with {headroom:g}x headroom"
    if all(values.get(term, 0.0) <= getattr(current, term) for term in TERMS):
        return Proposal(group.op, group.backend, group.dtype, values, reason)
    if case is None:
        return refusal(f"it needs {needs}, and without its case no seeded fault can be tried; pass --cases")
    looser = replace(current, **values)  # type: ignore[arg-type]
    by_dtype = (faults.attempts(case, dtype, True, tolerances.limits) for dtype in group.under_test)
    through = [name for attempts in by_dtype for name in _faults_let_through(attempts, group.dtype, current, looser)]
    if through:
        return refusal(f"it needs {needs}, which would let these faults through: {', '.join(dict.fromkeys(through))}")
    if not loosen:
        return Proposal(group.op, group.backend, group.dtype, {}, f"it needs {needs}", loosens=True)
    return Proposal(group.op, group.backend, group.dtype, values, f"LOOSER: {reason}", loosens=True)


def propose(measurements: Measurements, cases: Mapping[str, Case], headroom: float, loosen: bool) -> Iterator[Proposal]:
    """A backend's name also matches it with options, so each proposal is in force when the next is weighed."""
    tolerances = measurements.judge.tolerances
    for _, group in sorted(measurements.groups.items()):
        proposal = _propose(group, tolerances, cases.get(group.op), headroom, loosen)
        if proposal:
            yield proposal
            if proposal.values:
                tolerances = replace(tolerances, entries=[*tolerances.entries, proposal.entry])


def _scalar(text: str) -> str:
    return text if re.fullmatch(r"[a-z]\w*", text) and text not in ("true", "false", "null") else json.dumps(text)


def _terms(entry: Entry) -> list[str]:
    return ["steps"] if entry.in_steps else list(entry.values)


def _flow(entry: Entry) -> str:
    fields = {"op": _scalar(entry.op[0]), "backend": _scalar(entry.backend[0]), "dtype": entry.dtype[0]}
    for term, value in zip(_terms(entry), entry.values.values()):
        fields[term] = f"{value:.1e}"
    fields["reason"] = _scalar(entry.reason)
    return "{" + ", ".join(f"{key}: {value}" for key, value in fields.items()) + "}"


def _without_earlier_proposal(text: str, entry: Entry) -> str:
    """Drops the line that an earlier tuning wrote for the same check and terms, unless someone has added to it."""
    start = re.escape(_flow(entry).partition(f", {_terms(entry)[0]}: ")[0])
    terms = "".join(rf", {term}: [\d.e+-]+" for term in _terms(entry))
    return re.sub(
        rf'^ *- {start}{terms}, reason: "(LOOSER: )?measured on [^"\n]*"\}}(\r?\n|\Z)', "", text, flags=re.MULTILINE
    )


def with_overrides(text: str, entries: Sequence[Entry]) -> str:
    """The entries go last, where they win."""
    for entry in entries:
        text = _without_earlier_proposal(text, entry)
    return with_entries(text, "overrides", [_flow(entry) for entry in entries])
