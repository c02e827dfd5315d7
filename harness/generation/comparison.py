"""One candidate against the reference: each prompt alone and, on request, the prompts together."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

from ..core.generation_details import Generation
from ..core.tolerance import GenerationLimits
from ..core.verdicts import Cause
from .prompts import Prompt
from .reference import Reference, Runs
from .rules import Encoded
from .steps import Candidate, Transcript
from .verdict import CauseFinder
from .walk import TeacherForcing
from .weights import Weights

_BATCH = 8
_Transcribed = tuple[Prompt, Encoded, Transcript]


def _merged(alone: Generation, together: Generation) -> Generation:
    """One result for both rounds. A cause that the prompts show alone is not the batch's."""
    pairs = list(zip(alone.prompts, together.prompts))
    changed = sum(first.candidate_text != second.candidate_text for first, second in pairs)
    is_only_a_fault_together = together.cause.is_fault and not alone.cause.is_fault
    parts_only_together = alone.cause is Cause.SAME and together.cause is not Cause.SAME
    found = alone
    if is_only_a_fault_together or parts_only_together:
        reason = f"only in a batch, {together.reason}"
        found = replace(together, reason=reason, shown=len(pairs) + together.shown)
    why_not_judged = "" if found.fails(found.cause) else alone.why_not_judged or together.why_not_judged
    batch = f"{changed} of {len(pairs)} texts change when the prompts go together"
    if alone.error is not None and together.error is not None:
        batch += f"; the logits are off by {alone.error:.2g} alone, and by {together.error:.2g} together"
    prompts = [*alone.prompts, *(replace(one, where=f"{one.where}:batched") for one in together.prompts)]
    return replace(found, prompts=prompts, batch=batch, why_not_judged=why_not_judged, cost=alone.cost)


@dataclass
class TextComparison:
    reference: Reference
    candidate: Candidate
    weights: Weights | None
    prompts: Sequence[Prompt]
    max_new_tokens: int
    limits: GenerationLimits
    also_batched: bool

    @cached_property
    def _runs(self) -> Runs:
        return self.reference.runs(self.candidate.dtype, self.candidate.attention, self.weights)

    def _alone(self, walker: TeacherForcing) -> Iterator[_Transcribed]:
        for index, prompt in enumerate(self.prompts):
            encoded = walker.encode(prompt)
            yield prompt, encoded, self.candidate.transcript(index, encoded, self.max_new_tokens)

    def _together(self, walker: TeacherForcing) -> Iterator[_Transcribed]:
        count = len(self.prompts)
        starts = list(range(0, count - 1, _BATCH))  # a last prompt that would be alone joins the batch before it
        for start, end in zip(starts, [*starts[1:], count]):
            batch = {index: walker.encode(self.prompts[index]) for index in range(start, end)}
            yield from zip(
                self.prompts[start:end], batch.values(), self.candidate.batch_transcripts(batch, self.max_new_tokens)
            )

    def _round(self, report_progress: Callable[[str], None], is_batched: bool) -> Generation:
        walker = TeacherForcing(self.reference, self._runs, self.candidate, self.max_new_tokens, self.limits)
        walks = []
        for prompt, encoded, transcript in self._together(walker) if is_batched else self._alone(walker):
            walks.append(walker.walk(prompt, encoded, transcript, report_progress))
            for _ in range(self.max_new_tokens - len(walks[-1].tokens)):
                report_progress(prompt.where)
        return CauseFinder(walker, walks, self.weights, is_batched).find()

    @property
    def most_steps(self) -> int:
        """How often `find` reports progress."""
        rounds = 2 if self.also_batched else 1
        return rounds * len(self.prompts) * self.max_new_tokens

    def find(self, report_progress: Callable[[str], None]) -> Generation:
        alone = self._round(report_progress, is_batched=False)
        return _merged(alone, self._round(report_progress, is_batched=True)) if self.also_batched else alone
