"""A server's answers as the candidate."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from functools import cached_property

import numpy as np

from ...core import dtypes
from ...core.errors import UsageError
from .. import records
from ..kinds import Kind
from ..reference import Reference
from ..rules import Encoded
from ..spelling import Speller
from ..steps import Ambiguous, Candidate, Step, Transcript
from .replies import Reply
from .reply_log import ReplyLog
from .served_model import ServedModel
from .token_finder import Generated, TokenFinder
from .vocabulary import Vocabulary

_UNDERFLOW = -80.0
"""Below this, a server's probability is about to underflow in float32, and its logarithm is a placeholder."""
_NO_SCORES = "the server gave no log-probabilities, so a fault that changes no token stays unseen"


def _guessed_dtype(replies: Sequence[Reply], model: ServedModel, saved_dtype: str) -> str:
    has_alternatives = any(scored.alternatives for reply in replies for scored in reply.scores)
    if not has_alternatives:  # choices alone cannot show which dtype made them, so they get the widest budget
        return "bfloat16"
    likely = model.likely_dtype(saved_dtype)
    return likely if likely in dtypes.FLOATS else "float32"


class ServerCandidate(Candidate):
    def __init__(self, log: ReplyLog, model: ServedModel, reference: Reference, dtype: str | None) -> None:
        self.log = log
        self.reference = reference
        self.label = model.dialect.name
        self.storage = model.storage
        replies = [*log.alone.values(), *log.batched.values()]
        self.scores_are_penalized = any(reply.is_penalized and reply.scores for reply in replies)
        self.dtype = dtype or _guessed_dtype(replies, model, reference.checkpoint.saved_dtype)
        self.dtype_is_a_guess = not dtype and self.dtype != "bfloat16"
        self.notes = notes = [] if dtype else [f"the server counts as {self.dtype}; -d gives its dtype"]
        lacks_scores = any((reply.text or reply.token_ids) and not reply.scores for reply in replies)
        was_asked_for_them = log.heading is not None and reference.kind is not Kind.WHISPER
        if lacks_scores and was_asked_for_them:
            self.why_not_judged = _NO_SCORES
        elif lacks_scores:
            notes.append(_NO_SCORES)
        if model.dialect.is_untried:
            notes.append(f"opdiff's tests run only a double of {self.label}, written from its source")

    @cached_property
    def _vocabulary(self) -> Vocabulary:
        return Vocabulary(self.reference.checkpoint.tokenizer, self.reference.checkpoint.vocabulary)

    def longest(self) -> int:
        """The length of the longest reply, which stands in for the limit of replies that the user saved."""
        lengths = [
            reply.length or len(reply.token_ids or reply.scores or self.reference.tokens(reply.text))
            for reply in self.log.alone.values()
        ]
        return max(1, *lengths)

    def _step(self, generated: Generated, resolution: float) -> Step:
        scored = generated.scored
        if scored is None:
            return Step(generated.token)
        alternatives = [other for other in scored.alternatives if other.logprob > _UNDERFLOW]
        logprobs, ambiguous = {}, []
        for other in alternatives:
            tokens = self._vocabulary.meanings(other)
            is_the_chosen_one = generated.token in tokens and other.logprob == scored.logprob
            if len(tokens) == 1:
                logprobs[tokens[0]] = other.logprob
            elif tokens and not is_the_chosen_one:
                ambiguous.append(Ambiguous(tokens, other.logprob))
        logprobs[generated.token] = scored.logprob
        # vLLM lists the chosen token beside the likeliest ones, so the least of the others is the safe bound.
        others = [other.logprob for other in alternatives if other.logprob != scored.logprob]
        least = min(others or [other.logprob for other in alternatives], default=None)
        return Step(generated.token, None, logprobs, resolution, ambiguous=ambiguous, top_k_floor=least)

    def _check_ids(self, reply: Reply) -> None:
        alternatives = [other for scored in reply.scores for other in scored.alternatives]
        ids = [*(reply.token_ids or ()), *(one.id for one in (*reply.scores, *alternatives) if one.id is not None)]
        size = self.reference.checkpoint.vocabulary
        for token in [*ids, *(reply.prompt_token_ids or ())]:
            if not 0 <= token < size:
                raise UsageError(f"the vocabularies differ: {reply.where} has the token {token}, of {size}")

    def _steps_of_a_text(self, reply: Reply, encoded: Encoded, limit: int) -> list[Step]:
        if reply.has_reasoning:
            raise UsageError(f"{reply.where} has its reasoning apart from its text, and no tokens that would join them")
        return [Step(token) for token in Speller(self.reference, reply.text, encoded, limit).tokens(limit)]

    def _steps(self, reply: Reply, encoded: Encoded, limit: int) -> list[Step]:
        is_a_transcription = self.reference.kind is Kind.WHISPER  # it has no limit, and no reason
        has_stopped = records.is_a_stop(reply.finish_reason) if reply.finish_reason else is_a_transcription
        if reply.token_ids or reply.scores:
            finder = TokenFinder(self.reference, self._vocabulary, encoded, reply)
            logprobs = [scored.logprob for scored in reply.scores if math.isfinite(scored.logprob)]
            resolution = records.resolution(np.array(logprobs)) if any(logprobs) else 0.0
            steps = [self._step(generated, resolution) for generated in finder.find()]
        else:
            steps = self._steps_of_a_text(reply, encoded, limit)
        ends = self.reference.rules.end_tokens
        has_its_end = bool(steps) and steps[-1].token in ends
        if has_stopped and ends and not has_its_end:
            steps.append(Step(ends[0], implied=True))
        return steps[:limit]

    def _transcript(self, reply: Reply, encoded: Encoded, limit: int) -> Transcript:
        self._check_ids(reply)
        inputs = {"input_ids": np.array([reply.prompt_token_ids])} if reply.prompt_token_ids else {}
        prompt_length = None if encoded.source else reply.prompt_length
        return Transcript(iter(self._steps(reply, encoded, limit)), inputs, prompt_length)

    def transcript(self, index: int, encoded: Encoded, limit: int) -> Transcript:
        return self._transcript(self.log.alone[index], encoded, limit)

    def batch_transcripts(self, batch: Mapping[int, Encoded], limit: int) -> list[Transcript]:
        return [self._transcript(self.log.batched[index], encoded, limit) for index, encoded in batch.items()]
