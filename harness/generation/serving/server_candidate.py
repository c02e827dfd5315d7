"""A server's answers as the candidate."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from functools import cached_property

import numpy as np

from ...core import dtypes
from ...core.errors import UsageError
from ...core.text import quoted
from ..checkpoint import ModelKind
from ..recording import is_a_stop, resolution_of
from ..reference import Reference
from ..rules import Encoded
from ..spelling import Speller
from ..steps import Ambiguous, Candidate, TokenStep, Transcript
from .replies import Reply
from .reply_log import ReplyLog
from .served_model import ServedModel
from .tokens import Generated, TokenFinder, Vocabulary, is_spelt_by

_UNDERFLOW = -80.0
"""Below this, a server's probability is about to underflow in float32, and its logarithm is a placeholder."""
_MOST = 1e4
"""A larger number is neither a log-probability nor a logit."""
_UNLISTED = 4
"""A reply may count more tokens than it lists: its end token, or the parts of a last character that it cut."""
_NO_SCORES = "the server gave no log-probabilities, so a fault that changes no token stays unseen"


def _are_raw_scores(replies: Sequence[Reply]) -> bool:
    """Whether the scores are from before the temperature. After one of 0, the chosen token has all the probability."""
    listed = [one for reply in replies for scored in reply.scores for one in (scored, *scored.alternatives)]
    chosen = [scored for reply in replies for scored in reply.scores]
    return any(scored.logprob != 0 for scored in chosen) or any(_UNDERFLOW < one.logprob < 0 for one in listed)


def _guessed_dtype(model: ServedModel, saved_dtype: str, has_scores: bool) -> str:
    if not has_scores:  # choices alone cannot show which dtype made them, so they get the widest budget
        return "bfloat16"
    likely = model.likely_dtype(saved_dtype)
    return likely if likely in dtypes.FLOATS else "float32"


class ServerCandidate(Candidate):
    def __init__(self, log: ReplyLog, reference: Reference, dtype: str | None) -> None:
        model = log.model
        self.log = log
        self.reference = reference
        self.label = model.dialect.name
        self.storage = model.storage
        replies = [*log.alone.values(), *log.batched.values()]
        self.scores_are_penalized = any(reply.is_penalized and reply.scores for reply in replies)
        self._has_scores = _are_raw_scores(replies)
        self._may_lack_text = model.dialect.in_completions.get("detokenize") is False or log.heading is None
        self.dtype = dtype or _guessed_dtype(model, reference.checkpoint.saved_dtype, self._has_scores)
        self.dtype_is_a_guess = not dtype and self.dtype != "bfloat16"
        self.notes = notes = [] if dtype else [f"the server counts as {self.dtype}; -d gives its dtype"]
        lacks_scores = not self._has_scores or any(
            (reply.text or reply.token_ids) and not reply.scores for reply in replies
        )
        was_asked_for_them = log.heading is not None and reference.kind is not ModelKind.WHISPER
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

    def _step(self, generated: Generated, resolution: float) -> TokenStep:
        scored = generated.scored
        if scored is None or not self._has_scores:
            return TokenStep(generated.token)
        alternatives = [other for other in scored.alternatives if _UNDERFLOW < other.logprob <= _MOST]
        logprobs, ambiguous = {}, []
        for other in alternatives:
            tokens = self._vocabulary.meanings(other)
            is_the_chosen_one = generated.token in tokens and other.logprob == scored.logprob
            if not tokens and other.logprob >= scored.logprob:
                raise UsageError(f"the vocabularies differ: the server has the token {quoted(other.text):.60}")
            if len(tokens) == 1:
                logprobs[tokens[0]] = other.logprob
            elif tokens and not is_the_chosen_one:
                ambiguous.append(Ambiguous(tokens, other.logprob))
        has_lost_its_top = bool(scored.alternatives) and not alternatives
        logprobs[generated.token] = math.nan if has_lost_its_top or scored.logprob > _MOST else scored.logprob
        # vLLM lists the chosen token beside the likeliest ones, so the least of the others is the safe bound.
        others = [other.logprob for other in alternatives if other.logprob != scored.logprob]
        least = min(others or [other.logprob for other in alternatives], default=None)
        return TokenStep(generated.token, None, logprobs, resolution, ambiguous=ambiguous, top_k_floor=least)

    def _check_ids(self, reply: Reply) -> None:
        alternatives = [other for scored in reply.scores for other in scored.alternatives]
        ids = [*(reply.token_ids or ()), *(one.id for one in (*reply.scores, *alternatives) if one.id is not None)]
        self.reference.checkpoint.check_tokens([*ids, *(reply.prompt_token_ids or ())], reply.where)

    def _steps_of_a_text(self, reply: Reply, encoded: Encoded, limit: int) -> list[TokenStep]:
        if reply.reasoning:
            raise UsageError(f"{reply.where} has its reasoning apart from its text, and no tokens that would join them")
        return [TokenStep(token) for token in Speller(self.reference, reply.text, encoded, limit).tokens(limit)]

    def _steps_of_the_tokens(self, reply: Reply, encoded: Encoded) -> list[TokenStep]:
        generated = TokenFinder(self.reference, self._vocabulary, encoded, reply).find()
        if reply.length and reply.length > len(generated) + _UNLISTED:
            raise UsageError(f"{reply.where} lists only {len(generated)} of its {reply.length} tokens")
        tokens = [one.token for one in generated]
        is_left_out = not (reply.text or reply.reasoning) and reply.token_ids and self._may_lack_text
        if not (self.why_not_judged or is_left_out or is_spelt_by(self.reference, encoded.start, tokens, reply)):
            self.why_not_judged = f"the text of {reply.where} is not what its tokens spell"
        logprobs = np.array([scored.logprob for scored in reply.scores if abs(scored.logprob) <= _MOST])
        resolution = resolution_of(logprobs) if logprobs.any() else 0.0
        return [self._step(one, resolution) for one in generated]

    def _ends_early(self, reply: Reply, steps: int) -> bool:
        """Whether the server ended the reply before the number of tokens that it was asked for."""
        if self.reference.kind is ModelKind.WHISPER or (reply.finish_reason and is_a_stop(reply.finish_reason)):
            return True
        if self.log.heading is None:  # the user's own requests may have had any limit
            return False
        most_tokens = reply.length or (steps + _UNLISTED)
        return not steps or most_tokens < self.log.heading.max_new_tokens

    def _transcript(self, reply: Reply, encoded: Encoded, limit: int) -> Transcript:
        self._check_ids(reply)
        if reply.token_ids or reply.scores:
            steps = self._steps_of_the_tokens(reply, encoded)
        else:
            steps = self._steps_of_a_text(reply, encoded, limit)
        ends = self.reference.rules.end_tokens
        has_its_end = bool(steps) and steps[-1].token in ends
        if ends and not has_its_end and self._ends_early(reply, len(steps)):
            steps.append(TokenStep(ends[0], implied=True))
        inputs = {"input_ids": np.array([reply.prompt_token_ids])} if reply.prompt_token_ids else {}
        prompt_length = None if encoded.source else reply.prompt_length
        return Transcript(iter(steps[:limit]), inputs, prompt_length)

    def transcript(self, index: int, encoded: Encoded, limit: int) -> Transcript:
        return self._transcript(self.log.alone[index], encoded, limit)

    def batch_transcripts(self, batch: Mapping[int, Encoded], limit: int) -> list[Transcript]:
        return [self._transcript(self.log.batched[index], encoded, limit) for index, encoded in batch.items()]
