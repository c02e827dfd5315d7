"""Which generation setting explains the choices that the reference's settings do not.

Each suspect watches every step of every prompt, and is dropped at the first choice that it would not have made.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from ..core.tensor import Array
from .rules import END, NOT_APPLIED, START, Encoded, Rules
from .steps import Step


@dataclass(frozen=True)
class Choice:
    step: Step
    number: int
    prefix: Sequence[int]
    logits: Array
    """The candidate's own if it has any, and otherwise the reference's."""
    scores: Array
    """What the reference's settings make of those."""
    slack: float
    """How far below the best score rounding can leave the chosen one."""

    def fits(self, scores: Array) -> bool:
        return bool(scores[self.step.token] >= scores.max() - self.slack)


class Suspect:
    setting = ""

    def begin(self, encoded: Encoded, limit: int) -> None:
        """A new prompt starts."""

    def survives(self, choice: Choice) -> bool:
        raise NotImplementedError

    def statement(self, logits_agree: bool) -> str:
        """Empty if the evidence is too thin."""
        raise NotImplementedError


def difference(name: str, reference: Rules, candidate: Rules) -> str:
    return f"{name} is {reference.shown(name)} in the reference and {candidate.shown(name)} in the candidate"


class _Changed(Suspect):
    def __init__(self, reference: Rules, changes: dict[str, object]) -> None:
        self.reference, self.rules, self.names = reference, reference.but(changes), list(changes)
        self.setting = ", ".join(changes)

    def begin(self, encoded: Encoded, limit: int) -> None:
        self.scorer = self.rules.scorer(encoded, limit)

    def survives(self, choice: Choice) -> bool:
        return choice.fits(self.scorer(choice.prefix, choice.logits))

    def statement(self, logits_agree: bool) -> str:
        return "; ".join(difference(name, self.reference, self.rules) for name in self.names)


class _Penalty(_Changed):
    def __init__(self, reference: Rules) -> None:
        super().__init__(reference, {"repetition_penalty": None})
        self.values = np.arange(50, 501) / 100

    def survives(self, choice: Choice) -> bool:
        scores, seen = self.scorer(choice.prefix, choice.logits), np.unique(choice.prefix)
        penalized = scores[seen] * self.values[:, None] ** -np.sign(scores[seen])
        best = np.maximum(penalized.max(1), np.delete(scores, seen).max(initial=-np.inf))
        own = (
            penalized[:, seen == choice.step.token].ravel() if choice.step.token in seen else scores[choice.step.token]
        )
        self.values = self.values[own >= best - choice.slack * np.maximum(self.values, 1 / self.values)]
        return bool(self.values.size)

    def statement(self, logits_agree: bool) -> str:
        span = " to ".join(dict.fromkeys(f"{value:g}" for value in self.values[[0, -1]]))
        ours = self.reference.shown(self.setting)
        return f"the candidate's choices fit a {self.setting} of {span}; it is {ours} in the reference"


class _EndsEarly(Suspect):
    setting = END

    def survives(self, choice: Choice) -> bool:
        return choice.step.implied or choice.fits(choice.scores)

    def statement(self, logits_agree: bool) -> str:
        return f"the candidate stops where the reference goes on: another {END}, a stop string or a lower limit"


class _ForcedFirst(Suspect):
    setting = "forced_bos_token_id"

    def __init__(self) -> None:
        self.firsts: Counter[int] = Counter()

    def survives(self, choice: Choice) -> bool:
        self.firsts.update([] if choice.number else [choice.step.token])
        return len(self.firsts) == 1 and (not choice.number or choice.fits(choice.scores))

    def statement(self, logits_agree: bool) -> str:
        said = f"the candidate always starts with the token {min(self.firsts)}, as with {self.setting}"
        return said if self.firsts.total() > 1 else ""


class _Avoided(Suspect):
    """It never takes certain tokens; or it holds back the end token, which is a minimum length."""

    def __init__(self, ends: Sequence[int], only_ends: bool) -> None:
        self.ends, self.only_ends = set(ends), only_ends
        self.setting = "min_new_tokens" if only_ends else "bad_words_ids"
        self.skipped: Counter[int] = Counter()
        self.taken: set[int] = set()

    def survives(self, choice: Choice) -> bool:
        self.skipped.update(
            np.flatnonzero(choice.scores > choice.scores[choice.step.token] + choice.slack)[:9].tolist()
        )
        self.taken.add(choice.step.token)
        if self.only_ends:
            return self.skipped.keys() <= self.ends
        return len(self.skipped) <= 8 and self.taken.isdisjoint(self.skipped)

    def statement(self, logits_agree: bool) -> str:
        if self.only_ends:
            return f"the candidate passes over the end token and nothing else, as with {self.setting}"
        # Any one wrong choice passes over some token, so without logits it must happen again.
        is_habit = logits_agree or self.skipped.total() >= 2 * len(self.skipped)
        return f"the candidate never takes the tokens {sorted(self.skipped)}, as with {self.setting}" * is_habit


def lineup(reference: Rules, candidate: Rules | None) -> list[Suspect]:
    """The simplest first. With the candidate's settings known, those that differ; otherwise the usual ones."""
    other = candidate or Rules.of({END: reference.end_tokens})
    changes = {
        name: other.settings.get(name) for name in reference.differences(other) if name not in (*NOT_APPLIED, START)
    }
    suspects: list[Suspect] = [_Changed(reference, {name: value}) for name, value in changes.items()]
    suspects += [_Changed(reference, changes)] if len(changes) > 1 else []
    if candidate is None:
        suspects += [_EndsEarly(), _Avoided(reference.end_tokens, only_ends=True)]
        suspects += [_Changed(reference, {"no_repeat_ngram_size": size}) for size in range(1, 9)]
        suspects += [_Penalty(reference), _ForcedFirst(), _Avoided(reference.end_tokens, only_ends=False)]
    return suspects
