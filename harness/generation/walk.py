"""Feeds the reference the candidate's own tokens, a block at a time, and compares every step."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import islice

import numpy as np

from ..core import dtypes
from ..core.errors import UsageError
from ..core.generation_details import PromptDetails, Split, TextPiece, Token
from ..core.tensor import Array
from ..core.tolerance import GenerationLimits
from ..core.verdicts import Cause
from . import budget, input_differences
from .budget import Measure, StepUse
from .honest_run import HonestRun, rounded_weights, with_weights
from .input_differences import InputDifference, shared_length
from .prompts import Prompt
from .reference import Reference
from .rules import Encoded, Rules, Scorer
from .steps import Candidate, TokenStep, Transcript, log_softmax
from .suspects import Choice, Suspect, lineup
from .torch_decoder import TorchDecoder
from .weights import Weights

_BATCH = 8
_BLOCK = 32
_SHOWN = 3


def _share(use: StepUse, slack_used: float) -> float:
    """How much of its budget a step uses: by its scores, or by its choice if that is wrong or it has no scores."""
    if use.used is None:
        return slack_used
    return max(use.used, slack_used) if slack_used > 1 else use.used


@dataclass
class Walk:
    """What is kept of one prompt: a few numbers for each step, and no logits."""

    prompt: Prompt
    inputs_differ: InputDifference | None
    tokens: list[int] = field(default_factory=list)
    measures: list[Measure] = field(default_factory=list)
    slack_used: list[float] = field(default_factory=list)
    """How far each choice is from the best, as a share of what rounding can overturn."""
    logprobs: list[Mapping[int, float]] = field(default_factory=list)
    """The candidate's log-probabilities of a few likely tokens."""
    divergences: list[float] = field(default_factory=list)
    """The KL divergence that the quantized weights alone cause."""
    agreements: list[bool] = field(default_factory=list)
    """Whether they leave the likeliest token as it is."""
    split: Split | None = None
    """The first step at which the sides choose differently."""
    quantization_splits: bool = False
    """Whether the quantized weights alone choose otherwise than the original there."""
    unexplained: bool = False
    """Whether the candidate made a choice that its logits, under the reference's settings, do not explain."""
    differing: int = 0
    reference_tokens: list[int] = field(default_factory=list)
    ends_differently: bool = False

    @property
    def scored_steps(self) -> int:
        return sum(1 for logprobs_of_a_step in self.logprobs if logprobs_of_a_step)

    def _cause(self, decisive: StepUse) -> Cause:
        if self.inputs_differ:
            return self.inputs_differ.cause
        if decisive.exceeds:
            return Cause.MODEL
        if self.unexplained or self.ends_differently:
            return Cause.DECODING
        if self.quantization_splits:
            return Cause.QUANTIZATION
        return Cause.ROUNDING if self.split else Cause.SAME

    def details(self, reference: Reference, uses: Sequence[StepUse], decisive: StepUse) -> PromptDetails:
        """What a saved run keeps of the prompt."""
        shared = shared_length(self.tokens, self.reference_tokens)
        shares = [round(_share(use, slack_used), 3) for use, slack_used in zip(uses, self.slack_used)]
        # The reference's own tokens were compared up to the step at which the texts part.
        reference_shares = dict(enumerate(shares[: shared + 1]))
        reference_pieces = reference.pieces(self.reference_tokens)
        return PromptDetails(
            where=self.prompt.where,
            cause=self._cause(decisive),
            shared_text=reference.text(self.tokens[:shared]),
            reference_text=reference.text(self.reference_tokens),
            candidate_text=reference.text(self.tokens),
            steps=len(self.tokens),
            differing=self.differing,
            used=decisive.used or 0.0,
            split=self.split,
            steps_without_a_budget=sum(math.isnan(honest.rms) for honest in budget.honest_errors(self.measures)),
            reference_pieces=[
                TextPiece(text, reference_shares.get(step)) for step, text in enumerate(reference_pieces)
            ],
            candidate_pieces=[TextPiece(text, share) for text, share in zip(reference.pieces(self.tokens), shares)],
        )


@dataclass(frozen=True)
class _Row:
    """One step of the candidate, beside the reference's logits for the same tokens."""

    step: TokenStep
    original: Array
    exact: Array
    measure: Measure
    margin_noise: float = 0.0
    """The step's margin noise, or the typical one of its block if that is larger."""


def _finite(score: float) -> float:
    """The score as a number that JSON can hold."""
    return float(np.nan_to_num(float(score), nan=-1e30, posinf=1e30, neginf=-1e30))


