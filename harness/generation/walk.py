"""Feeds the reference the candidate's own tokens, a block at a time, and compares every step."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import islice

import numpy as np

from ..core import dtypes
from ..core.errors import UsageError
from ..core.generation_details import Split, Token
from ..core.tensor import Array
from ..core.tolerance import GenerationLimits
from . import budget
from .budget import Measure
from .reference import Reference
from .rules import Encoded, Scorer
from .steps import Candidate, Step, Transcript
from .suspects import Choice, lineup

_BLOCK = 32
_SHOWN = 3


@dataclass
class Walk:
    """What is kept of one prompt: a few numbers for each step, and no logits."""

    where: str
    tokens: list[int] = field(default_factory=list)
    measures: list[Measure] = field(default_factory=list)
    split: Split | None = None
    """The first step at which the sides choose differently."""
    unexplained: Split | None = None
    """The first step at which, under the reference's settings, the logits do not explain the candidate's choice."""
    differing: int = 0
    reference_tokens: list[int] = field(default_factory=list)
    ends_differently: bool = False
    inputs_differ: str = ""


@dataclass(frozen=True)
class _Row:
    """One step of the candidate, beside the reference's logits for the same tokens."""

    step: Step
    logits: Array
    measure: Measure
    margin_noise: float


def shared_length(first: Sequence[object], second: Sequence[object]) -> int:
    """The length of the start that both have in common."""
    for index, (one, other) in enumerate(zip(first, second)):
        if one != other:
            return index
    return min(len(first), len(second))


def _token_difference(reference: Array, candidate: Array) -> str:
    reference_ids, candidate_ids = reference.ravel().tolist(), candidate.ravel().tolist()
    if candidate_ids == reference_ids:
        return ""
    start = shared_length(reference_ids, candidate_ids)
    some = slice(start, start + 5)
    return (
        f"the token ids differ at position {start}: {candidate_ids[some]}, and the reference has {reference_ids[some]}"
    )


def _pixel_difference(reference: Array, candidate: Array, rtol: float) -> str:
    if reference.squeeze().shape != candidate.squeeze().shape:
        return f"the pixel values have the shape {list(candidate.shape)}, and the reference's {list(reference.shape)}"
    error = abs(dtypes.widen(candidate).squeeze() - reference.squeeze())
    eps = max(dtypes.limits(side.dtype.name).eps for side in (reference, candidate) if dtypes.is_float(side.dtype.name))
    is_right = error <= max(eps, rtol) * abs(reference).max()
    if is_right.all():
        return ""
    return f"the pixel values differ in {1 - is_right.mean():.1%} of their places, by up to {error.max():.3g}"


def _finite(score: float) -> float:
    """The score as a number that JSON can hold."""
    return float(np.nan_to_num(float(score), nan=-1e30, posinf=1e30, neginf=-1e30))


