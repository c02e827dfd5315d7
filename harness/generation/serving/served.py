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
from ..prompts import Prompt
from ..reference import Reference
from ..rules import Encoded
from ..spelling import Speller
from ..steps import Ambiguous, Candidate, Step, Transcript
from .answers import Answers
from .replies import Reply
from .served_model import ServedModel
from .token_finder import Generated, TokenFinder
from .vocabulary import Vocabulary

_UNDERFLOW = -80.0
"""Below this, a server's probability is about to underflow in float32, and its logarithm is a placeholder."""
_NO_SCORES = "the server gave no log-probabilities, so a fault that changes no token stays unseen"


class Served(Candidate):
    def __init__(self, answers: Answers, model: ServedModel, reference: Reference, dtype: str | None) -> None:
        self.answers = answers
        self.reference = reference
        self.label = model.dialect.name
        self.storage = model.storage
        replies = [*answers.alone.values(), *answers.together.values()]
        self.scores_are_penalized = any(reply.is_penalized and reply.scores for reply in replies)
        has_alternatives = any(scored.alternatives for reply in replies for scored in reply.scores)
        # Choices alone cannot show which dtype made them, so they get the budget of the coarsest.
        likely = model.likely_dtype(reference.checkpoint.saved_dtype) if has_alternatives else "bfloat16"
        self.dtype = dtype or (likely if likely in dtypes.FLOATS else "float32")
        self.dtype_is_a_guess = not dtype and self.dtype != "bfloat16"
        self.notes = [] if dtype else [f"the server counts as {self.dtype}; -d gives its dtype"]
        if any(reply.text and not reply.scores for reply in replies):
            were_asked_for = answers.heading is not None and reference.checkpoint.kind is not Kind.WHISPER
            self.unjudged = _NO_SCORES if were_asked_for else ""
            self.notes += [] if were_asked_for else [_NO_SCORES]
        if not model.dialect.has_run:
            self.notes += [f"opdiff's tests run only a double of {self.label}, written from its source"]

    @cached_property
    def _vocabulary(self) -> Vocabulary:
        return Vocabulary(self.reference.checkpoint.tokenizer, self.reference.checkpoint.vocabulary)

    def longest(self) -> int:
        """The length of the longest reply, which stands in for the limit of replies that the user saved."""
        lengths = [
            reply.completion_tokens or len(reply.token_ids or reply.scores or self.reference.tokens(reply.text))
            for reply in self.answers.alone.values()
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
        return Step(generated.token, None, logprobs, resolution, ambiguous=ambiguous, least_of_the_top=least)

    def _check_ids(self, reply: Reply) -> None:
        alternatives = [other for scored in reply.scores for other in scored.alternatives]
        ids = [*(reply.token_ids or ()), *(one.id for one in (*reply.scores, *alternatives) if one.id is not None)]
        vocabulary = self.reference.checkpoint.vocabulary
        for token in [*ids, *(reply.prompt_token_ids or ())]:
            if not 0 <= token < vocabulary:
                raise UsageError(f"the vocabularies differ: {reply.where} has the token {token}, of {vocabulary}")

    def _steps_of_a_text(self, reply: Reply, encoded: Encoded, limit: int) -> list[Step]:
        if reply.has_reasoning:
            raise UsageError(f"{reply.where} has its reasoning apart from its text, and no tokens that would join them")
        return [Step(token) for token in Speller(self.reference, reply.text, encoded, limit).tokens(limit)]

    def _steps(self, reply: Reply, encoded: Encoded, limit: int) -> list[Step]:
        has_stopped = reply.finish_reason not in ("length", "max_tokens")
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
        prompt_length = None if encoded.source else reply.prompt_tokens
        return Transcript(iter(self._steps(reply, encoded, limit)), inputs, prompt_length)

    def transcript(self, index: int, encoded: Encoded, limit: int) -> Transcript:
        return self._transcript(self.answers.alone[index], encoded, limit)

    def together(self, batch: Mapping[int, Encoded], limit: int) -> list[Transcript]:
        return [self._transcript(self.answers.together[index], encoded, limit) for index, encoded in batch.items()]

    def answered(self, prompts: Sequence[Prompt], name: str) -> Sequence[Prompt]:
        """The prompts that the file of this name has replies to. One that opdiff kept after a failure lacks some."""
        heading, alone, together = self.answers.heading, self.answers.alone, self.answers.together
        count = heading.prompts if heading else len(alone)
        if count != len(prompts):
            raise UsageError(f"{name} answers {count} prompts, and there are {len(prompts)}")
        if not alone or sorted(alone) != list(range(len(alone))) or len(alone) > count:
            raise UsageError(f"{name} does not hold the replies to the first prompts")
        if len(alone) < count:
            self.unjudged = f"{name} has the replies to only {len(alone)} of {count} prompts"
        elif together and together.keys() != alone.keys():
            self.unjudged = f"{name} has only {len(together)} of the {count} replies in a batch"
        return prompts[: len(alone)]

    @property
    def has_a_batch(self) -> bool:
        return len(self.answers.together) > 1 and self.answers.together.keys() == self.answers.alone.keys()
