"""Groups failed checks into findings.

Checks that show one tested pattern on one backend are one finding, whatever their ops. The others are grouped by how
they fail, and their finding says only that.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import TypeVar

from ..core import dtypes
from ..core.result import Result
from ..core.text import listed, shortened
from ..core.verdicts import Pattern, Symptom, Verdict
from ..judge import messages
from .harm import Harm, harm_of, harm_of_inputs, input_class, is_imprecise

T = TypeVar("T")
K = TypeVar("K", bound=Hashable)

_MOSTLY = 0.5
_PATTERN_CAUSES = {
    Pattern.ZEROS: "the output is all zeros",
    Pattern.CONSTANT: "the output is one constant",
    Pattern.INPUT_UNCHANGED: "the output is the input, unchanged",
    Pattern.HALF_SUMS: "sums are kept in half precision",
    Pattern.ONE_PASS_VARIANCE: "the variance is taken in one pass, and cancels when the mean is large",
    Pattern.NARROWED: "values pass through a narrower type",
    Pattern.LOST_NAN: "NaN is lost",
    Pattern.SPECIAL_INPUTS: "NaN or infinite inputs give wrong results",
    Pattern.SUBNORMALS: "subnormals are flushed to zero",
    Pattern.TIE: "ties are broken differently",
    Pattern.RESIZED: "the output is cut or padded",
    Pattern.MISPLACED: "right values are in the wrong places",
    Pattern.TAIL: "the tail past a multiple of the vector width is wrong",
    Pattern.SATURATED: "the output saturates",
    Pattern.FACTOR: "the output is off by a constant factor",
    Pattern.OFFSET: "the output is off by a constant",
    Pattern.ATTRIBUTE: "the output is right for another value of {}",
    Pattern.FAULT: "the output matches the seeded fault {}",
    Pattern.LAYOUT: "the output is wrong for inputs that are not contiguous or not aligned",
    Pattern.UNWRITTEN: "part of the output is never written",
    Pattern.STALE: "a second call gives the first one's result",
    Pattern.CONTRACT: "the errors fit {}",
    Pattern.EXPORT: "torch's exporter writes a graph that computes something else",
}
_SYMPTOM_CAUSES = {
    Symptom.REFERENCE: "the reference's own gradient is wrong",
    Symptom.INPUT_CHANGED: "an input is changed",
    Symptom.OVERWRITTEN: "the next call overwrites the result",
    Symptom.UNSTEADY: "other bits for the same inputs",
    Symptom.BIAS: "errors that lean to one side",
    Symptom.GRAPH: "a change in the graph",
    Symptom.STORED: "another output than the stored one",
    Symptom.OUTPUTS: "the wrong number of outputs",
    Symptom.DTYPE: "the wrong dtype",
    Symptom.SHAPE: "the wrong shape",
    Symptom.PADDED: "a padded output",
    Symptom.SELECTION: "a selection that the op does not allow",
    Symptom.INF: "infinity where the result is finite",
    Symptom.NAN: "NaN where the result is a number",
    Symptom.VALUE: "wrong values",
    Symptom.LOST_INF: "a lost infinity",
    Symptom.LOST_NAN: "a lost NaN",
}
"""A check with several symptoms is grouped by the first of them here."""


@dataclass(frozen=True)
class Finding:
    """The checks of one backend that fail for one reason, the most telling one first."""

    harm: Harm
    pattern: str | None
    results: Sequence[Result]

    @property
    def example(self) -> Result:
        return self.results[0]

    @property
    def cause(self) -> str:
        if self.pattern:
            return _PATTERN_CAUSES[Pattern.of(self.pattern)].format(self.pattern.partition(":")[2])
        if self.harm is Harm.FALLBACK:
            return "nodes fall back from the device asked for"
        if not self.harm.is_wrong_output:
            return f"{self.example.verdict}: {shortened(' '.join(self.example.message.split()), 150)}"
        if self.harm is Harm.PRECISION:
            return f"errors beyond rounding in {listed(self.dtypes, 2)}"
        symptom = _SYMPTOM_CAUSES[_main_symptom(self.results)]
        if self.harm is Harm.ORDINARY:
            return symptom
        return f"{symptom}, on {listed(map(input_class, self.results), 4)} inputs"

    @property
    def ops(self) -> list[str]:
        return list(dict.fromkeys(result.op for result in self.results))

    @property
    def backends(self) -> list[str]:
        return list(dict.fromkeys(result.backend for result in self.results))

    @property
    def dtypes(self) -> list[str]:
        return list(dict.fromkeys(result.dtype for result in self.results))

    @property
    def model_nodes(self) -> list[str]:
        return list(dict.fromkeys(name for result in self.results for name in result.used_by))

    @property
    def confirmed(self) -> int:
        """How many of the checks show the pattern themselves. The others fail alike, in the same op and dtype."""
        return sum(self.pattern in _patterns(result) for result in self.results)


def grouped_by(items: Iterable[T], key: Callable[[T], K]) -> dict[K, list[T]]:
    groups: dict[K, list[T]] = {}
    for item in items:
        groups.setdefault(key(item), []).append(item)
    return groups


def _is_ops_own(pattern: str) -> bool:
    return Pattern.of(pattern) in (Pattern.ATTRIBUTE, Pattern.FAULT, Pattern.CONTRACT, Pattern.EXPORT)


def _patterns(result: Result) -> list[str]:
    """A check's patterns, without the details in which checks of one cause differ, such as a factor's last digit."""
    found = result.patterns or ()
    return [pattern if _is_ops_own(pattern) else str(Pattern.of(pattern)) for pattern in found]


def backend_name(result: Result) -> str:
    """The name of the result's backend, without its options."""
    return result.backend.partition(":")[0]


