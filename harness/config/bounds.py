"""The way in which a known issue lets a check fail, and no other."""

from __future__ import annotations

from dataclasses import dataclass

from ..core.verdicts import Pattern, Symptom, Verdict

NO_PATTERN = "none"
"""In an entry's `patterns`: a mismatch that fits none."""
_NEVER_IMPLIED = (Pattern.ZEROS, Pattern.CONSTANT)


@dataclass(frozen=True)
class Observed:
    """One failed check, in the terms of `Bounds`."""

    verdict: Verdict
    symptoms: frozenset[Symptom]
    message: str
    patterns: frozenset[str]
    has_all_patterns: bool
    """Whether every pattern was looked for. In a saved pass, none was."""
    size: float
    """The worst error: in allowances for floats, and in units for integers."""
    share: float
    gross_share: float
    out_of_range: bool


@dataclass(frozen=True)
class Bounds:
    """The failures that an entry covers: by default errors that are small or few, and never zeros or garbage."""

    verdicts: frozenset[Verdict]
    symptoms: frozenset[Symptom] = frozenset()
    messages: tuple[str, ...] = ()
    patterns: frozenset[str] = frozenset()
    at_most: float | None = None
    share: float = 1.0
    gross_share: float = 0.25

    def exceeded_by(self, failure: Observed) -> str | None:
        """The first bound that the failure breaks, in words; None if it is within all of them."""
        if failure.verdict not in self.verdicts:
            return f"the verdict is {failure.verdict}"
        if others := failure.symptoms - self.symptoms:
            return f"it has the symptom {min(others)}"
        if self.messages and not any(_holds(failure.message, wanted) for wanted in self.messages):
            return "its message is another"
        if not self._fits_patterns(failure):
            return f"its pattern is {', '.join(sorted(failure.patterns)) or NO_PATTERN}"
        if self.at_most is None and failure.out_of_range:
            return "an error is more than twice the largest exact value, and the entry has no at_most"
        if self.at_most is not None and failure.size > self.at_most:
            return f"its size is {failure.size:.3g}, and at_most is {self.at_most:g}"
        if failure.share > self.share:
            return f"its share is {failure.share:.3g}, and the bound is {self.share:g}"
        if failure.gross_share > self.gross_share:
            return f"its gross_share is {failure.gross_share:.3g}, and the bound is {self.gross_share:g}"
        return None

    def _fits_patterns(self, failure: Observed) -> bool:
        kinds = {Pattern.of(pattern) for pattern in failure.patterns}
        observed = (failure.patterns | kinds) or {NO_PATTERN}
        if self.patterns & observed:
            return True
        if not failure.patterns.isdisjoint(_NEVER_IMPLIED):
            return False
        return not self.patterns or not failure.has_all_patterns


def _holds(message: str, wanted: str) -> bool:
    """Whether the wanted text is in the message. A `*` in it stands for any text, and a final `$` for the end."""
    *parts, last = wanted.split("*")
    rest = message.rstrip()
    for part in filter(None, parts):
        _, found, rest = rest.partition(part)
        if not found:
            return False
    return rest.endswith(last.removesuffix("$")) if last.endswith("$") else last in rest