@dataclass
class TeacherForcing:
    reference: Reference
    candidate: Candidate
    weights: Weights | None
    prompts: Sequence[Prompt]
    max_new_tokens: int
    limits: GenerationLimits
    also_batched: bool

    def __post_init__(self) -> None:
        """Makes the three runs of the reference. They compute in the next wider dtype than the candidate's."""
        dtype, weights = self.candidate.dtype, self.weights
        self.original = self.reference.copy("float64" if dtype == "float32" else "float32")
        """Its text counts as the reference's."""
        model, stored = self.original.model, weights.tensors if weights else {}
        quantized = {name: tensor.to(model.dtype) for name, tensor in stored.items()}
        are_known = weights and quantized and not weights.is_a_guess
        self.exact = TorchDecoder(with_weights(model, quantized)) if are_known else self.original
        """It has the engine's quantized weights if those are known, and otherwise it is the original."""
        rounded = with_weights(model, rounded_weights(model, dtype, quantized) | quantized)
        if self.candidate.attention == "eager":  # it rounds the scores, which a fused attention keeps wide
            rounded.set_attn_implementation("eager")
        self.honest = HonestRun(rounded, dtype, weights.activations if weights else {})
        """Its distance from the exact run is the noise that the candidate may have too."""
        self.suspects: list[Suspect] = []
        """Those that have survived the round so far."""

    @property
    def most_steps(self) -> int:
        """How often progress is reported."""
        rounds = 2 if self.also_batched else 1
        return rounds * len(self.prompts) * self.max_new_tokens

    def encode(self, prompt: Prompt) -> Encoded:
        return self.reference.encode(prompt, self.max_new_tokens)

    def _row(self, step: TokenStep, prefix: Sequence[int], original: Array, exact: Array, honest: Array) -> _Row:
        if step.logits is not None and len(step.logits) != len(exact):
            sizes = f"the candidate has {len(step.logits)} logits for {len(exact)} tokens"
            raise UsageError(f"the vocabularies differ: {sizes}")
        step = step.resolved(exact)
        return _Row(step, original, exact, budget.measure(step, prefix, exact, honest, self.candidate.dtype))

    def _rows(self, encoded: Encoded, steps: Iterator[TokenStep], before_scores: Scorer) -> Iterator[_Row]:
        runs = (self.original, self.exact, self.honest)
        decoders = list(dict.fromkeys(runs))
        for decoder in decoders:
            decoder.begin(encoded)
        block_size = 1 if self.reference.checkpoint.depends_on_length else _BLOCK
        prefix = list(encoded.start)
        while block := list(islice(steps, block_size)):
            tokens = [step.token for step in block]
            logits = {decoder: decoder.advance(prefix + tokens[:-1], len(block)) for decoder in decoders}
            rows = []
            for number, step in enumerate(block):
                scores = [before_scores(prefix, logits[run][number]) for run in runs]
                rows.append(self._row(step, prefix, *scores))
                prefix.append(step.token)
            noises = np.nan_to_num([row.measure.margin_noise for row in rows])
            typical_noise = math.sqrt(np.square(noises).mean())
            for row, noise in zip(rows, noises):
                yield replace(row, margin_noise=max(float(noise), typical_noise))

    def _token(self, token: int, score: float) -> Token:
        return Token(token, self.reference.text([token]), _finite(score))

    def _top(self, scores: Array, chosen: int) -> list[Token]:
        best = np.argsort(-scores, kind="stable")[:_SHOWN].tolist()
        return [self._token(token, scores[token]) for token in dict.fromkeys([*best, chosen])]

    def _candidate_top(self, step: TokenStep) -> list[Token]:
        if step.logits is not None:
            return self._top(step.logits, step.token)
        tokens = [self._token(token, logprob) for token, logprob in step.logprobs.items()]
        return sorted(tokens, key=lambda token: -token.score)[:_SHOWN]

    def _split(self, number: int, row: _Row, scores: Array) -> Split:
        chosen, wanted = row.step.token, int(scores.argmax())
        margin = float(scores[wanted]) - float(scores[chosen])
        is_among_the_best = chosen in np.argsort(-row.original)[:_SHOWN]
        shown = log_softmax(row.original) if row.step.logprobs and row.step.logits is None else row.original
        return Split(
            step=number,
            reference_token=wanted,
            candidate_token=chosen,
            margin=margin if math.isfinite(margin) else None,
            noise=row.margin_noise,
            reference_top=self._top(shown, wanted if is_among_the_best else chosen),
            candidate_top=self._candidate_top(row.step),
        )

    def _choice(self, number: int, row: _Row, prefix: Sequence[int], scorer: Scorer) -> Choice:
        step = row.step
        # Another engine's sampler may work in the dtype.
        own_rounding = 0.0 if self.candidate.decoder else dtypes.limits(self.candidate.dtype).eps
        if step.logits is not None:
            slack = own_rounding * abs(float(step.logits[step.token])) + 2 * step.resolution
            return Choice(step, number, prefix, step.logits, scorer(prefix, step.logits), slack)
        logits = step.inferred_logits(row.exact)
        if logits is None:
            slack = self.limits.margins * row.margin_noise
            return Choice(step, number, prefix, row.exact, scorer(prefix, row.exact), slack)
        level_slack = self.limits.margins * max(row.measure.level_noise, row.margin_noise)
        slack = own_rounding * abs(step.logprobs[step.token]) + 2 * step.resolution
        choice = Choice(step, number, prefix, logits, scorer(prefix, logits), slack, level_slack)
        return choice.under_penalty(self.reference.rules.settings.get("repetition_penalty", 1))

    def _compare_choices(self, walk: Walk, row: _Row, prefix: Sequence[int], scorer: Scorer) -> None:
        number, step = len(walk.tokens), row.step
        choice = self._choice(number, row, prefix, scorer)
        self.suspects = [suspect for suspect in self.suspects if suspect.survives(choice)]
        scores = scorer(prefix, row.original)
        wanted, wanted_when_quantized = int(scores.argmax()), int(scorer(prefix, row.exact).argmax())
        ends = self.reference.rules.end_tokens
        if wanted != step.token and not (step.implied and wanted in ends):
            walk.differing += 1
            if walk.split is None:
                walk.split = self._split(number, row, scores)
                walk.quantization_splits = wanted_when_quantized != wanted
        is_explained = choice.fits(choice.scores) or (step.implied and int(choice.scores.argmax()) in ends)
        has_a_choice = not np.isnan(choice.scores).any()
        walk.unexplained |= has_a_choice and not is_explained
        walk.slack_used.append(0.0 if step.implied and is_explained else choice.slack_used)

    def _alone(self) -> Iterator[tuple[Encoded, Transcript]]:
        for index, encoded in enumerate(map(self.encode, self.prompts)):
            yield encoded, self.candidate.transcript(index, encoded, self.max_new_tokens)

    def _together(self) -> Iterator[tuple[Encoded, Transcript]]:
        count = len(self.prompts)
        starts = list(range(0, count - 1, _BATCH))  # a last prompt that would be alone joins the batch before it
        for start, end in zip(starts, [*starts[1:], count]):
            batch = {index: self.encode(self.prompts[index]) for index in range(start, end)}
            yield from zip(batch.values(), self.candidate.batch_transcripts(batch, self.max_new_tokens))

    def walks(self, report_progress: Callable[[str], None], is_batched: bool) -> list[Walk]:
        """One round over all the prompts."""
        self.suspects = lineup(self.reference.rules, self.candidate)
        transcribed = self._together() if is_batched else self._alone()
        return [self._walk(prompt, *pair, report_progress) for prompt, pair in zip(self.prompts, transcribed)]

    def _walk(
        self, prompt: Prompt, encoded: Encoded, transcript: Transcript, report_progress: Callable[[str], None]
    ) -> Walk:
        walk = Walk(prompt, input_differences.find(self.reference, prompt, encoded, transcript, self.limits))
        # The reference's settings apply before the scores are compared if the candidate's did, and otherwise after.
        before_scores = Rules({}).scorer(encoded, self.max_new_tokens)
        after_scores = self.reference.rules.scorer(encoded, self.max_new_tokens)
        if self.candidate.scores_are_penalized:
            before_scores, after_scores = after_scores, before_scores
        prefix = list(encoded.start)
        for suspect in self.suspects:
            suspect.begin(encoded, self.max_new_tokens)
        for row in self._rows(encoded, transcript.steps, before_scores):
            self._compare_choices(walk, row, prefix, after_scores)
            walk.tokens.append(row.step.token)
            walk.measures.append(row.measure)
            walk.logprobs.append(row.step.likely_logprobs())
            if self.exact is not self.original:
                walk.divergences.append(budget.kl_divergence(row.original, row.exact))
                walk.agreements.append(bool(row.original.argmax() == row.exact.argmax()))
            prefix.append(row.step.token)
            report_progress(prompt.where)
        self._finish(walk, encoded)
        for _ in range(self.max_new_tokens - len(walk.tokens)):
            report_progress(prompt.where)
        return walk

    def _stops_alone(self, walk: Walk) -> bool:
        """Whether the candidate stops at a token that does not end the reference's text."""
        rules = self.candidate.rules
        if rules is None or not walk.tokens or len(walk.tokens) >= self.max_new_tokens:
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
            rest = self.original.decode(encoded, rules, self.max_new_tokens, start)
            walk.reference_tokens += [step.token for step in rest]