def _main_symptom(results: Sequence[Result]) -> Symptom:
    firsts = (next((one for one in _SYMPTOM_CAUSES if one in result.symptoms), Symptom.VALUE) for result in results)
    return Counter(firsts).most_common(1)[0][0]


def _main_pattern(result: Result, counts: Counter[str]) -> str | None:
    """The pattern of this check that most of its op's checks share. A seeded fault counts only if nothing else fits."""
    patterns = _patterns(result)
    general = [pattern for pattern in patterns if Pattern.of(pattern) is not Pattern.FAULT]
    return max(general or patterns, key=counts.__getitem__, default=None)


def _harms_within_op(results: Sequence[Result]) -> dict[Harm, list[Result]]:
    """An op that errs on ordinary values does so in its checks with large or special ones too, for the same reason."""
    on_ordinary_values = [result for result in results if harm_of(result) is Harm.ORDINARY]
    ordinary = {(result.dtype, symptom) for result in on_ordinary_values for symptom in result.symptoms}
    loses_precision = any(harm_of(result) is Harm.PRECISION for result in results)

    def harm(result: Result) -> Harm:
        if any((result.dtype, symptom) in ordinary for symptom in result.symptoms):
            return Harm.ORDINARY
        return Harm.PRECISION if loses_precision and is_imprecise(result) else harm_of(result)

    return grouped_by(results, harm)


def _clusters_of_op(results: Sequence[Result]) -> Iterator[Finding]:
    """The checks of one op that fail alike, in no special order."""
    counts = Counter(pattern for result in results for pattern in _patterns(result))
    for harm, alike in _harms_within_op(results).items():
        by_pattern = grouped_by(alike, lambda result: _main_pattern(result, counts))
        unexplained = by_pattern.pop(None, [])
        if len(by_pattern.get(Pattern.CONSTANT, ())) < len(unexplained):  # on some inputs any fault can give a constant
            unexplained += by_pattern.pop(Pattern.CONSTANT, [])
        explained = sorted(by_pattern.items(), key=lambda item: -len(item[1]))
        rest: list[Result] = []
        for result in unexplained:
            home = next((checks for _, checks in explained if _fails_like(result, checks)), rest)
            home.append(result)
        yield from (Finding(harm, pattern, checks) for pattern, checks in explained)
        yield from (Finding(harm, None, checks) for checks in grouped_by(rest, _kind_of_symptom).values())


def _kind_of_symptom(result: Result) -> Symptom:
    """A wrong value, a wrong infinity and a wrong NaN count as one kind: an overflow gives all three."""
    symptom = _main_symptom([result])
    return Symptom.VALUE if symptom in (Symptom.INF, Symptom.NAN) else symptom


