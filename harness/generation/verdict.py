"""From the walks of all the prompts to one cause."""

from __future__ import annotations

import math
from collections.abc import Collection, Sequence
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
from .walk import TeacherForcing, Walk
from .weights import Weights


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
    """Each `_blames_` method looks for one cause. It notes what it finds, and returns whether it blames that."""

    def __init__(
        self, walker: TeacherForcing, walks: Sequence[Walk], weights: Weights | None, is_batched: bool
    ) -> None:
        self.walker = walker
        self.walks = walks
        self.weights = weights
        self.candidate = candidate = walker.candidate
        self.reference = walker.reference
        self.has_experts = self.reference.checkpoint.is_mixture_of_experts
        self.factors = Factors.of(candidate.dtype, self.has_experts, walker.limits)
        self.excess = Excess([walk.measures for walk in walks], self.factors)
        self.locator = None
        if candidate.decoder and not is_batched:  # it repeats a prompt alone
            runs = walker.runs
            self.locator = ModuleLocator(candidate.decoder, runs.exact, runs.honest, self.factors.in_a_module)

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
            self._blames_inputs,
            self._blames_weights,
            self._blames_penalized_scores,
            self._blames_rope_base,
            self._blames_logits,
            self._blames_modules,
            self._blames_an_expert,
            self._blames_choices,
            self._blames_endings,
            self._blames_settings,
            self._blames_quantization,
            self._blames_ties,
        ):
            if test(found):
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
        if self.walker.runs.honest.overflows:
            notes.append("some of the reference's own tensors are too large for float16")
        if math.isnan(self.excess.noise.rms) and any(walk.tokens for walk in self.walks):
            notes.append("the reference's own logits are NaN or infinite, so there is no noise budget")
        return notes

    def _blames_inputs(self, found: Generation) -> bool:
        for index, walk in enumerate(self.walks):
            if differ := walk.inputs_differ:
                found.blame(differ.cause, differ.reason, differ.setting, index)
                found.part = INPUTS
                if self.candidate.decoder:
                    found.notes.append("everything else was compared on the reference's inputs")
                return True
        return False

    def _blames_weights(self, found: Generation) -> bool:
        if not (self.weights and self.weights.fault):
            return False
        found.blame(Cause.MODEL, f"{self.weights.name} is further from the original than its quantization explains")
        found.part = WEIGHTS
        found.detail = self.weights.fault
        return True

    def _blames_penalized_scores(self, found: Generation) -> bool:
        """Some servers give the log-probabilities from after their penalties."""
        if not self.excess.is_over_budget or self._lacks_alternatives:
            return False
        measures = [[replace(one, error=one.error_of_new_tokens) for one in walk.measures] for walk in self.walks]
        of_new_tokens = Excess(measures, self.factors)
        seen_tokens_dominate = self.excess.error.rms > self.factors.on_average * of_new_tokens.error.rms
        if of_new_tokens.is_over_budget or not seen_tokens_dominate:
            return False
        reason = "only the tokens that have occurred have wrong scores, as after a repetition or frequency penalty"
        found.blame(Cause.DECODING, reason, "repetition_penalty", self._furthest_prompt())
        return True

    def _blames_rope_base(self, found: Generation) -> bool:
        """A base that is nearly right stays within the noise of bfloat16 or of quantization, so it is always tried."""
        own_base = self.reference.checkpoint.rope_base
        walk = max(self.walks, key=lambda walk: walk.scored_steps)
        has_enough_steps = walk.scored_steps >= FEWEST_ROPE_STEPS
        shows_its_modules = isinstance(self.candidate.decoder, TorchDecoder)
        if not (own_base and has_enough_steps) or shows_its_modules:
            return False
        bases = [own_base / 2, own_base * 2]
        if self.excess.is_over_budget or self._lacks_the_weights:
            bases += USUAL_ROPE_BASES
        exact, encoded = self.walker.runs.exact, self.walker.encode(walk.prompt)
        fit = best_rope_fit(exact, own_base, bases, encoded, walk.tokens, walk.logprobs)
        if not fit.gain > self.walker.limits.rope_gain:
            return False
        near = "of" if fit.error <= self.factors.on_average * self.excess.noise.rms else "nearer"
        reason = f"the logits fit a rope base {near} {fit.base:.0f}, and the reference has {own_base:.0f}"
        found.blame(Cause.MODEL, reason, "rope_theta", self.walks.index(walk))
        found.notes.insert(0, f"with that base, the error of a typical step is {fit.gain:.1f} times smaller")
        return True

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

    def _blames_logits(self, found: Generation) -> bool:
        excess = self.excess
        if not excess.is_over_budget:
            return False
        if self.candidate.dtype_is_a_guess and self._fits_bfloat16():
            found.why_not_judged = (
                f"this is a fault in {found.dtype}, and may be rounding in a coarser type; give -d DTYPE"
            )
            return False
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
        return True

    def _blames_modules(self, found: Generation) -> bool:
        """Half-precision logits can hide a fault that is plain where it starts."""
        is_coarse = self.candidate.dtype in dtypes.HALVES and not self.has_experts
        if not (self.locator and is_coarse):
            return False
        walk = self.walks[0]
        encoded = self.walker.encode(walk.prompt)
        if not self.locator.finds_a_module(found, encoded, walk.tokens[:-1]):
            return False
        if encoded.source:
            found.part = "encoder" if "encoder" in found.module.split(".")[:2] else "decoder"
        found.blame(Cause.MODEL, "a module is off by more than rounding, though the logits' noise hides it")
        return True

    def _blames_an_expert(self, found: Generation) -> bool:
        """One wrong expert among many moves too few steps for the median to show it."""
        can_compare = self.factors.judges_the_median and not self.weights
        if not (self.locator and can_compare and self.locator.finds_a_changed_weight(found)):
            return False
        found.blame(Cause.MODEL, "a weight is not the reference's, though the logits' noise hides it")
        return True

    def _blames_choices(self, found: Generation) -> bool:
        unexplained = [index for index, walk in enumerate(self.walks) if walk.unexplained]
        # Without alternatives, the choices were held to the noise of a dtype that has turned out to be too fine.
        if not unexplained or (self.excess.is_over_budget and self._lacks_alternatives):
            return False
        shown = unexplained[0]
        for suspect in self.walker.suspects:
            if statement := suspect.statement(logits_agree=self.excess.has_scores):
                found.blame(Cause.DECODING, statement, suspect.setting, shown)
                return True
        if self.excess.has_scores:
            reason = "the candidate does not take the likeliest token: sampling, beam search or several settings"
            found.blame(Cause.DECODING, reason, "do_sample", shown)
        else:
            found.blame(Cause.MODEL, "neither rounding nor any one setting explains the tokens", shown=shown)
            found.notes.append(
                "sampling, beam search or other preprocessing would look the same; logits tell them apart"
            )
        return True

    def _blames_endings(self, found: Generation) -> bool:
        rules, candidate_rules = self.reference.rules, self.candidate.rules
        for index, walk in enumerate(self.walks):
            if walk.ends_differently:
                goes_on = f"the candidate goes on after the reference's {END}, {rules.shown(END)}"
                reason = difference(END, rules, candidate_rules) if candidate_rules else goes_on
                found.blame(Cause.DECODING, reason, END, index)
                return True
        return False

    def _blames_settings(self, found: Generation) -> bool:
        """Looks at the settings whose effect greedy decoding from one start cannot show."""
        rules, candidate_rules = self.reference.rules, self.candidate.rules
        if candidate_rules is None:
            return False
        for name in rules.differences(candidate_rules):
            if name in INVISIBLE_IN_STEPS:
                found.blame(Cause.DECODING, difference(name, rules, candidate_rules), name)
                return True
        return False

    def _blames_quantization(self, found: Generation) -> bool:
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
        return found.cause is Cause.QUANTIZATION

    def _blames_ties(self, found: Generation) -> bool:
        for index, walk in enumerate(self.walks):
            if walk.split:
                reason = f"the texts part at near ties, which rounding in {found.dtype} can tip"
                found.blame(Cause.ROUNDING, reason, shown=index)
                if self.candidate.decoder or not walk.scored_steps:  # the remedy reads the logits' size
                    found.remedy = _remedy(walk.split, found.dtype)
                return True
        return False
