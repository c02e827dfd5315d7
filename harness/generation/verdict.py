"""From the walks of all the prompts to one cause."""

from __future__ import annotations

import math
from collections.abc import Callable, Collection
from dataclasses import replace
from statistics import fmean

import numpy as np

from ..core import dtypes
from ..core.generation_details import INPUTS, WEIGHTS, Cost, Generation, Split
from ..core.verdicts import Cause
from .budget import Distance, Excess, Factors
from .honest_run import honest_bits
from .locating import FEWEST_ROPE_STEPS, USUAL_ROPE_BASES, ModuleLocator, best_rope_fit
from .rules import END, INVISIBLE_IN_STEPS, NOT_APPLIED
from .suspects import difference
from .torch_decoder import TorchDecoder
from .walk import TeacherForcing


def _remedy(split: Split, dtype: str) -> str:
    size = split.reference_top[0].score
    spacing = float(dtypes.ulp(np.array(size), dtype))
    if dtype not in dtypes.HALVES:
        return "only the same kernels in the same order would settle a tie this close"
    if split.margin is not None and split.margin < spacing:
        return f"near {size:.3g}, {dtype} logits are {spacing:.2g} apart; a float32 output head removes that rounding"
    return f"{dtype} logits can hold this margin, so the layers' rounding overturns it: keep the last ones in float32"


def _number_or_none(distance: Distance) -> float | None:
    return None if math.isnan(distance.rms) else distance.rms


def _final_cause(own: Cause, own_causes: Collection[Cause], found: Generation) -> Cause:
    """A prompt's cause, given what all the prompts together showed. `own_causes` are those that each showed alone."""
    is_put_in_doubt = own.is_fault and found.why_not_judged
    has_penalized_scores = own is Cause.MODEL and found.cause is Cause.DECODING
    if is_put_in_doubt or has_penalized_scores:
        return found.cause
    if not found.fails(found.cause):
        return own
    if found.cause is Cause.QUANTIZATION:  # the cost is a mean over all the prompts
        return found.cause
    if found.cause in own_causes:
        return own
    # No prompt shows it alone. It is laid on those with unexplained choices, or on all if there are none.
    if own is Cause.DECODING or Cause.DECODING not in own_causes:
        return found.cause
    return own


