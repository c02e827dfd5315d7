"""Diagnoses a check of the catalogue: from its output, and from its reference on other inputs and attributes."""

from __future__ import annotations

from ...core import dtypes
from ...core.interrupts import load_whole
from ...core.result import Result
from ...core.verdicts import Pattern, Symptom
from ...diagnosis import reading
from ...diagnosis.patterns import Clue
from ...diagnosis.reading import Reading
from ...judge.judgement import Judgement
from ..borrowed import BorrowedCase
from ..runner import Trial
from ..verdict import Judge
from . import experiments, variance

_MOST_ELEMENTS = 1 << 18
"""Experiments run the reference dozens of times, so a check with larger inputs gets none."""


def read(trial: Trial, judgement: Judgement) -> Reading:
    """What the output alone shows."""
    return reading.read(judgement, next((array for array in trial.sample.inputs.values() if array.dtype != bool), None))


def _experiments(trial: Trial, judgement: Judgement, found: Reading, fault_hint: bool) -> list[Clue]:
    load_whole("torch")
    from . import half_sums  # it imports torch, which a run that passes may never need

    attributes = list(experiments.other_attributes(trial, judgement))
    arithmetic: list[Clue] = []
    is_explained = bool(attributes) or any(clue.pattern == Pattern.NARROWED for clue in found.clues)
    if isinstance(case := trial.check.case, BorrowedCase):
        # There may be thousands of failures. A torch op's reference is one call, whose sums cannot be redone in half.
        is_explained |= bool(found.clues) or case.model_format == "torch"
    if found.mismatch and dtypes.is_float(found.mismatch.errors.dtype) and not is_explained:
        arithmetic += half_sums.clues(trial.sample, found.output, found.mismatch)
        if not arithmetic and found.output == 0:
            arithmetic += variance.clues(trial.sample, found.mismatch)
    return [
        *arithmetic,
        *experiments.flushed_inputs(trial, judgement),
        *experiments.narrowed_integers(trial),
        *attributes,
        *(experiments.seeded_faults(trial, judgement) if fault_hint else ()),
    ]


def with_experiments(trial: Trial, judgement: Judgement, fault_hint: bool = True) -> Reading:
    """What the output shows, and what running the reference again does."""
    result, found = judgement.result, read(trial, judgement)
    is_small = sum(array.size for array in trial.sample.inputs.values()) <= _MOST_ELEMENTS
    is_explained = Symptom.PADDED in result.symptoms or any(clue.pattern == Pattern.LOST_NAN for clue in found.clues)
    if trial.outcome.exported and (clues := list(experiments.wrong_export(trial, judgement))):
        found.clues = [*clues, *found.clues]
        is_explained = True
    # A quantized check's allowance comes from a calibration, which holds for no other inputs or attributes.
    if is_small and not is_explained and trial.check.dtype not in dtypes.QUANTIZED:
        found.clues += _experiments(trial, judgement, found, fault_hint)
    return found


def diagnosed(trial: Trial, judge: Judge, fault_hint: bool = True) -> Result:
    """The judge's result, with the causes of a mismatch. Without `fault_hint`, no seeded fault is tried."""

    def with_causes(own: Trial, judgement: Judgement) -> Result:
        return reading.annotated(judgement.result, with_experiments(own, judgement, fault_hint))

    return judge(trial, with_causes)
