"""What can be learnt from the few log-probabilities that a server or a recording gives for a step."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from ..core.tensor import Array
from . import budget
from .budget import Distance
from .steps import TokenStep


def resolved(step: TokenStep, exact: Array) -> TokenStep:
    """The step with each ambiguous log-probability given to the token whose exact one is nearest."""
    if not step.ambiguous:
        return step
    exact_logprobs, known = budget.log_softmax(exact), dict(step.logprobs)
    for one in step.ambiguous:
        if free := [token for token in one.tokens if token not in known]:
            known[free[np.argmin(abs(exact_logprobs[free] - one.logprob))]] = one.logprob
    return replace(step, logprobs=known, ambiguous=())


def of_likely_tokens(step: TokenStep) -> Mapping[int, float]:
    if step.logits is None:
        return step.logprobs
    logprobs = budget.log_softmax(step.logits)
    return {token: float(logprobs[token]) for token in budget.likely_tokens(step.logits).tolist()}


def error_of_new_tokens(step: TokenStep, exact: Array, prefix: Sequence[int]) -> Distance | None:
    """A penalty shifts the log-probabilities of all the tokens that have not occurred alike, so it is no error here."""
    new = list(step.logprobs.keys() - prefix)
    return budget.distance(np.array([step.logprobs[token] for token in new]), exact[new]) if new else None


def ranks_its_token(step: TokenStep) -> bool:
    """Whether the candidate's own scores show every token that it found likelier than the one it took."""
    if step.top_k_floor is None or not all(map(math.isfinite, step.logprobs.values())):
        return False
    return step.logprobs.get(step.token, -math.inf) >= step.top_k_floor


def as_logits(step: TokenStep, exact: Array) -> Array:
    """The candidate's logits as far as they are known, at the level of the exact ones, which fill in the rest."""
    assert step.top_k_floor is not None
    tokens, logprobs = list(step.logprobs), np.array(list(step.logprobs.values()))
    level = np.median(exact[tokens] - logprobs)
    logits = np.minimum(exact.astype(np.float64), step.top_k_floor + level)
    logits[tokens] = logprobs + level
    return np.asarray(logits)
