"""Which generation setting explains the choices that the reference's settings do not.

Each suspect watches every step of every prompt, and is dropped at the first choice that it would not have made.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from ..core.numerics import HUGE
from ..core.tensor import Array
from .rules import END, INVISIBLE_IN_STEPS, Encoded, Rules
from .steps import Candidate, TokenStep

_MOST_BANNED = 8
_LONGEST_NGRAM = 8
_LLAMA_CPP_WINDOW = 64
_HABIT = 4
_LARGEST_USUAL_PENALTY = 2.5


@dataclass(frozen=True)
class Choice:
    step: TokenStep
    number: int
    prefix: Sequence[int]
    logits: Array
    """The candidate's own logits as far as they are known, and otherwise the reference's."""
    scores: Array
    """What the reference's settings make of those."""
    slack: float
    """How far below the best score rounding can leave the chosen one."""
    level_slack: float = 0.0
    """How far all the logits together may be from the candidate's, whose log-probabilities do not show their level."""

    def fits(self, scores: Array) -> bool:
        return bool(scores[self.step.token] >= scores.max() - self.slack)

    def under_penalty(self, penalty: float) -> Choice:
        """A repetition penalty scales some logits, and so turns the doubt about their level into one about margins."""
        return replace(self, slack=self.slack + abs(penalty - 1) * self.level_slack)

    @property
    def passed_over(self) -> list[int]:
        """The tokens that score better than the chosen one, beyond rounding."""
        return list(np.flatnonzero(self.scores > self.scores[self.step.token] + self.slack).tolist())

    @property
    def slack_used(self) -> float:
        shortfall = float(self.scores.max()) - float(self.scores[self.step.token])
        if not shortfall > 0:
            return 0.0
        return min(shortfall / self.slack, HUGE) if self.slack else HUGE


class Suspect:
    setting = ""

    def begin(self, encoded: Encoded, limit: int) -> None:
        """A new prompt starts."""

    def survives(self, choice: Choice) -> bool:
        raise NotImplementedError

    def statement(self, logits_agree: bool) -> str:
        """The sentence that accuses the setting, or an empty one if the evidence is too thin."""
        raise NotImplementedError


def difference(name: str, reference: Rules, candidate: Rules) -> str:
    return f"{name} is {reference.shown(name)} in the reference and {candidate.shown(name)} in the candidate"


class _Changed(Suspect):
    def __init__(self, reference: Rules, changes: dict[str, object]) -> None:
        self.reference = reference
        self.rules = Rules.of({**reference.settings, **changes})
        self.names = list(changes)
        self.setting = ", ".join(changes)

    def begin(self, encoded: Encoded, limit: int) -> None:
        self.scorer = self.rules.scorer(encoded, limit)

    def survives(self, choice: Choice) -> bool:
        penalty = self.rules.settings.get("repetition_penalty", 1)
        return choice.under_penalty(penalty).fits(self.scorer(choice.prefix, choice.logits))

    def statement(self, logits_agree: bool) -> str:
        return "; ".join(difference(name, self.reference, self.rules) for name in self.names)


class _NoRepeats(_Changed):
    def statement(self, logits_agree: bool) -> str:
        guessed, known = self.rules.shown(self.setting), self.reference.shown(self.setting)
        return f"the candidate's choices fit a {self.setting} of {guessed}; it is {known} in the reference"


class _Penalty(_Changed):
    def __init__(self, reference: Rules, window: int | None = None) -> None:
        """With a window, the penalty looks only that many tokens back."""
        super().__init__(reference, {"repetition_penalty": None})
        self.window = window
        self.penalties = np.arange(50, 501) / 100
        """The values that fit every choice so far."""

    def survives(self, choice: Choice) -> bool:
        scores, token = self.scorer(choice.prefix, choice.logits), choice.step.token
        seen = np.unique(choice.prefix[-self.window :] if self.window else choice.prefix)
        # One row for each penalty: it divides a positive score, and multiplies a negative one.
        penalized = scores[seen] * self.penalties[:, None] ** -np.sign(scores[seen])
        best_unseen = np.delete(scores, seen).max(initial=-np.inf)
        best = np.maximum(penalized.max(axis=1), best_unseen)
        chosen = penalized[:, seen == token].ravel() if token in seen else scores[token]
        stretch = np.maximum(self.penalties, 1 / self.penalties)
        slack = choice.slack * stretch + choice.level_slack * (stretch - 1)
        self.penalties = self.penalties[chosen >= best - slack]
        return bool(self.penalties.size)

    def statement(self, logits_agree: bool) -> str:
        lowest, highest = self.penalties[0], self.penalties[-1]
        if lowest > _LARGEST_USUAL_PENALTY and not logits_agree:  # a large enough one explains many a wrong word
            return ""
        span = f"{lowest:g}" if lowest == highest else f"{lowest:g} to {highest:g}"
        if self.window:
            span += f" over the last {self.window} tokens"
        in_the_reference = self.reference.shown(self.setting)
        return f"the candidate's choices fit a {self.setting} of {span}; it is {in_the_reference} in the reference"


