"""Whether another base of the rotary embeddings explains a candidate's scores. Converters and flags often lose it."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import torch

from ..core.tensor import Array
from . import budget
from .honest_run import with_weights
from .rules import Encoded
from .steps import log_softmax
from .torch_decoder import TorchDecoder

USUAL_BASES = (1e3, 1e4, 5e4, 1e5, 5e5, 1e6, 5e6, 1e7)
FEWEST_STEPS = 16
"""With fewer scored steps than this, noise alone can favour another base."""
_MOST_STEPS = 64
_LEAST_ERROR = float(np.finfo(np.float32).eps)


@dataclass(frozen=True)
class Fit:
    base: float
    error: float
    """The median step's error under this base."""
    gain: float
    """How many times smaller than under the reference's own base the error is, at the median step."""


def _errors(
    decoder: TorchDecoder, encoded: Encoded, tokens: Sequence[int], got: Sequence[Mapping[int, float]]
) -> Array:
    decoder.begin(encoded)
    rows = decoder.advance([*encoded.start, *tokens[:-1]], len(tokens))
    distances = [
        budget.distance(np.array(list(logprobs.values())), log_softmax(logits)[list(logprobs)], centred=False)
        for logits, logprobs in zip(rows, got)
        if logprobs
    ]
    return np.array([distance.rms + _LEAST_ERROR for distance in distances])


def best_fit(
    exact: TorchDecoder,
    own_base: float,
    other_bases: Sequence[float],
    encoded: Encoded,
    tokens: Sequence[int],
    got: Sequence[Mapping[int, float]],
) -> Fit:
    """The base under which the exact run is nearest to the candidate's log-probabilities for these tokens."""
    trial = TorchDecoder(with_weights(exact.model, {}))
    frequencies = {name: buffer for name, buffer in trial.model.named_buffers() if name.endswith(".inv_freq")}
    own_frequencies = {name: buffer.clone() for name, buffer in frequencies.items()}
    errors = {}
    for base in dict.fromkeys((own_base, *other_bases)):
        for name, buffer in frequencies.items():
            exponents = torch.arange(len(buffer)) / len(buffer)
            buffer.copy_(own_frequencies[name] * (own_base / base) ** exponents)
        errors[base] = _errors(trial, encoded, tokens[:_MOST_STEPS], got)
    fits = [Fit(base, float(np.median(own)), float(np.median(errors[own_base] / own))) for base, own in errors.items()]
    return max(fits, key=lambda fit: fit.gain)
