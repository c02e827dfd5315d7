"""From the walks of all the prompts to one cause."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from ..core import dtypes
from ..core.generation_details import Generation, PromptDetails, Split
from ..core.numerics import HUGE
from ..core.verdicts import Cause
from . import budget
from .budget import Distance, Factors
from .locating import Location, Locator
from .rules import END, NOT_APPLIED, START, Encoded
from .suspects import difference
from .walk import Walk, Walker, shared_length


@dataclass(frozen=True)
class _Excess:
    """The step of a prompt that uses the most of its budget, or the first that exceeds it."""

    used: float
    step: int
    allowed: Distance


def _excess(walk: Walk, factor: float) -> _Excess:
    worst = _Excess(0.0, 0, Distance(0.0, 0.0))
    for number, (measure, honest) in enumerate(zip(walk.measures, budget.honest_errors(walk.measures))):
        allowed = Distance(factor * honest.rms, factor * honest.largest)
        used = min(measure.error.over(allowed), HUGE) if measure.error else 0.0
        if used > worst.used:
            worst = _Excess(used, number, allowed)
        if used > 1:
            break
    return worst


def _remedy(split: Split, dtype: str) -> str:
    size = split.reference_top[0].score
    spacing = float(dtypes.ulp(np.array(size), dtype))
    if dtype not in dtypes.HALVES:
        return "only the same kernels in the same order would settle a tie this close"
    if split.margin is not None and split.margin < spacing:
        return f"near {size:.3g}, {dtype} logits are {spacing:.2g} apart; a float32 output head removes that rounding"
    return f"{dtype} logits can hold this margin, so the layers' rounding overturns it: keep the last ones in float32"


def _cause_of(walk: Walk, excess: _Excess) -> Cause:
    if walk.inputs_differ or excess.used > 1:
        return Cause.MODEL
    if walk.unexplained or walk.ends_differently:
        return Cause.DECODING
    return Cause.ROUNDING if walk.split else Cause.SAME


def _number_or_none(distance: Distance) -> float | None:
    return None if math.isnan(distance.rms) else distance.rms


class CauseFinder:
    """Each of its tests looks for one cause. It writes that into the `Generation`, and says whether it found it."""

    def __init__(self, walker: Walker, walks: Sequence[Walk], encode: Callable[[int], Encoded]) -> None:
        self.walker = walker
        self.walks = walks
        self.encode = encode
        self.candidate = candidate = walker.candidate
        self.reference = walker.reference
        self.factors = Factors.of(candidate.dtype, walker.limits)
        # Rounding can send a token to another expert, and then that step is far off in any honest run.
        self.can_change_experts = self.reference.checkpoint.is_mixture_of_experts and candidate.dtype in dtypes.HALVES
        step_factor = walker.limits.experts_step if self.can_change_experts else self.factors.at_one_step
        self.excesses = [_excess(walk, step_factor) for walk in walks]
        measures = [measure for walk in walks for measure in walk.measures]
        self.scored = [measure for measure in measures if measure.error]
        self.noise = budget.typical([measure.honest for measure in self.scored or measures], self.can_change_experts)
        self.error = budget.typical([measure.error for measure in measures if measure.error], self.can_change_experts)
        self.locator = None
        if candidate.decoder:
            self.locator = Locator(candidate.decoder, walker.exact, walker.honest, self.factors.at_one_step)

    def _details(self, walk: Walk, excess: _Excess) -> PromptDetails:
        shared = shared_length(walk.tokens, walk.reference_tokens)
        return PromptDetails(
            where=walk.where,
            cause=_cause_of(walk, excess),
            shared_text=self.reference.text(walk.tokens[:shared]),
            reference_text=self.reference.text(walk.reference_tokens),
            candidate_text=self.reference.text(walk.tokens),
            steps=len(walk.tokens),
            differing=walk.differing,
            used=excess.used,
            split=walk.split,
            steps_without_a_budget=sum(math.isnan(honest.rms) for honest in budget.honest_errors(walk.measures)),
        )

    def find(self) -> Generation:
        prompts = [self._details(walk, excess) for walk, excess in zip(self.walks, self.excesses)]
        found = Generation(Cause.SAME, self.candidate.label, self.candidate.dtype, prompts, notes=self._notes())
        found.error = _number_or_none(self.error)
        found.noise = _number_or_none(self.noise)
        for test in (
            self._inputs,
            self._logits,
            self._modules,
            self._choices,
            self._endings,
            self._settings,
            self._ties,
        ):
            if test(found):
                break
        # A fault that only the average or a module shows belongs to no one prompt.
        if found.cause.is_fault and not any(prompt.cause is found.cause for prompt in prompts):
            has_unexplained_choices = any(walk.unexplained for walk in self.walks)
            found.prompts = [
                replace(prompt, cause=found.cause)
                if prompt.cause is Cause.DECODING or not has_unexplained_choices
                else prompt
                for prompt in prompts
            ]
        return found

    def _notes(self) -> list[str]:
        rules, candidate_rules = self.reference.rules, self.candidate.rules
        notes = list(self.candidate.notes)
        if unused := [name for name in NOT_APPLIED if name in rules.settings]:
            notes.append(f"opdiff decodes greedily, so it leaves out the reference's {', '.join(unused)}")
        if candidate_rules and not any(walk.unexplained or walk.ends_differently for walk in self.walks):
            idle = [name for name in rules.differences(candidate_rules) if name not in (*NOT_APPLIED, START)]
            differences = [difference(name, rules, candidate_rules) for name in idle]
            notes += [f"{line}, which changes nothing on these prompts" for line in differences]
        if missing := self.reference.missing:
            notes.insert(0, f"the reference lacks {len(missing)} weights, such as {missing[0]}, so they are random")
        if self.can_change_experts:
            notes.append("rounding can choose other experts, so only the median step is judged; float32 shows more")
        if math.isnan(self.noise.rms) and any(walk.tokens for walk in self.walks):
            notes.append(f"the reference itself overflows in {self.candidate.dtype}, so there is no noise budget")
        return notes

    def _inputs(self, found: Generation) -> bool:
        for index, walk in enumerate(self.walks):
            if walk.inputs_differ:
                found.blame(Cause.MODEL, walk.inputs_differ, shown=index)
                found.part = "inputs"
                if self.candidate.decoder:
                    found.notes.append("everything else was compared on the reference's inputs")
                return True
        return False

    def _logits(self, found: Generation) -> bool:
        prompts = range(len(self.walks))
        # Of the prompts that exceed their budget, one whose text differs shows the most.
        index = max(prompts, key=lambda index: (self.excesses[index].used > 1, bool(self.walks[index].split)))
        excess = self.excesses[index]
        mean_ratio = 0.0 if found.error is None else self.error.over(self.noise)
        if excess.used > 1:
            error = self.walks[index].measures[excess.step].error
            is_lost = error is not None and math.isnan(error.rms)
            how = "are NaN or infinite" if is_lost else "are off by more than rounding explains"
            reason = f"the logits {how}, first at step {excess.step}"
        elif mean_ratio > self.factors.on_average:
            index = max(prompts, key=lambda index: self.excesses[index].used)
            allowed = Distance(self.factors.on_average * self.noise.rms, self.excesses[index].allowed.largest)
            excess = replace(self.excesses[index], allowed=allowed)
            reason = f"over all steps, the logits are {mean_ratio:.2g} times as far off as an honest run's"
        else:
            return False
        found.blame(Cause.MODEL, reason, shown=index)
        fails_at_a_first_step = any(one.step == 0 and one.used > 1 for one in self.excesses)
        if self.locator:
            tokens = self.walks[index].tokens[: excess.step]
            self._place(found, self.locator.locate(self.encode(index), tokens, excess.allowed))
        elif excess.used > 1 and not fails_at_a_first_step:
            found.notes.append("every first step is right, which points to the cached path")
        return True

    @staticmethod
    def _place(found: Generation, location: Location) -> None:
        found.part = location.part
        found.path = location.path
        found.module = location.module
        found.detail = location.detail

    def _modules(self, found: Generation) -> bool:
        """Half-precision logits can hide a fault that is plain where it starts."""
        is_coarse = self.candidate.dtype in dtypes.HALVES and not self.can_change_experts
        if not (self.locator and self.candidate.is_another_checkpoint and is_coarse):
            return False
        encoded = self.encode(0)
        location = self.locator.first_module(encoded, self.walks[0].tokens[:-1])
        if location is None:
            return False
        if encoded.source:
            is_in_the_encoder = "encoder" in location.module.split(".")[:2]
            location = replace(location, part="encoder" if is_in_the_encoder else "decoder")
        self._place(found, location)
        found.blame(Cause.MODEL, "a module is off by more than rounding, though the logits' noise hides it")
        return True

    def _choices(self, found: Generation) -> bool:
        unexplained = [index for index, walk in enumerate(self.walks) if walk.unexplained]
        if not unexplained:
            return False
        shown = unexplained[0]
        for suspect in self.walker.suspects:
            if statement := suspect.statement(logits_agree=bool(self.scored)):
                found.blame(Cause.DECODING, statement, suspect.setting, shown)
                return True
        if self.scored:
            reason = "the candidate does not take the likeliest token: sampling, beam search or several settings"
            found.blame(Cause.DECODING, reason, "do_sample", shown)
        else:
            found.blame(Cause.MODEL, "neither rounding nor any one setting explains the tokens", shown=shown)
            found.notes.append(
                "sampling, beam search or other preprocessing would look the same; logits tell them apart"
            )
        return True

    def _endings(self, found: Generation) -> bool:
        rules, candidate_rules = self.reference.rules, self.candidate.rules
        for index, walk in enumerate(self.walks):
            if walk.ends_differently:
                goes_on = f"the candidate goes on after the reference's {END}, {rules.shown(END)}"
                reason = difference(END, rules, candidate_rules) if candidate_rules else goes_on
                found.blame(Cause.DECODING, reason, END, index)
                return True
        return False

    def _settings(self, found: Generation) -> bool:
        """Looks at the settings whose effect greedy decoding from one start cannot show."""
        rules, candidate_rules = self.reference.rules, self.candidate.rules
        if candidate_rules is None:
            return False
        for name in rules.differences(candidate_rules):
            if name in (*NOT_APPLIED, START):
                found.blame(Cause.DECODING, difference(name, rules, candidate_rules), name)
                return True
        return False

    def _ties(self, found: Generation) -> bool:
        for index, walk in enumerate(self.walks):
            if walk.split:
                reason = f"the texts part at near ties, which rounding in {found.dtype} can tip"
                found.blame(Cause.ROUNDING, reason, shown=index)
                found.remedy = _remedy(walk.split, found.dtype)
                return True
        has_tokens = any(walk.tokens for walk in self.walks)
        found.reason = "both sides choose the same tokens" if has_tokens else "no token to compare"
        return True
