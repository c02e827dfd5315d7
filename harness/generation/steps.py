"""What every candidate gives for a prompt: its tokens, and whatever is known of their scores."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np

from ..core.outcome import Outcome
from ..core.tensor import Array
from ..worker.chain import Chain
from .rules import Encoded, Rules

_LIKELY_TOKENS = 20


def log_softmax(logits: Array) -> Array:
    shifted = logits.astype(np.float64) - logits.max()
    return np.asarray(shifted - np.log(np.exp(shifted).sum()))


def likely_tokens(logits: Array) -> Array:
    count = min(_LIKELY_TOKENS, len(logits))
    tokens = np.argpartition(logits, -count)[-count:]
    return np.asarray(tokens[logits[tokens] != -np.inf])


@dataclass(frozen=True)
class Ambiguous:
    """A log-probability whose token a server names only by a text that several tokens have."""

    tokens: Sequence[int]
    logprob: float


@dataclass(frozen=True)
class TokenStep:
    """One generated token, with whatever is known of the scores behind it."""

    token: int
    logits: Array | None = None
    logprobs: Mapping[int, float] = field(default_factory=dict)
    resolution: float = 0.0
    """How far the writing down of the scores may have moved them."""
    implied: bool = False
    """The engine stopped here without saying on which token."""
    ambiguous: Sequence[Ambiguous] = ()
    top_k_floor: float | None = None
    """If the log-probabilities list the likeliest tokens, no other token has more than this."""

    def resolved(self, exact: Array) -> TokenStep:
        """The step with each ambiguous log-probability given to the token whose exact one is nearest."""
        if not self.ambiguous:
            return self
        exact_logprobs, known = log_softmax(exact), dict(self.logprobs)
        for one in self.ambiguous:
            if free := [token for token in one.tokens if token not in known]:
                known[free[np.argmin(abs(exact_logprobs[free] - one.logprob))]] = one.logprob
        return replace(self, logprobs=known, ambiguous=())

    def likely_logprobs(self) -> Mapping[int, float]:
        if self.logits is None:
            return self.logprobs
        logprobs = log_softmax(self.logits)
        return {token: float(logprobs[token]) for token in likely_tokens(self.logits).tolist()}

    def inferred_logits(self, exact: Array) -> Array | None:
        """The logits as far as the log-probabilities show them, at the level of the exact ones, which fill in the rest.

        It is None unless they show every token that the candidate found likelier than the one it took.
        """
        tokens, logprobs, floor = list(self.logprobs), np.array(list(self.logprobs.values())), self.top_k_floor
        if floor is None or not np.isfinite(logprobs).all() or self.logprobs.get(self.token, -math.inf) < floor:
            return None
        level = np.median(exact[tokens] - logprobs)
        logits = np.minimum(exact.astype(np.float64), floor + level)
        logits[tokens] = logprobs + level
        return np.asarray(logits)


class Decoder:
    """A model that can be fed any tokens."""

    def begin(self, encoded: Encoded) -> Array | None:
        """Empties the cache. Returns the encoder's output, if there is an encoder."""
        raise NotImplementedError

    def advance(self, prefix: Sequence[int], rows: int = 1) -> Array:
        """The logits of the last `rows` tokens. The prefix goes on from the last one, and only its new part is fed."""
        raise NotImplementedError

    def decode(self, encoded: Encoded, rules: Rules, limit: int, after: Sequence[int] = ()) -> Iterator[TokenStep]:
        self.begin(encoded)
        scorer, prefix = rules.scorer(encoded, limit), [*encoded.start, *after]
        for _ in range(limit - len(after)):
            logits = self.advance(prefix)[0]
            token = int(scorer(prefix, logits).argmax())
            yield TokenStep(token, logits)
            if token in rules.end_tokens:
                return
            prefix.append(token)


@dataclass(frozen=True)
class Transcript:
    """What a candidate makes of one prompt."""

    steps: Iterator[TokenStep]
    inputs: Mapping[str, Array] = field(default_factory=dict)
    """The candidate's own token ids or pixel values, where they are known."""
    prompt_length: int | None = None
    """How many tokens a server made of the prompt."""
    whisper_start: Sequence[int] | None = None


@dataclass(frozen=True)
class Storage:
    """What is known of an engine's weights without seeing them."""

    bits_per_weight: float
    """The mean over all the tensors, with their scales."""
    is_gguf: bool = False

    @property
    def is_quantized(self) -> bool:
        return self.bits_per_weight < 16


class Candidate:
    label: str
    dtype: str
    rules: Rules | None = None
    """The generation settings, if they are known."""
    decoder: Decoder | None = None
    """The decoder, if opdiff drives the candidate token by token."""
    chain: Chain | None = None
    """Its worker, if it has one."""
    attention: str | None = None
    storage: Storage | None = None
    is_only_weights = False
    """opdiff runs the given weights itself, so there is no engine to judge."""
    dtype_is_a_guess = False
    """The dtype is the finest that the engine is likely to use, and it may use bfloat16."""
    scores_are_penalized = False
    """Its log-probabilities are from after its settings were applied."""
    why_not_judged = ""
    """Why it cannot pass, whatever its steps show."""
    notes: Sequence[str] = ()
    files: Sequence[Path] = ()
    """The files that it reads, beyond what the command line names."""

    def transcript(self, index: int, encoded: Encoded, limit: int) -> Transcript:
        raise NotImplementedError

    def batch_transcripts(self, batch: Mapping[int, Encoded], limit: int) -> list[Transcript]:
        """What it makes of these prompts, given by their indices, in one batch."""
        raise NotImplementedError

    def outcome(self) -> Outcome:
        """Where it ran, and the versions."""
        return self.chain.outcome() if self.chain else Outcome()