class Walker:
    def __init__(self, reference: Reference, candidate: Candidate, limit: int, limits: GenerationLimits) -> None:
        """`limit` is the most tokens that either side generates."""
        self.reference = reference
        self.candidate = candidate
        self.limit = limit
        self.limits = limits
        self.exact, self.honest = reference.exact_and_honest(candidate.dtype)
        self.suspects = lineup(reference.rules, candidate.rules if candidate.decoder else None)
        if candidate.rules and not candidate.decoder:  # what it was told to use comes first, but may not be all
            self.suspects = [*lineup(reference.rules, candidate.rules), *self.suspects]

    def _rows(self, encoded: Encoded, steps: Iterator[Step]) -> Iterator[_Row]:
        self.exact.begin(encoded)
        self.honest.begin(encoded)
        block_size = 1 if self.reference.checkpoint.depends_on_length else _BLOCK
        unfed = list(encoded.start)
        while block := list(islice(steps, block_size)):
            tokens = [step.token for step in block]
            exact = self.exact.advance(unfed + tokens[:-1], len(block))
            honest = self.honest.advance(unfed + tokens[:-1], len(block))
            unfed = tokens[-1:]
            vocabulary = exact.shape[1]
            for step in block:
                if step.logits is not None and len(step.logits) != vocabulary:
                    sizes = f"the candidate has {len(step.logits)} logits for {vocabulary} tokens"
                    raise UsageError(f"the vocabularies differ: {sizes}")
            measures = [budget.measure(*row, self.candidate.dtype) for row in zip(block, exact, honest)]
            noises = np.nan_to_num([measure.margin_noise for measure in measures])
            typical_noise = math.sqrt(np.square(noises).mean())
            in_float32 = exact if self.exact is self.reference.in_float32 else honest
            for step, logits, measure, noise in zip(block, in_float32, measures, noises):
                yield _Row(step, logits, measure, max(float(noise), typical_noise))

    def _token(self, token: int, score: float) -> Token:
        return Token(token, self.reference.text([token]), _finite(score))

    def _top(self, scores: Array, chosen: int) -> list[Token]:
        best = np.argsort(-scores, kind="stable")[:_SHOWN].tolist()
        return [self._token(token, scores[token]) for token in dict.fromkeys([*best, chosen])]

    def _candidate_top(self, step: Step) -> list[Token]:
        if step.logits is not None:
            return self._top(step.logits, step.token)
        tokens = [self._token(token, logprob) for token, logprob in step.logprobs.items()]
        return sorted(tokens, key=lambda token: -token.score)[:_SHOWN]

    def _split(self, number: int, row: _Row, scores: Array) -> Split:
        chosen, wanted = row.step.token, int(scores.argmax())
        margin = float(scores[wanted]) - float(scores[chosen])
        is_among_the_best = chosen in np.argsort(-row.logits)[:_SHOWN]
        return Split(
            step=number,
            reference_token=wanted,
            candidate_token=chosen,
            margin=margin if math.isfinite(margin) else None,
            noise=row.margin_noise,
            reference_top=self._top(row.logits, wanted if is_among_the_best else chosen),
            candidate_top=self._candidate_top(row.step),
        )

    def _choice(self, number: int, row: _Row, prefix: Sequence[int], scores: Array, scorer: Scorer) -> Choice:
        step = row.step
        if step.logits is None:
            return Choice(step, number, prefix, row.logits, scores, self.limits.margins * row.margin_noise)
        slack = 0.0
        if not self.candidate.decoder:  # another engine's sampler may work in the dtype
            one_ulp = dtypes.limits(self.candidate.dtype).eps * abs(float(step.logits[step.token]))
            slack = one_ulp + 2 * step.resolution
        return Choice(step, number, prefix, step.logits, scorer(prefix, step.logits), slack)

    def _input_differences(self, encoded: Encoded, transcript: Transcript) -> Iterator[str]:
        for name in transcript.inputs.keys() & encoded.inputs.keys():
            if name == "input_ids":
                yield _token_difference(encoded.inputs[name], transcript.inputs[name])
            else:
                yield _pixel_difference(encoded.inputs[name], transcript.inputs[name], self.limits.pixels_rtol)

    def walk(self, where: str, encoded: Encoded, transcript: Transcript, advance: Callable[[str], None]) -> Walk:
        walk = Walk(where, inputs_differ="".join(self._input_differences(encoded, transcript)))
        rules = self.reference.rules
        scorer = rules.scorer(encoded, self.limit)
        prefix = list(encoded.start)
        for suspect in self.suspects:
            suspect.begin(encoded, self.limit)
        for number, row in enumerate(self._rows(encoded, transcript.steps)):
            scores = scorer(prefix, row.logits)
            choice = self._choice(number, row, prefix, scores, scorer)
            self.suspects = [suspect for suspect in self.suspects if suspect.survives(choice)]
            wanted = int(scores.argmax())
            both_stop = row.step.implied and wanted in rules.end_tokens
            if wanted != row.step.token and not both_stop:
                walk.differing += 1
                if walk.split is None:
                    walk.split = self._split(number, row, scores)
                if walk.unexplained is None and not choice.fits(choice.scores):
                    walk.unexplained = self._split(number, row, scores)
            walk.tokens.append(row.step.token)
            walk.measures.append(row.measure)
            prefix.append(row.step.token)
            advance(where)
        self._finish(walk, encoded)
        return walk

    def _stops_alone(self, walk: Walk) -> bool:
        """Whether the candidate stops at a token that does not end the reference's text."""
        rules = self.candidate.rules
        if rules is None or not walk.tokens or len(walk.tokens) >= self.limit:
            return False
        return walk.tokens[-1] in rules.end_tokens and walk.tokens[-1] not in self.reference.rules.end_tokens

    def _finish(self, walk: Walk, encoded: Encoded) -> None:
        """Lets the reference go its own way from where the two part."""
        rules = self.reference.rules
        stops_alone = self._stops_alone(walk)
        goes_on_alone = any(token in rules.end_tokens for token in walk.tokens[:-1])
        walk.ends_differently = stops_alone or goes_on_alone
        start = [*walk.tokens[: walk.split.step], walk.split.reference_token] if walk.split else walk.tokens
        end = next((index + 1 for index, token in enumerate(start) if token in rules.end_tokens), None)
        walk.reference_tokens = start[:end]
        if end is None and (walk.split or stops_alone):
            rest = self.reference.in_float32.decode(encoded, rules, self.limit, start)
            walk.reference_tokens += [step.token for step in rest]
