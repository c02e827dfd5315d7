"""The check of a reference's own gradients against finite differences."""

from __future__ import annotations

from dataclasses import replace

from ..core.coverage import Coverage
from ..core.verdicts import Symptom
from ..inputs.for_calls.sample import Role
from ..oracle.aten.gradients import disagreements
from ..oracle.aten.rerun import NOT_RERUN
from .derived import DerivedStandard
from .examination import KernelExamination

NAME = "finite-differences"


def check(examination: KernelExamination, standard: DerivedStandard, dtype: str) -> None:
    """It takes the first sample on which the kernel's gradients are checked."""
    contract = examination.bench.contract
    if not standard.grad or NAME in contract.without:
        return
    samples = (sample for sample in examination.samples.in_dtype(dtype) if sample.role is Role.BASE)
    sample = next((one for one in samples if examination.bench.expectation(one)), None)
    gradients = standard.gradients_for(sample.arguments, contract) if sample else None
    if sample is None or gradients is None:
        return
    forward = standard.reference.recorded(sample.arguments)
    backward = standard.reference.recorded(sample.arguments, gradients)
    unjudged, limits = examination.names.unjudged(NAME, dtype), examination.judge.tolerances.limits.kernels
    groups = {name: [name] for name in gradients.inputs}
    try:
        found = list(disagreements(forward, backward, groups, gradients.seed, limits))
    except NOT_RERUN as error:
        examination.add(replace(unjudged, message=f"finite differences cannot be taken: {error}"))
        return
    coverage = Coverage(outputs=len(groups), elements_judged=len(groups), rejects_zeros=True)
    if not found:
        examination.add(unjudged.concluded(coverage, is_wrong=False))
        return
    lines = [f"the reference's own {line}" for line in found]
    lines.append(f"if that is meant, as in a straight-through estimator, pass without=[{NAME!r}]")
    examination.add(replace(unjudged.concluded(coverage, True, "\n".join(lines)), symptoms=(Symptom.REFERENCE,)))
