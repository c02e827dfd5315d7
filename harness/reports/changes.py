"""What changed between two runs."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from enum import StrEnum

from ..core.result import Result
from ..core.text import shortened
from ..core.verdicts import Pattern, Symptom, Verdict
from ..diagnosis.findings import backend_name
from ..judge import messages

_GROWTH = 2.0
_FAILURE_GROWTH = 1.25
_MANY_MORE = 0.5
_NOTICEABLE = 0.05
"""Below this share of its tolerance, an error's growth is noise."""


class ChangeKind(StrEnum):
    NEW_FAILURE = "new failures"
    FAILURE_GREW = "failures that grew"
    NO_LONGER_RUNS = "no longer run"
    PLACEMENT = "changed placement or precision"
    ERROR_GREW = "error grew, and still passes"
    FIXED = "fixed"
    SHOWS_NOTHING = "run, and show nothing on these inputs"
    NEW = "run for the first time"

    @property
    def is_regression(self) -> bool:
        return self in (ChangeKind.NEW_FAILURE, ChangeKind.FAILURE_GREW, ChangeKind.NO_LONGER_RUNS)


@dataclass(frozen=True)
class Change:
    kind: ChangeKind
    id: str
    detail: str


def _state(result: Result | None) -> str:
    if result is None:
        return "not in the run"
    return result.verdict + (f" ({', '.join(result.symptoms)})" if result.symptoms else "")


def _ran_as(result: Result) -> str:
    return " in ".join(filter(None, (result.device, result.precision))) or "unknown"


def _another_failure(old: Result, new: Result) -> str | None:
    """How a failure with the same verdict and symptoms is no longer the same failure."""
    before, after = (set(result.patterns or ()) for result in (old, new))
    if old.patterns is not None and (after - before) & {Pattern.ZEROS, Pattern.CONSTANT}:
        return "the output is now one constant"
    if old.extent and new.extent and new.extent.gross_share > old.extent.gross_share + _MANY_MORE:
        return f"the share of gross errors: {old.extent.gross_share:.3g} -> {new.extent.gross_share:.3g}"
    if old.seed != new.seed:
        return None
    if new.verdict is not Verdict.FALLBACK and not new.symptoms and messages.signature(old) != messages.signature(new):
        return f"another error: {shortened(new.message, 200)}"
    if {Symptom.SHAPE, Symptom.DTYPE, Symptom.OUTPUTS} & set(new.symptoms):
        lost_its_pattern = bool(before) and new.patterns is not None and not before & after
        if lost_its_pattern or old.message != new.message:
            return f"another output: {shortened(new.message, 200)}"
    return None


def _measures(old: Result, new: Result) -> Iterator[tuple[str, float, float]]:
    """The name, old value and new value of each measure of size that both failures have."""
    if new.used > 1:
        yield "the largest error", old.max_error, new.max_error
    if not (old.tolerance and new.tolerance) or old.tolerance.same_numbers(new.tolerance):
        yield "the worst error, in allowances", max(old.used, 1), new.used
        if old.mismatched is not None and new.mismatched is not None:
            yield "wrong elements", old.mismatched, new.mismatched
    if old.extent and new.extent:
        yield "the largest error in an integer", old.extent.integer_error, new.extent.integer_error


def _growth(old: Result, new: Result) -> str | None:
    """How a failure has become worse. Sizes are compared only on the same inputs."""
    if old.seed == new.seed:
        for name, before, after in _measures(old, new):
            if after > _FAILURE_GROWTH * before:
                return f"{name}: {before:.3g} -> {after:.3g}"
    return _another_failure(old, new)


def _of_check(old: Result | None, new: Result | None) -> list[tuple[ChangeKind, str]]:
    moved = why = f"{_state(old)} -> {_state(new)}"
    if new and new.message:
        why += f": {shortened(next(iter(new.causes), new.message), 200)}"
    if new is None or not new.verdict.ran:
        return [(ChangeKind.NO_LONGER_RUNS, why)] if old and old.verdict.ran else []
    if old and old.verdict is Verdict.PASS and new.verdict is Verdict.NOT_JUDGED:
        is_comparable = old.coverage is not None and old.seed == new.seed
        return [(ChangeKind.NO_LONGER_RUNS if is_comparable else ChangeKind.SHOWS_NOTHING, why)]
    if old is None or not old.verdict.ran:
        return [(ChangeKind.NEW_FAILURE if new.fails else ChangeKind.NEW, why)]
    changes = []
    same_inputs = old.seed == new.seed
    grew = same_inputs and new.max_error > _GROWTH * old.max_error and new.used > _NOTICEABLE
    if new.verdict.wrong and (new.verdict is not old.verdict or not set(new.symptoms) <= set(old.symptoms)):
        changes.append((ChangeKind.NEW_FAILURE, why))
    elif new.verdict.wrong and (growth := _growth(old, new)):
        changes.append((ChangeKind.FAILURE_GREW, growth))
    elif old.verdict.wrong and new.verdict.agrees:
        changes.append((ChangeKind.FIXED, moved))
    elif new.verdict is Verdict.PASS and grew:
        changes.append(
            (ChangeKind.ERROR_GREW, f"{old.max_error:.3g} -> {new.max_error:.3g}, now {new.used:.0%} of the tolerance")
        )
    if old.elements and new.elements and _ran_as(old) != _ran_as(new):
        changes.append((ChangeKind.PLACEMENT, f"{_ran_as(old)} -> {_ran_as(new)}"))
    return changes


def between(old: Sequence[Result], new: Sequence[Result]) -> list[Change]:
    before, after = ({(result.id, result.against): result for result in results} for results in (old, new))
    return [
        Change(kind, key[0], detail)
        for key in before | after
        for kind, detail in _of_check(before.get(key), after.get(key))
    ]


def as_backend(results: Sequence[Result], label: str, new_label: str) -> list[Result]:
    """The results of one backend under the label of another, so that their checks pair up."""
    own = [result for result in results if result.backend == label]
    return [replace(result, id=result.id.removesuffix(label) + new_label, backend=new_label) for result in own]


def _versions_by_backend(results: Sequence[Result]) -> dict[tuple[str, str], str]:
    return {
        (backend_name(result), package): version for result in results for package, version in result.versions.items()
    }


def versions(old: Sequence[Result], new: Sequence[Result]) -> dict[str, tuple[str, str]]:
    """The old and the new version of each package that differs, for each backend that is in both runs."""
    after = _versions_by_backend(new)
    differing = {}
    for (backend, package), old_version in _versions_by_backend(old).items():
        new_version = after.get((backend, package), old_version)
        if new_version != old_version:
            label = package if package == backend else f"{package} ({backend})"
            differing[label] = old_version, new_version
    return differing