def _fails_like(result: Result, others: Sequence[Result]) -> bool:
    """A pattern does not show in every check that has its cause: the values may be too few, or too noisy."""
    return any(result.dtype == other.dtype and result.symptoms == other.symptoms for other in others)


def _only_in_halves(results: Sequence[Result]) -> bool:
    return all(result.dtype in dtypes.HALVES for result in results)


@dataclass(frozen=True)
class _FindingKey:
    """Clusters of different ops are one finding if they agree in this. A field that is None does not matter."""

    pattern: str | None = None
    harm: Harm | None = None
    op: str | None = None
    symptom: Symptom | None = None
    input_classes: frozenset[str] | None = None
    only_in_halves: bool | None = None


def _finding_key(cluster: Finding) -> _FindingKey:
    results, harm, op = cluster.results, cluster.harm, cluster.example.op
    if cluster.pattern:
        return _FindingKey(pattern=cluster.pattern, op=op if _is_ops_own(cluster.pattern) else None)
    classes = frozenset(map(input_class, results))
    symptom, in_halves = _main_symptom(results), _only_in_halves(results)
    if harm is Harm.PRECISION:
        return _FindingKey(harm=harm, only_in_halves=in_halves)
    if harm is Harm.LARGE:
        return _FindingKey(harm=harm, symptom=symptom, input_classes=classes, only_in_halves=in_halves)
    if harm is Harm.SPECIAL and classes == {"subnormal"}:
        return _FindingKey(harm=harm, input_classes=classes)
    if harm is Harm.SPECIAL:
        return _FindingKey(harm=harm, symptom=symptom)
    return _FindingKey(harm=harm, symptom=symptom, op=op)


def _most_telling_first(results: Iterable[Result], pattern: str | None = None) -> list[Result]:
    def rank(result: Result) -> tuple[bool, int, int, bool, float]:
        lacks_pattern = pattern is not None and pattern not in _patterns(result)
        is_half = result.dtype in dtypes.HALVES
        wrong_share = (result.mismatched or 0) / max(result.elements, 1)
        return lacks_pattern, harm_of(result).rank, harm_of_inputs(result).rank, is_half, -wrong_share

    return sorted(results, key=rank)


def _wrong_outputs(mismatches: Sequence[Result]) -> Iterator[Finding]:
    by_op = grouped_by(mismatches, lambda result: result.op)
    clusters = [cluster for results in by_op.values() for cluster in _clusters_of_op(results)]
    for kin in grouped_by(clusters, _finding_key).values():
        harm = min((cluster.harm for cluster in kin), key=lambda harm: harm.rank)
        pattern = kin[0].pattern
        results = _most_telling_first((result for cluster in kin for result in cluster.results), pattern)
        yield Finding(harm, pattern, results)


def _of_backend(failures: Sequence[Result]) -> Iterator[Finding]:
    yield from _wrong_outputs([result for result in failures if harm_of(result).is_wrong_output])
    if fallbacks := [result for result in failures if harm_of(result) is Harm.FALLBACK]:
        yield Finding(Harm.FALLBACK, None, fallbacks)
    errors = [result for result in failures if harm_of(result) in (Harm.NO_RESULT, Harm.OWN_FAULT)]
    for alike in grouped_by(errors, lambda result: (result.verdict, messages.signature(result))).values():
        results = _most_telling_first(alike)
        yield Finding(harm_of(results[0]), None, results)


def _rank(finding: Finding) -> tuple[int, bool, bool, int]:
    is_gross = any(result.extent and result.extent.gross_share > _MOSTLY for result in finding.results)
    return finding.harm.rank, _only_in_halves(finding.results), not is_gross, -len(finding.results)


def findings_in(results: Iterable[Result]) -> list[Finding]:
    """The findings among the results that fail the run, worst first. A missing backend is none."""
    failures = [result for result in results if result.fails and result.verdict is not Verdict.UNAVAILABLE]
    found = [finding for own in grouped_by(failures, backend_name).values() for finding in _of_backend(own)]
    return sorted(found, key=_rank)
