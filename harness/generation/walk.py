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
from . import budget
from .budget import Measure
from .reference import Reference
from .rules import Encoded
from .steps import Candidate, Step, Transcript
from .suspects import Choice, lineup

_BLOCK = 32
_SHOWN = 3


@dataclass
class Walk:
    """One prompt. It holds a few numbers for each step, and no logits."""

    where: str
    tokens: list[int] = field(default_factory=list)
    measures: list[Measure] = field(default_factory=list)
    split: Split | None = None
    """The first step at which the sides choose differently."""
    unexplained: Split | None = None
    """The first at which, under the reference's settings, the logits do not explain the candidate's choice."""
    differing: int = 0
    reference_tokens: list[int] = field(default_factory=list)
    ends_differently: bool = False
    inputs_differ: str = ""


def shared_length(first: Sequence[object], second: Sequence[object]) -> int:
    return next((i for i, (a, b) in enumerate(zip(first, second)) if a != b), min(len(first), len(second)))


def _input_difference(name: str, ours: Array, theirs: Array) -> str:
    if name == "input_ids":
        first, second = ours.ravel().tolist(), theirs.ravel().tolist()
        at = shared_length(first, second)
        said = f"the token ids differ at position {at}: {second[at:][:5]}, and the reference has {first[at:][:5]}"
        return said * (first != second)
    if ours.squeeze().shape != theirs.squeeze().shape:
        return f"the pixel values have the shape {list(theirs.shape)}, and the reference's {list(ours.shape)}"
    error = abs(dtypes.widen(theirs).squeeze() - ours.squeeze())
    eps = max(dtypes.limits(x.dtype.name).eps for x in (ours, theirs) if dtypes.is_float(x.dtype.name))
    wrong = ~(error <= max(eps, 1e-6) * abs(ours).max())
    return f"the pixel values differ in {wrong.mean():.1%} of their places, by up to {error.max():.3g}" * bool(
        wrong.any()
    )


def _finite(score: float) -> float:
    """JSON has nothing else."""
    return float(np.nan_to_num(float(score), nan=-1e30, posinf=1e30, neginf=-1e30))


class Walker:
    def __init__(self, reference: Reference, candidate: Candidate, limit: int) -> None:
        self.reference, self.candidate, self.limit = reference, candidate, limit
        self.exact, self.honest = reference.yardstick(candidate.dtype)
        self.suspects = lineup(reference.rules, candidate.rules if candidate.decoder else None)
        if candidate.rules and not candidate.decoder:  # what it was told to use comes first, but may not be all
            self.suspects[:0] = lineup(reference.rules, candidate.rules)

    def _rows(self, encoded: Encoded, steps: Iterator[Step]) -> Iterator[tuple[Step, Array, Measure, float]]:
        """Each step with the reference's logits, its measure, and the noise to expect in a margin."""
        self.exact.begin(encoded), self.honest.begin(encoded)
        unfed = list(encoded.start)
        while block := list(islice(steps, 1 if self.reference.checkpoint.depends_on_length else _BLOCK)):
            tokens = [step.token for step in block]
            exact, honest = (side.advance(unfed + tokens[:-1], len(block)) for side in (self.exact, self.honest))
            unfed = tokens[-1:]
            if wrong := {len(step.logits) for step in block if step.logits is not None} - {exact.shape[1]}:
                raise UsageError(
                    f"the vocabularies differ: the candidate has {min(wrong)} logits for {exact.shape[1]} tokens"
                )
            measures = [budget.measure(*one, self.candidate.dtype) for one in zip(block, exact, honest)]
            noises = np.nan_to_num([one.margin_noise for one in measures])
            own = exact if self.exact is self.reference.own else honest
            yield from zip(block, own, measures, np.maximum(noises, math.sqrt(np.square(noises).mean())).tolist())

    def _top(self, scores: Array, chosen: int) -> list[Token]:
        best = dict.fromkeys([*np.argsort(-scores, kind="stable")[:_SHOWN].tolist(), chosen])
        return [Token(token, self.reference.text([token]), _finite(scores[token])) for token in best]

    def _split(self, choice: Choice, logits: Array, scores: Array, noise: float) -> Split:
        step, wanted = choice.step, int(scores.argmax())
        theirs = [Token(token, self.reference.text([token]), _finite(value)) for token, value in step.logprobs.items()]
        theirs = sorted(theirs, key=lambda one: -one.score)[:_SHOWN]
        margin = float(scores[wanted]) - float(scores[step.token])
        return Split(
            choice.number,
            wanted,
            step.token,
            margin if math.isfinite(margin) else None,
            noise,
            self._top(logits, wanted if step.token in np.argsort(-logits)[:_SHOWN] else step.token),
            theirs if step.logits is None else self._top(step.logits, step.token),
        )

    def walk(self, where: str, encoded: Encoded, transcript: Transcript, advance: Callable[[str], None]) -> Walk:
        walk, rules, prefix = Walk(where), self.reference.rules, list(encoded.start)
        ours = encoded.inputs
        walk.inputs_differ = "".join(
            _input_difference(n, ours[n], x) for n, x in transcript.inputs.items() if n in ours
        )
        scorer, eps = rules.scorer(encoded, self.limit), dtypes.limits(self.candidate.dtype).eps
        for suspect in self.suspects:
            suspect.begin(encoded, self.limit)
        for number, (step, logits, measure, noise) in enumerate(self._rows(encoded, transcript.steps)):
            scores = scorer(prefix, logits)
            if step.logits is None:
                choice = Choice(step, number, prefix, logits, scores, budget.MARGINS * noise)
            else:  # another engine's sampler may work in the dtype
                slack = (
                    0.0 if self.candidate.decoder else eps * abs(float(step.logits[step.token])) + 2 * step.resolution
                )
                choice = Choice(step, number, prefix, step.logits, scorer(prefix, step.logits), slack)
            wanted = int(scores.argmax())
            differs = wanted != step.token and not (step.implied and wanted in rules.end_tokens)
            self.suspects = [suspect for suspect in self.suspects if suspect.survives(choice)]
            fits = not differs or choice.fits(choice.scores)
            walk.differing += differs
            if differs and (walk.split is None or not (fits or walk.unexplained)):
                split = self._split(choice, logits, scores, noise)
                walk.split, walk.unexplained = walk.split or split, walk.unexplained or (None if fits else split)
            walk.tokens.append(step.token)
            walk.measures.append(measure)
            prefix.append(step.token)
            advance(where)
        self._finish(walk, encoded)
        return walk

    def _finish(self, walk: Walk, encoded: Encoded) -> None:
        """Lets the reference go its own way from where the two part."""
        rules, own = self.reference.rules, self.candidate.rules
        shared = [*walk.tokens[: walk.split.step], walk.split.reference_token] if walk.split else walk.tokens
        end = next((index + 1 for index, token in enumerate(shared) if token in rules.end_tokens), None)
        stopped = bool(own and walk.tokens and walk.tokens[-1] in own.end_tokens and len(walk.tokens) < self.limit)
        stops_alone = stopped and walk.tokens[-1] not in rules.end_tokens
        walk.ends_differently = stops_alone or any(token in rules.end_tokens for token in walk.tokens[:-1])
        walk.reference_tokens = shared[:end]
        if end is None and (walk.split or stops_alone):
            walk.reference_tokens += [
                step.token for step in self.reference.own.decode(encoded, rules, self.limit, shared)
            ]