class _EndsEarly(Suspect):
    setting = END

    def survives(self, choice: Choice) -> bool:
        return choice.step.implied or choice.fits(choice.scores)

    def statement(self, logits_agree: bool) -> str:
        return f"the candidate stops where the reference goes on: another {END}, a stop string, or a lower limit"


class _ForcedFirst(Suspect):
    setting = "forced_bos_token_id"

    def __init__(self) -> None:
        self.first_tokens: Counter[int] = Counter()

    def survives(self, choice: Choice) -> bool:
        if choice.number > 0:
            return choice.fits(choice.scores)
        self.first_tokens[choice.step.token] += 1
        return len(self.first_tokens) == 1

    def statement(self, logits_agree: bool) -> str:
        if self.first_tokens.total() < 2:
            return ""
        return f"the candidate always starts with the token {min(self.first_tokens)}, as with {self.setting}"


class _MinimumLength(Suspect):
    setting = "min_new_tokens"

    def __init__(self, end_tokens: Sequence[int]) -> None:
        self.end_tokens = set(end_tokens)

    def survives(self, choice: Choice) -> bool:
        return self.end_tokens.issuperset(choice.passed_over)

    def statement(self, logits_agree: bool) -> str:
        return f"the candidate passes over the end token and nothing else, as with {self.setting}"


class _BannedTokens(Suspect):
    setting = "bad_words_ids"

    def __init__(self) -> None:
        self.passed_over: Counter[int] = Counter()
        self.taken: set[int] = set()

    def survives(self, choice: Choice) -> bool:
        self.passed_over.update(choice.passed_over)
        self.taken.add(choice.step.token)
        return len(self.passed_over) <= _MOST_BANNED and self.taken.isdisjoint(self.passed_over)

    def statement(self, logits_agree: bool) -> str:
        # Any one wrong choice passes over some token, so without logits it must happen again.
        is_a_habit = logits_agree or self.passed_over.total() >= 2 * len(self.passed_over)
        if not is_a_habit:
            return ""
        return f"the candidate never takes the tokens {sorted(self.passed_over)}, as with {self.setting}"


class _AvoidsRepeats(Suspect):
    setting = "repetition_penalty"

    def __init__(self) -> None:
        self.times = 0

    def survives(self, choice: Choice) -> bool:
        self.times += bool(choice.passed_over)
        return set(choice.prefix).issuperset(choice.passed_over)

    def statement(self, logits_agree: bool) -> str:
        if not logits_agree and self.times < _HABIT:
            return ""
        return "the candidate passes over only tokens that have occurred, as with a repetition or frequency penalty"


def _changes(reference: Rules, other: Rules) -> list[Suspect]:
    """Each setting that differs, and then all of them together."""
    differing = [name for name in reference.differences(other) if name not in INVISIBLE_IN_STEPS]
    changes = {name: other.settings.get(name) for name in differing}
    suspects: list[Suspect] = [_Changed(reference, {name: value}) for name, value in changes.items()]
    return [*suspects, _Changed(reference, changes)] if len(changes) > 1 else suspects


def lineup(reference: Rules, candidate: Candidate) -> list[Suspect]:
    """The suspects, simplest first. Unless opdiff decodes for the candidate, its known settings may not be all."""
    suspects = _changes(reference, candidate.rules) if candidate.rules else []
    if not candidate.decoder:
        suspects += _changes(reference, Rules.of({END: reference.end_tokens}))
        suspects += [_EndsEarly(), _MinimumLength(reference.end_tokens)]
        suspects += [_NoRepeats(reference, {"no_repeat_ngram_size": size}) for size in range(1, _LONGEST_NGRAM + 1)]
        suspects += [_Penalty(reference), _Penalty(reference, _LLAMA_CPP_WINDOW)]
        suspects += [_ForcedFirst(), _BannedTokens(), _AvoidsRepeats()]
    return suspects
