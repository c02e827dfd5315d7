"""What a saved run keeps of one prompt."""

from __future__ import annotations

import math
from collections.abc import Sequence

from ..core.generation_details import PromptDetails, TextPiece
from ..core.verdicts import Cause
from . import budget
from .budget import StepUse
from .input_differences import shared_length
from .reference import Reference
from .walk import Walk


def _cause_of(walk: Walk, decisive: StepUse) -> Cause:
    if walk.inputs_differ:
        return walk.inputs_differ.cause
    if decisive.exceeds:
        return Cause.MODEL
    if walk.unexplained or walk.ends_differently:
        return Cause.DECODING
    if walk.quantization_splits:
        return Cause.QUANTIZATION
    return Cause.ROUNDING if walk.split else Cause.SAME


def _share(use: StepUse, slack_used: float) -> float:
    """How much of its budget a step uses: by its scores, or by its choice if that is wrong or it has no scores."""
    if use.used is None:
        return slack_used
    return max(use.used, slack_used) if slack_used > 1 else use.used


def of_prompt(reference: Reference, walk: Walk, uses: Sequence[StepUse], decisive: StepUse) -> PromptDetails:
    shared = shared_length(walk.tokens, walk.reference_tokens)
    shares = [round(_share(use, slack_used), 3) for use, slack_used in zip(uses, walk.slack_used)]
    # The reference's own tokens were compared up to the step at which the texts part.
    reference_shares = dict(enumerate(shares[: shared + 1]))
    reference_pieces = reference.pieces(walk.reference_tokens)
    return PromptDetails(
        where=walk.prompt.where,
        cause=_cause_of(walk, decisive),
        shared_text=reference.text(walk.tokens[:shared]),
        reference_text=reference.text(walk.reference_tokens),
        candidate_text=reference.text(walk.tokens),
        steps=len(walk.tokens),
        differing=walk.differing,
        used=decisive.used or 0.0,
        split=walk.split,
        steps_without_a_budget=sum(math.isnan(honest.rms) for honest in budget.honest_errors(walk.measures)),
        reference_pieces=[TextPiece(text, reference_shares.get(step)) for step, text in enumerate(reference_pieces)],
        candidate_pieces=[TextPiece(text, share) for text, share in zip(reference.pieces(walk.tokens), shares)],
    )
