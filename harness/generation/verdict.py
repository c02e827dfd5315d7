"""From the walks of all the prompts to one cause."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from ..core import dtypes
from ..core.generation_details import Generation, PromptDetails, Split
from ..core.verdicts import Cause
from . import budget
from .budget import Distance
from .locating import Location, Locator
from .rules import END, NOT_APPLIED, START, Encoded
from .suspects import difference
from .walk import Walk, Walker, shared_length

_ONLY_OVERFLOWS = 1e4


@dataclass(frozen=True)
class _Excess:
    """The step of a prompt that uses the most of its budget, or the first that exceeds it."""

    used: float
    step: int
    allowed: Distance


def _excess(walk: Walk, factor: float) -> _Excess:
    worst = _Excess(0.0, 0, Distance(0.0, 0.0))
    for number, (measure, noise) in enumerate(zip(walk.measures, budget.yardsticks(walk.measures))):
        allowed = Distance(factor * noise.rms, factor * noise.largest)
        if measure.error and worst.used <= 1 and (used := min(measure.error.over(allowed), 1e9)) > worst.used:
            worst = _Excess(used, number, allowed)
    return worst


def _remedy(split: Split, dtype: str) -> str:
    size = split.reference_top[0].score
    spacing = float(dtypes.ulp(np.array(size), dtype))
    if dtype not in dtypes.HALVES:
        return "only the same kernels in the same order would settle a tie this close"
    if split.margin is not None and split.margin < spacing:
        return f"near {size:.3g}, {dtype} logits are {spacing:.2g} apart; a float32 output head removes that rounding"
    return f"{dtype} logits can hold this margin, so the layers' rounding overturns it: keep the last ones in float32"


class Examiner:
    def __init__(self, walker: Walker, walks: Sequence[Walk], encode: Callable[[int], Encoded]) -> None:
        self.walker, self.walks, self.encode = walker, walks, encode
        self.candidate, self.reference = walker.candidate, walker.reference
        step_factor, self.mean_factor = budget.factors(self.candidate.dtype)
        # Rounding can send a token to another expert, and then that step is far off in any honest run.
        self.jumps = self.reference.checkpoint.routes and self.candidate.dtype in dtypes.HALVES
        self.excesses = [_excess(walk, _ONLY_OVERFLOWS if self.jumps else step_factor) for walk in walks]
        measures = [measure for walk in walks for measure in walk.measures]
        self.scored = [measure for measure in measures if measure.error]
        self.noise = budget.typical([measure.honest for measure in self.scored or measures], self.jumps)
        self.error = budget.typical([measure.error for measure in self.scored if measure.error], self.jumps)
        decoder = self.candidate.decoder
        self.locator = decoder and Locator(decoder, walker.exact, walker.honest, self.candidate.dtype)

    def _details(self, walk: Walk, excess: _Excess) -> PromptDetails:
        shared = shared_length(walk.tokens, walk.reference_tokens)
        cause = Cause.ROUNDING if walk.split else Cause.SAME
        cause = Cause.DECODING if walk.unexplained or walk.ends_differently else cause
        cause = Cause.MODEL if walk.inputs_differ or excess.used > 1 else cause
        texts = (self.reference.text(tokens) for tokens in (walk.tokens[:shared], walk.reference_tokens, walk.tokens))
        common, ours, theirs = texts
        steps = len(walk.tokens)
        return PromptDetails(walk.where, cause, common, ours, theirs, steps, walk.differing, excess.used, walk.split)

    def examine(self) -> Generation:
        prompts = [self._details(*pair) for pair in zip(self.walks, self.excesses)]
        found = Generation(Cause.SAME, self.candidate.label, self.candidate.dtype, prompts, notes=self._notes())
        found.error, found.noise = (None if math.isnan(one.rms) else one.rms for one in (self.error, self.noise))
        for decide in (self._inputs, self._logits, self._modules, self._choices, self._settings, self._ties):
            if decide(found):
                break
        # A fault that only the average or a module shows belongs to no one prompt.
        if found.cause.is_fault and not any(prompt.cause is found.cause for prompt in prompts):
            blamed = {Cause.DECODING} if any(walk.unexplained for walk in self.walks) else set(Cause)
            found.prompts = [replace(one, cause=found.cause) if one.cause in blamed else one for one in prompts]
        return found

    def _notes(self) -> list[str]:
        rules, own = self.reference.rules, self.candidate.rules
        notes = list(self.candidate.notes)
        if unused := [name for name in NOT_APPLIED if name in rules.settings]:
            notes.append(f"opdiff decodes greedily, so it leaves out the reference's {', '.join(unused)}")
        if own and not any(walk.unexplained or walk.ends_differently for walk in self.walks):
            idle = [name for name in rules.differences(own) if name not in (*NOT_APPLIED, START)]
            notes += [f"{difference(name, rules, own)}, which changes nothing on these prompts" for name in idle]
        if missing := self.reference.missing:
            notes.insert(0, f"the reference lacks {len(missing)} weights, such as {missing[0]}, so they are random")
        if self.jumps:
            notes.append("rounding can choose other experts, so only the median step is judged; float32 shows more")
        if math.isnan(self.noise.rms) and any(walk.tokens for walk in self.walks):
            notes.append(f"the reference itself overflows in {self.candidate.dtype}, so there is no noise budget")
        return notes

    def _inputs(self, found: Generation) -> bool:
        for index, walk in enumerate(self.walks):
            if walk.inputs_differ:
                found.cause, found.part, found.shown, found.reason = Cause.MODEL, "inputs", index, walk.inputs_differ
                if self.candidate.decoder:
                    found.notes.append("everything else was compared on the reference's inputs")
                return True
        return False

    def _logits(self, found: Generation) -> bool:
        index = max(range(len(self.walks)), key=lambda i: (self.excesses[i].used > 1, bool(self.walks[i].split)))
        excess, ratio = self.excesses[index], self.error.over(self.noise) if found.error is not None else 0.0
        if excess.used > 1:
            error = self.walks[index].measures[excess.step].error
            size = (
                "are NaN or infinite" if error and math.isnan(error.rms) else "are off by more than rounding explains"
            )
            found.reason = f"the logits {size}, first at step {excess.step}"
        elif ratio > self.mean_factor:
            index = max(range(len(self.walks)), key=lambda i: self.excesses[i].used)
            excess = self.excesses[index]
            excess = replace(excess, allowed=Distance(self.mean_factor * self.noise.rms, excess.allowed.largest))
            found.reason = f"over all steps, the logits are {ratio:.2g} times as far off as an honest run's"
        else:
            return False
        found.cause, found.shown = Cause.MODEL, index
        if self.locator:
            tokens = self.walks[index].tokens[: excess.step]
            self._place(found, self.locator.locate(self.encode(index), tokens, excess.allowed))
        elif all(one.step or one.used <= 1 for one in self.excesses) and excess.used > 1:
            found.notes.append("every first step is right, which points to the cached path")
        return True

    @staticmethod
    def _place(found: Generation, at: Location) -> None:
        found.part, found.path, found.module, found.detail = at.part, at.path, at.module, at.detail

    def _modules(self, found: Generation) -> bool:
        """Half-precision logits can hide a fault that is plain where it starts."""
        is_coarse = self.candidate.dtype in dtypes.HALVES and not self.jumps
        if not (self.locator and self.candidate.is_another_checkpoint and is_coarse):
            return False
        encoded = self.encode(0)
        if not (at := self.locator.first_module(encoded, self.walks[0].tokens[:-1])):
            return False
        part = ("encoder" if "encoder" in at.module.split(".")[:2] else "decoder") if encoded.source else ""
        self._place(found, replace(at, part=part))
        found.cause, found.reason = (
            Cause.MODEL,
            "a module is off by more than rounding, though the logits' noise hides it",
        )
        return True

    def _choices(self, found: Generation) -> bool:
        rules, own = self.reference.rules, self.candidate.rules
        chose = [index for index, walk in enumerate(self.walks) if walk.unexplained]
        ended = [index for index, walk in enumerate(self.walks) if walk.ends_differently]
        if not chose and not ended:
            return False
        found.cause, found.shown = Cause.DECODING, (chose or ended)[0]
        named = [(one.setting, said) for one in self.walker.suspects if (said := one.statement(bool(self.scored)))]
        if not chose:
            goes_on = f"the candidate goes on after the reference's {END}, {rules.shown(END)}"
            found.setting, found.reason = END, difference(END, rules, own) if own else goes_on
        elif named:
            found.setting, found.reason = named[0]
        elif self.scored:
            found.setting = "do_sample"
            found.reason = "the candidate does not take the likeliest token: sampling, beam search or several settings"
        else:
            found.cause, found.reason = Cause.MODEL, "neither rounding nor any one setting explains the tokens"
            found.notes.append(
                "sampling, beam search or other preprocessing would look the same; logits tell them apart"
            )
        return True

    def _settings(self, found: Generation) -> bool:
        """Those whose effect greedy decoding from one start cannot show."""
        rules, own = self.reference.rules, self.candidate.rules
        names = [name for name in rules.differences(own or rules) if name in (*NOT_APPLIED, START)]
        if own and names:
            found.cause, found.setting, found.reason = Cause.DECODING, names[0], difference(names[0], rules, own)
        return bool(names)

    def _ties(self, found: Generation) -> bool:
        for index, walk in enumerate(self.walks):
            if walk.split:
                found.cause, found.shown, found.remedy = Cause.ROUNDING, index, _remedy(walk.split, found.dtype)
                found.reason = f"the texts part at near ties, which rounding in {found.dtype} can tip"
                return True
        found.reason = (
            "both sides choose the same tokens" if any(walk.tokens for walk in self.walks) else "no token to compare"
        )
        return True
