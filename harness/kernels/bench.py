"""A kernel beside its standard: one sample in, one judged answer out."""

from __future__ import annotations

from dataclasses import dataclass, replace

from ..core.errors import OutsideDomain
from ..inputs.for_calls.sample import NORMAL, Role, Sample
from ..judge.judgement import Judgement
from .calling import Answer, KernelCall
from .contract import Contract
from .isolation import Kernel
from .poisoning import Memory, poisoned_memory
from .standard import Expectation, Standard


def _call(sample: Sample, expectation: Expectation) -> KernelCall:
    return KernelCall(sample, expectation.changes, expectation.gradients)


@dataclass(frozen=True)
class Bench:
    kernel: Kernel
    standard: Standard
    contract: Contract

    def expectation(self, sample: Sample) -> Expectation | None:
        """None if the contract leaves the sample out, or if it has no right answer."""
        if self.contract.excludes(sample):
            return None
        try:
            return self.standard.expectation(sample, self.contract)
        except OutsideDomain:
            return None

    def plain_answer(self, sample: Sample, expectation: Expectation) -> Answer:
        return self.kernel.answer(_call(sample, expectation))

    def answer_on(self, memory: Memory, sample: Sample, expectation: Expectation) -> Answer:
        return self.kernel.answer(replace(_call(sample, expectation), memory=memory))

    def answer(self, sample: Sample, expectation: Expectation) -> Answer:
        """Poisoned memory comes with torch's deterministic kernels, so most input classes go without it."""
        if sample.input_class != NORMAL and sample.role is not Role.VARIED:
            return self.plain_answer(sample, expectation)
        return self.answer_on(poisoned_memory, sample, expectation)

    def second_answer(self, sample: Sample, expectation: Expectation) -> Answer:
        """The kernel gets the tensors of its last call, with new contents. That finds a cache by any key."""
        return self.kernel.answer(replace(_call(sample, expectation), in_the_same_tensors=True))

    def judged(self, sample: Sample, expectation: Expectation, answer: Answer, diagnose: bool = False) -> Judgement:
        judged = expectation.judged(sample, answer, diagnose)
        for defect in answer.defects:
            judged = judged.with_defect(defect)
        return judged
