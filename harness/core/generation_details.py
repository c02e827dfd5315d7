"""What a saved run of `opdiff generate` holds beside its results."""

from __future__ import annotations

from dataclasses import dataclass, field

from .verdicts import Cause


@dataclass(frozen=True, slots=True)
class Token:
    id: int
    text: str
    score: float
    """A raw logit, or a recorded log-probability."""


@dataclass(frozen=True, slots=True)
class Split:
    """A step at which the two sides choose different tokens."""

    step: int
    reference_token: int
    candidate_token: int
    margin: float | None
    """Between the two in the reference's scores; None if its settings rule out the candidate's."""
    noise: float
    reference_top: list[Token]
    candidate_top: list[Token]


@dataclass(frozen=True, slots=True)
class PromptDetails:
    where: str
    cause: Cause
    shared_text: str
    reference_text: str
    candidate_text: str
    steps: int
    differing: int
    used: float
    """The logits' error as a share of its budget: at the first step that exceeds it, or else at the worst."""
    split: Split | None
    steps_without_a_budget: int = 0
    """The steps at which the honest run itself overflows."""


@dataclass(slots=True)
class Generation:
    cause: Cause
    candidate: str
    dtype: str
    prompts: list[PromptDetails]
    shown: int = 0
    """The prompt that shows the cause."""
    reason: str = ""
    setting: str = ""
    part: str = ""
    """inputs, encoder or decoder"""
    path: str = ""
    """cached or both"""
    module: str = ""
    detail: str = ""
    remedy: str = ""
    error: float | None = None
    """The root mean square of the centred logits' error; `noise` is the same for the honest run."""
    noise: float | None = None
    notes: list[str] = field(default_factory=list)

    def blame(self, cause: Cause, reason: str, setting: str = "", shown: int = 0) -> None:
        self.cause = cause
        self.reason = reason
        self.setting = setting
        self.shown = shown
