"""Scores the tolerances, and the peers' beside them, for each op and dtype."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

import numpy as np

from ...core import dtypes
from ...core.arithmetic import Arithmetic
from ...core.tensor import Array
from ...judge.outputs import Comparison, ToleranceFor
from ..case import Case
from ..runner import Trial
from ..validation import USER_KERNEL
from ..verdict import Judge
from . import faults

OURS = "opdiff"
# (atol, rtol), as torch.testing.assert_close documents them.
_TORCH = {"float16": (1e-5, 1e-3), "bfloat16": (1e-5, 1.6e-2), "float32": (1e-5, 1.3e-6), "float64": (1e-7, 1e-7)}

_PEERS: dict[str, Callable[[Array, str], Array]] = {
    "torch.testing": lambda size, dtype: _TORCH[dtype][0] + _TORCH[dtype][1] * size,
    "Polygraphy": lambda size, dtype: np.maximum(1e-5, 1e-5 * size),  # an element fails only if it breaks both
    "flat 1e-2": lambda size, dtype: 1e-2 + 1e-2 * size,
}
"""Other tools' default tolerances. They get opdiff's checks of shapes, NaNs and selections for free."""
RULES = (OURS, *_PEERS)


def _failing(comparisons: Sequence[Comparison], tolerance_for: ToleranceFor) -> set[str]:
    """The rules under which these outputs fail. The peers compare with the exact value rounded to the dtype."""
    failed = set() if all(comparison.passes(tolerance_for) for comparison in comparisons) else {OURS}
    for comparison in comparisons:
        errors = comparison.errors
        if comparison.defect or (errors is not None and np.isinf(errors.error).any()):
            return set(RULES)
        if errors is not None and errors.error.any():
            differs = errors.error > 0
            rounded = dtypes.rounded(errors.exact[differs], errors.dtype)
            with np.errstate(all="ignore"):
                gap = np.abs(errors.got[differs] - rounded)
            failed |= {name for name, allowed in _PEERS.items() if (gap > allowed(np.abs(rounded), errors.dtype)).any()}
    return failed


@dataclass
class FaultScore:
    caught_by: list[str] = field(default_factory=list)
    below_rounding: bool = True
    """No input shows an effect of an ulp or more. Such a fault is neither caught nor missed."""
    missed_on: list[str] = field(default_factory=list)
    """The backends whose overrides let it through, though the plain tolerance does not."""
    missed_under: list[str] = field(default_factory=list)
    """The declared arithmetics that let it through, though the plain tolerance does not."""

    @property
    def missed(self) -> bool:
        return not self.below_rounding and OURS not in self.caught_by


@dataclass
class Score:
    op: str
    dtype: str
    faults: dict[str, FaultScore] = field(default_factory=dict)
    loose: Counter[str] = field(default_factory=Counter)
    """For each rule, the sets of inputs on which an output of zeros passes though it is wrong."""
    loose_inputs: list[str] = field(default_factory=list)
    correct_runs: int = 0
    false_alarms: Counter[str] = field(default_factory=Counter)
    alarms: list[str] = field(default_factory=list)
    """opdiff's own false alarms, as the arguments that repeat each."""


def _arithmetics(judge: Judge, dtype: str) -> dict[str, Arithmetic]:
    """Each declared arithmetic that departs from IEEE's in this dtype."""
    declared = judge.tolerances.arithmetics
    found = {name: declared.find((name,), dtype) for name in declared.names}
    return {name: arithmetic for name, arithmetic in found.items() if not arithmetic.is_ieee}


def score_faults(case: Case, dtype: str, full: bool, judge: Judge, backends: Sequence[str]) -> Score:
    """A fault is caught if any check of the op in this dtype fails."""
    plain = judge.tolerance_for(case.name, dtype, USER_KERNEL)
    by_backend = {label: judge.tolerance_for(case.name, dtype, label) for label in backends}
    overridden = {label: tolerance for label, tolerance in by_backend.items() if tolerance(dtype) != plain(dtype)}
    arithmetics = _arithmetics(judge, dtype)
    score = Score(case.name, dtype)
    for name in faults.names(case, dtype):  # each backend and arithmetic misses it until an attempt shows otherwise
        score.faults[name] = FaultScore(missed_on=sorted(overridden), missed_under=sorted(arithmetics))

    def wanted(name: str) -> bool:
        fault = score.faults[name]
        is_open = bool(fault.missed_on or fault.missed_under)
        return name == faults.ZEROS or is_open or len(fault.caught_by) < len(RULES)

    for attempt in faults.attempts(case, dtype, full, judge.tolerances.limits, wanted):
        fault, failed = score.faults[attempt.fault], _failing(attempt.comparisons, plain)
        fault.below_rounding = False
        fault.caught_by = [name for name in RULES if name in failed or name in fault.caught_by]
        fault.missed_on = [label for label in fault.missed_on if attempt.passes(overridden[label])]
        fault.missed_under = [name for name in fault.missed_under if attempt.under(arithmetics[name]).passes(plain)]
        if attempt.fault == faults.ZEROS:
            score.loose.update(set(RULES) - failed)
            if OURS not in failed:
                score.loose_inputs.append(attempt.inputs)
    for fault in score.faults.values():
        if OURS not in fault.caught_by:
            fault.missed_on, fault.missed_under = [], []
    return score


def score_trial(score: Score, trial: Trial, judge: Judge) -> None:
    """A kernel counts as correct if it gave outputs and no known issue covers the check, pass or fail."""
    check, outcome = trial.check, trial.outcome
    if outcome.failure or judge.known_issues.covering(check.id, check.target.labels, outcome.versions):
        return
    judgement = judge.judgement(trial)
    if not judgement.comparisons:  # the reference has no answer
        return
    failed = _failing(list(judgement.comparisons.values()), judgement.context.tolerance_for)
    score.correct_runs += 1
    score.false_alarms.update(failed)
    if OURS in failed:
        score.alarms.append(f"{check.id} --seed {check.seed}")
