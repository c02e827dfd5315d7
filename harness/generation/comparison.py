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
from .walk import Walker
from .weights import Weights

_BATCH = 8
_Answer = tuple[Prompt, Encoded, Transcript]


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
    unjudged = "" if found.fails(found.cause) else alone.unjudged or together.unjudged
    batch = f"{changed} of {len(pairs)} texts change when the prompts go together"
    if alone.error is not None and together.error is not None:
        batch += f"; the logits are off by {alone.error:.2g} alone, and by {together.error:.2g} together"
    prompts = [*alone.prompts, *(replace(one, where=f"{one.where}:batched") for one in together.prompts)]
    return replace(found, prompts=prompts, batch=batch, unjudged=unjudged, cost=alone.cost)


@dataclass
class Comparison:
    reference: Reference
    candidate: Candidate
    weights: Weights | None
    prompts: Sequence[Prompt]
    limit: int
    """The most tokens that either side generates."""
    limits: GenerationLimits

    @cached_property
    def _runs(self) -> Runs:
        return self.reference.runs(self.candidate.dtype, self.candidate.attention, self.weights)

    def _encode(self, prompt: Prompt) -> Encoded:
        return self.reference.encode(prompt, self.limit)

    def _alone(self) -> Iterator[_Answer]:
        for index, prompt in enumerate(self.prompts):
            encoded = self._encode(prompt)
            yield prompt, encoded, self.candidate.transcript(index, encoded, self.limit)

    def _together(self) -> Iterator[_Answer]:
        count = len(self.prompts)
        starts = list(range(0, count - 1, _BATCH))  # a last prompt that would be alone joins the batch before it
        for start, end in zip(starts, [*starts[1:], count]):
            batch = {index: self._encode(self.prompts[index]) for index in range(start, end)}
            yield from zip(self.prompts[start:end], batch.values(), self.candidate.together(batch, self.limit))

    def _round(self, are_batched: bool, advance: Callable[[str], None]) -> Generation:
        walker = Walker(self.reference, self._runs, self.candidate, self.limit, self.limits)
        walks = []
        for prompt, encoded, transcript in self._together() if are_batched else self._alone():
            walks.append(walker.walk(prompt, encoded, transcript, advance))
            for _ in range(self.limit - len(walks[-1].tokens)):
                advance(prompt.where)
        return CauseFinder(walker, walks, self.weights, self._encode, are_batched).find()

    def find(self, also_together: bool, advance: Callable[[str], None]) -> Generation:
        """It calls `advance` once for each token that a prompt may generate, in each round."""
        alone = self._round(are_batched=False, advance=advance)
        return _merged(alone, self._round(are_batched=True, advance=advance)) if also_together else alone
