"""Whether another base of the rotary embeddings explains a candidate's scores. Converters and flags often lose it."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import torch

from . import budget
from .honest_run import with_weights
from .rules import Encoded
from .torch_decoder import TorchDecoder

_USUAL_BASES = (1e3, 1e4, 5e4, 1e5, 5e5, 1e6, 5e6, 1e7)
_MOST_STEPS = 48


@dataclass(frozen=True)
class Fit:
    base: float
    error: float
    error_as_given: float
    """The error under the reference's own base."""


def _error(decoder: TorchDecoder, encoded: Encoded, tokens: Sequence[int], got: Sequence[Mapping[int, float]]) -> float:
    decoder.begin(encoded)
    rows = decoder.advance([*encoded.start, *tokens[:-1]], len(tokens))
    errors = [
        budget.distance(np.array(list(logprobs.values())), budget.log_softmax(logits)[list(logprobs)], centred=False)
        for logits, logprobs in zip(rows, got)
        if logprobs
    ]
    return budget.typical(errors).rms


def best_fit(
    exact: TorchDecoder, own_base: float, encoded: Encoded, tokens: Sequence[int], got: Sequence[Mapping[int, float]]
) -> Fit:
    """The base, among the usual ones, under which the exact run is nearest to these log-probabilities."""
    trial = TorchDecoder(with_weights(exact.model, {}))
    frequencies = {name: buffer for name, buffer in trial.model.named_buffers() if name.endswith(".inv_freq")}
    own_frequencies = {name: buffer.clone() for name, buffer in frequencies.items()}
    errors = {}
    for base in dict.fromkeys((own_base, *_USUAL_BASES)):
        for name, buffer in frequencies.items():
            exponents = torch.arange(len(buffer)) / len(buffer)
            buffer.copy_(own_frequencies[name] * (own_base / base) ** exponents)
        errors[base] = _error(trial, encoded, tokens[:_MOST_STEPS], got)
    best = min(errors, key=lambda base: errors[base])
    return Fit(best, errors[best], errors[own_base])
