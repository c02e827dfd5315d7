"""What a saved run of `opdiff generate` holds beside its results."""

from __future__ import annotations

from dataclasses import dataclass, field

from .verdicts import Cause

INPUTS, WEIGHTS = "inputs", "weights"
"""The parts that are neither half of a model."""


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
class TextPiece:
    """What one token adds to a text."""

    text: str
    used: float | None = None
    """The share of its budget that the token's step uses, if the step was compared."""


@dataclass(frozen=True, slots=True)
class Cost:
    """How far quantized weights move the model from its original, apart from anything that an engine adds."""

    weights: str
    kl: float
    """The KL divergence from the original's next-token distribution, in nats: the mean over the steps."""
    kl_limit: float
    agreement: float
    """The share of the steps at which both have the same likeliest token."""
    furthest: str
    """The tensor that is furthest from the original's."""

    @property
    def is_too_high(self) -> bool:
        return self.kl > self.kl_limit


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
    """The steps at which the honest run itself gives no numbers."""
    reference_pieces: list[TextPiece] = field(default_factory=list)
    candidate_pieces: list[TextPiece] = field(default_factory=list)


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
    """inputs, weights, encoder or decoder"""
    path: str = ""
    """`cached` if the same tokens in one pass give the right logits, and otherwise `both`."""
    module: str = ""
    detail: str = ""
    remedy: str = ""
    error: float | None = None
    """The root mean square of the centred logits' error; `noise` is the same for the honest run."""
    noise: float | None = None
    notes: list[str] = field(default_factory=list)
    honest_run_note: str = ""
    """What the honest run imitates beyond the dtype."""
    cost: Cost | None = None
    batch: str = ""
    """How the prompts in a batch compare with the same prompts alone."""
    why_not_judged: str = ""
    """What cannot be told, so that the run has not passed."""

    def fails(self, cause: Cause) -> bool:
        is_too_costly = self.cost is not None and self.cost.is_too_high
        return cause.is_fault or (cause is Cause.QUANTIZATION and is_too_costly)

    def blame(self, cause: Cause, reason: str, setting: str = "", shown: int = 0) -> None:
        self.cause = cause
        self.reason = reason
        self.setting = setting
        self.shown = shown
