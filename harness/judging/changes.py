"""What changed between two runs."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from enum import StrEnum

from ..verdicts import Verdict
from .result import Result

_GROWTH = 2.0
_NOTICEABLE = 0.05
"""Below this share of its tolerance, an error's growth is noise."""


class Kind(StrEnum):
    NEW_FAILURE = "new failures"
    NO_LONGER_RUNS = "no longer run"
    PLACEMENT = "changed placement or precision"
    ERROR_GREW = "error grew, and still passes"
    FIXED = "fixed"
    NEW = "run for the first time"

    @property
    def is_regression(self) -> bool:
        return self in (Kind.NEW_FAILURE, Kind.NO_LONGER_RUNS)


@dataclass(frozen=True)
class Change:
    kind: Kind
    id: str
    detail: str


def _state(result: Result | None) -> str:
    if result is None:
        return "not in the run"
    return result.verdict + (f" ({', '.join(result.symptoms)})" if result.symptoms else "")


def _ran_as(result: Result) -> str:
    return " in ".join(filter(None, (result.device, result.precision))) or "unknown"


def _of_check(old: Result | None, new: Result | None) -> list[tuple[Kind, str]]:
    moved = f"{_state(old)} -> {_state(new)}"
    why = f"{moved}: {next(iter(new.causes or new.message.splitlines()), '')[:200]}" if new and new.message else moved
    if new is None or new.verdict.skipped:
        return [(Kind.NO_LONGER_RUNS, why)] if old and not old.verdict.skipped else []
    if old is None or old.verdict.skipped:
        return [(Kind.NEW_FAILURE if new.fails else Kind.NEW, why)]
    changes = []
    same_inputs = old.seed == new.seed
    grew = same_inputs and new.max_error > _GROWTH * old.max_error and new.used > _NOTICEABLE
    if new.verdict.wrong and (new.verdict is not old.verdict or not set(new.symptoms) <= set(old.symptoms)):
        changes.append((Kind.NEW_FAILURE, why))
    elif old.verdict.wrong and new.verdict is Verdict.PASS:
        changes.append((Kind.FIXED, moved))
    elif new.verdict is Verdict.PASS and grew:
        changes.append(
            (Kind.ERROR_GREW, f"{old.max_error:.3g} -> {new.max_error:.3g}, now {new.used:.0%} of the tolerance")
        )
    if old.elements and new.elements and _ran_as(old) != _ran_as(new):
        changes.append((Kind.PLACEMENT, f"{_ran_as(old)} -> {_ran_as(new)}"))
    return changes


def between(old: Sequence[Result], new: Sequence[Result]) -> list[Change]:
    before, after = ({(result.id, result.against): result for result in results} for results in (old, new))
    return [
        Change(kind, key[0], detail)
        for key in before | after
        for kind, detail in _of_check(before.get(key), after.get(key))
    ]


def versions(old: Sequence[Result], new: Sequence[Result]) -> dict[str, tuple[str, str]]:
    """Those that differ, for each backend that is in both runs."""
    before, after = (
        {(r.backend.partition(":")[0], name): version for r in results for name, version in r.versions.items()}
        for results in (old, new)
    )
    differing = [key for key in before if key in after and before[key] != after[key]]
    return {key[1] if key[0] == key[1] else f"{key[1]} ({key[0]})": (before[key], after[key]) for key in differing}