class CauseFinder:
    """It walks the prompts once. Then each `_blame_` method looks for one cause, until one of them finds it."""

    def __init__(self, walker: TeacherForcing, report_progress: Callable[[str], None], is_batched: bool) -> None:
        self.walker = walker
        self.walks = walker.walks(report_progress, is_batched)
        self.weights = walker.weights
        self.candidate = candidate = walker.candidate
        self.reference = walker.reference
        self.has_experts = self.reference.checkpoint.is_mixture_of_experts
        self.factors = Factors.of(candidate.dtype, self.has_experts, walker.limits)
        self.excess = Excess([walk.measures for walk in self.walks], self.factors)
        self.locator = None
        if candidate.decoder and not is_batched:  # it repeats a prompt alone
            self.locator = ModuleLocator(candidate.decoder, walker.exact, walker.honest, self.factors.in_a_module)

    @property
    def _lacks_the_weights(self) -> bool:
        return self.weights is not None and self.weights.is_a_guess

    @property
    def _lacks_alternatives(self) -> bool:
        """Whether some step has the log-probability of its own token alone."""
        return any(len(logprobs) == 1 for walk in self.walks for logprobs in walk.logprobs)

    def _cost(self) -> Cost | None:
        divergences = [kl for walk in self.walks for kl in walk.divergences]
        if not (self.weights and divergences):
            return None
        kl, agreement = fmean(divergences), fmean(agrees for walk in self.walks for agrees in walk.agreements)
        return Cost(self.weights.name, kl, self.walker.limits.quantization_kl, agreement, self.weights.furthest)

    def find(self) -> Generation:
        excess, candidate = self.excess, self.candidate
        prompts = [
            walk.details(self.reference, uses, decisive)
            for walk, uses, decisive in zip(self.walks, excess.uses, excess.decisive)
        ]
        found = Generation(Cause.SAME, candidate.label, candidate.dtype, prompts, notes=self._notes())
        found.error = _number_or_none(excess.error)
        found.noise = _number_or_none(excess.noise)
        found.cost = self._cost()
        found.why_not_judged = candidate.why_not_judged
        if self.weights and self.weights.tensors:
            found.honest_run_note = f"with {self.weights.name}" if self._lacks_the_weights else "on the same weights"
        for test in (
            self._blame_inputs,
            self._blame_weights,
            self._blame_penalized_scores,
            self._blame_rope_base,
            self._blame_logits,
            self._blame_modules,
            self._blame_an_expert,
            self._blame_choices,
            self._blame_endings,
            self._blame_settings,
            self._blame_quantization,
            self._blame_ties,
        ):
            test(found)
            if found.cause is not Cause.SAME:
                break
        else:
            has_tokens = any(walk.tokens for walk in self.walks)
            found.reason = "both sides choose the same tokens" if has_tokens else "no token to compare"
        if found.fails(found.cause) and found.why_not_judged:
            found.notes.insert(0, found.why_not_judged)
            found.why_not_judged = ""
        own_causes = {prompt.cause for prompt in prompts}
        found.prompts = [replace(prompt, cause=_final_cause(prompt.cause, own_causes, found)) for prompt in prompts]
        return found

    def _notes(self) -> list[str]:
        rules, candidate_rules = self.reference.rules, self.candidate.rules
        notes = list(self.candidate.notes)
        if unused := [name for name in NOT_APPLIED if name in rules.settings]:
            notes.append(f"opdiff decodes greedily, so it leaves out the reference's {', '.join(unused)}")
        if candidate_rules and not any(walk.unexplained or walk.ends_differently for walk in self.walks):
            idle = [name for name in rules.differences(candidate_rules) if name not in INVISIBLE_IN_STEPS]
            differences = [difference(name, rules, candidate_rules) for name in idle]
            notes += [f"{line}, which changes nothing on these prompts" for line in differences]
        if self.factors.judges_the_median:
            notes.append("rounding can choose other experts, so only the median step and gross errors are judged")
        if self.weights and self.weights.moves_scales:
            notes.append("the quantization moves scales between tensors, so only its cost is judged, and no tensor")
        if self.walker.honest.overflows:
            notes.append("some of the reference's own tensors are too large for float16")
        if math.isnan(self.excess.noise.rms) and any(walk.tokens for walk in self.walks):
            notes.append("the reference's own logits are NaN or infinite, so there is no noise budget")
        return notes

    def _blame_inputs(self, found: Generation) -> None:
        for index, walk in enumerate(self.walks):
            if differ := walk.inputs_differ:
                found.blame(differ.cause, differ.reason, differ.setting, index)
                found.part = INPUTS
                if self.candidate.decoder:
                    found.notes.append("everything else was compared on the reference's inputs")
                return

    def _blame_weights(self, found: Generation) -> None:
        if self.weights and self.weights.fault:
            found.blame(Cause.MODEL, f"{self.weights.name} is further from the original than its quantization explains")
            found.part = WEIGHTS
            found.detail = self.weights.fault

    def _blame_penalized_scores(self, found: Generation) -> None:
        """Some servers give the log-probabilities from after their penalties."""
        if not self.excess.is_over_budget or self._lacks_alternatives:
            return
        measures = [[replace(one, error=one.error_of_new_tokens) for one in walk.measures] for walk in self.walks]
        of_new_tokens = Excess(measures, self.factors)
        seen_tokens_dominate = self.excess.error.rms > self.factors.on_average * of_new_tokens.error.rms
        if seen_tokens_dominate and not of_new_tokens.is_over_budget:
            reason = "only the tokens that have occurred have wrong scores, as after a repetition or frequency penalty"
            found.blame(Cause.DECODING, reason, "repetition_penalty", self._furthest_prompt())

    def _blame_rope_base(self, found: Generation) -> None:
        """A base that is nearly right stays within the noise of bfloat16 or of quantization, so it is always tried."""
        own_base = self.reference.checkpoint.rope_base
        walk = max(self.walks, key=lambda walk: walk.scored_steps)
        has_enough_steps = walk.scored_steps >= FEWEST_ROPE_STEPS
        shows_its_modules = isinstance(self.candidate.decoder, TorchDecoder)
        if not (own_base and has_enough_steps) or shows_its_modules:
            return
        bases = [own_base / 2, own_base * 2]
        if self.excess.is_over_budget or self._lacks_the_weights:
            bases += USUAL_ROPE_BASES
        exact, encoded = self.walker.exact, self.walker.encode(walk.prompt)
        fit = best_rope_fit(exact, own_base, bases, encoded, walk.tokens, walk.logprobs)
        if not fit.gain > self.walker.limits.rope_gain:
            return
        near = "of" if fit.error <= self.factors.on_average * self.excess.noise.rms else "nearer"
        reason = f"the logits fit a rope base {near} {fit.base:.0f}, and the reference has {own_base:.0f}"
        found.blame(Cause.MODEL, reason, "rope_theta", self.walks.index(walk))
        found.notes.insert(0, f"with that base, the error of a typical step is {fit.gain:.1f} times smaller")

    def _furthest_prompt(self) -> int:
        """Of the prompts that exceed their budget, one whose text differs shows the most."""
        decisive = self.excess.decisive
        if self.excess.at_a_step:
            return max(range(len(decisive)), key=lambda index: (decisive[index].exceeds, bool(self.walks[index].split)))
        return max(range(len(decisive)), key=lambda index: decisive[index].used or 0.0)

    def _fits_bfloat16(self) -> bool:
        coarser = 2.0 ** (honest_bits(self.candidate.dtype) - honest_bits("bfloat16"))
        factors = Factors.of("bfloat16", self.has_experts, self.walker.limits).times(coarser)
        return not Excess([walk.measures for walk in self.walks], factors).is_over_budget

    def _blame_logits(self, found: Generation) -> None:
        excess = self.excess
        if not excess.is_over_budget:
            return
        if self.candidate.dtype_is_a_guess and self._fits_bfloat16():
            found.why_not_judged = (
                f"this is a fault in {found.dtype}, and may be rounding in a coarser type; give -d DTYPE"
            )
            return
        index = self._furthest_prompt()
        walk, decisive = self.walks[index], excess.decisive[index]
        if excess.at_a_step:
            error = walk.measures[decisive.step].error
            is_lost = error is not None and math.isnan(error.rms)
            explanation = "quantization" if self._lacks_the_weights else "rounding"
            how = "are NaN or infinite" if is_lost else f"are off by more than {explanation} explains"
            reason = f"the logits {how}, first at step {decisive.step}"
            allowed = decisive.allowed
        else:
            reason = f"over all steps, the logits are {excess.mean_ratio:.2g} times as far off as an honest run's"
            allowed = Distance(self.factors.on_average * excess.noise.rms, decisive.allowed.largest)
        found.blame(Cause.MODEL, reason, shown=index)
        fails_at_a_first_step = any(one.step == 0 and one.exceeds for one in excess.decisive)
        if self.locator:
            self.locator.locate(found, self.walker.encode(walk.prompt), walk.tokens[: decisive.step], allowed)
        elif excess.at_a_step and not fails_at_a_first_step:
            found.notes.append("every first step is right, which points to the cached path")
        if not (self.candidate.decoder or self.weights or self.candidate.storage):
            found.notes.insert(0, "quantized weights would look the same; if it has any, give --weights or --bits")

    def _blame_modules(self, found: Generation) -> None:
        """Half-precision logits can hide a fault that is plain where it starts."""
        is_coarse = self.candidate.dtype in dtypes.HALVES and not self.has_experts
        if not (self.locator and is_coarse):
            return
        walk = self.walks[0]
        encoded = self.walker.encode(walk.prompt)
        if not self.locator.finds_a_module(found, encoded, walk.tokens[:-1]):
            return
        if encoded.source:
            found.part = "encoder" if "encoder" in found.module.split(".")[:2] else "decoder"
        found.blame(Cause.MODEL, "a module is off by more than rounding, though the logits' noise hides it")

    def _blame_an_expert(self, found: Generation) -> None:
        """One wrong expert among many moves too few steps for the median to show it."""
        can_compare = self.factors.judges_the_median and not self.weights
        if self.locator and can_compare and self.locator.finds_a_changed_weight(found):
            found.blame(Cause.MODEL, "a weight is not the reference's, though the logits' noise hides it")

    def _blame_choices(self, found: Generation) -> None:
        unexplained = [index for index, walk in enumerate(self.walks) if walk.unexplained]
        # Without alternatives, the choices were held to the noise of a dtype that has turned out to be too fine.
        if not unexplained or (self.excess.is_over_budget and self._lacks_alternatives):
            return
        shown = unexplained[0]
        for suspect in self.walker.suspects:
            if statement := suspect.statement(logits_agree=self.excess.has_scores):
                found.blame(Cause.DECODING, statement, suspect.setting, shown)
                return
        if self.excess.has_scores:
            reason = "the candidate does not take the likeliest token: sampling, beam search or several settings"
            found.blame(Cause.DECODING, reason, "do_sample", shown)
        else:
            found.blame(Cause.MODEL, "neither rounding nor any one setting explains the tokens", shown=shown)
            found.notes.append(
                "sampling, beam search or other preprocessing would look the same; logits tell them apart"
            )

    def _blame_endings(self, found: Generation) -> None:
        rules, candidate_rules = self.reference.rules, self.candidate.rules
        for index, walk in enumerate(self.walks):
            if walk.ends_differently:
                goes_on = f"the candidate goes on after the reference's {END}, {rules.shown(END)}"
                reason = difference(END, rules, candidate_rules) if candidate_rules else goes_on
                found.blame(Cause.DECODING, reason, END, index)
                return

    def _blame_settings(self, found: Generation) -> None:
        """Looks at the settings whose effect greedy decoding from one start cannot show."""
        rules, candidate_rules = self.reference.rules, self.candidate.rules
        if candidate_rules is None:
            return
        for name in rules.differences(candidate_rules):
            if name in INVISIBLE_IN_STEPS:
                found.blame(Cause.DECODING, difference(name, rules, candidate_rules), name)
                return

    def _blame_quantization(self, found: Generation) -> None:
        parted = [index for index, walk in enumerate(self.walks) if walk.quantization_splits]
        has_judged_an_engine = self.excess.has_scores and not (found.why_not_judged or self.candidate.is_only_weights)
        of_the_engine = "the engine is right, and " if has_judged_an_engine else ""
        if self._lacks_the_weights:
            found.blame(Cause.QUANTIZATION, "the differences are no larger than quantization makes them")
            found.why_not_judged = "without --weights, a fault of this size cannot be told from what quantization costs"
        elif found.cost and found.cost.is_too_high:
            reason = f"{of_the_engine}the quantized weights cost more than their limit"
            found.blame(Cause.QUANTIZATION, reason, shown=min(parted, default=0))
        elif parted:
            reason = f"{of_the_engine}the texts part where the quantized weights choose another token"
            found.blame(Cause.QUANTIZATION, reason, shown=parted[0])

    def _blame_ties(self, found: Generation) -> None:
        for index, walk in enumerate(self.walks):
            if walk.split:
                reason = f"the texts part at near ties, which rounding in {found.dtype} can tip"
                found.blame(Cause.ROUNDING, reason, shown=index)
                if self.candidate.decoder or not walk.scored_steps:  # the remedy reads the logits' size
                    found.remedy = _remedy(walk.split, found.dtype)
                return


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


def compare(walker: TeacherForcing, report_progress: Callable[[str], None]) -> Generation:
    """Judges each prompt alone and, on request, the prompts together."""
    alone = CauseFinder(walker, report_progress, is_batched=False).find()
    if not walker.also_batched:
        return alone
    return _merged(alone, CauseFinder(walker, report_progress, is_batched=True).find())
