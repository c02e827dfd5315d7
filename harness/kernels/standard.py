"""A kernel's subject: the samples to try, the standard that judges the answers, and the bench that joins them."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Mapping
from contextlib import nullcontext
from dataclasses import dataclass
from typing import Protocol

from ..core.check_id import CheckId
from ..core.errors import OutsideDomain
from ..core.result import Result
from ..core.tensor import Array
from ..inputs.for_calls.sample import NORMAL, Arguments, Role, Sample
from ..judge.judgement import Judgement
from .calling import Answer, KernelCall, Memory, poisoned_memory
from .contract import Contract
from .evaluation import Gradients
from .isolation import Kernel


@dataclass(frozen=True)
class Names:
    """What the results of one examination share."""

    subject: str
    kernel: str
    seed: int

    def unjudged(self, part: str, dtype: str) -> Result:
        check = CheckId(self.subject, part, dtype, self.kernel)
        return Result(str(check), self.subject, self.kernel, dtype, seed=self.seed)


class Expectation(Protocol):
    """The right answers for one sample's values."""

    @property
    def changes(self) -> Collection[str]:
        """The inputs that a kernel must change in place."""

    @property
    def gradients(self) -> Gradients | None: ...

    @property
    def values(self) -> Mapping[str, Array]: ...

    def judged(self, sample: Sample, answer: Answer, diagnose: bool = True) -> Judgement: ...


class Standard(Protocol):
    @property
    def notes(self) -> Collection[str]: ...

    def is_defined(self, sample: Sample) -> bool:
        """Whether the reference takes these shapes and attributes."""

    def expectation(self, sample: Sample, contract: Contract) -> Expectation:
        """Raises `OutsideDomain` where the sample has no right answer."""

    def other_contracts(self, contract: Contract) -> Mapping[str, Contract]:
        """The other conventions that a kernel may follow, by the keyword that declares each."""


class Samples(Protocol):
    @property
    def names(self) -> Collection[str]:
        """Those of the input classes, the variants and the optional tensors."""

    @property
    def tensors(self) -> Collection[str]: ...

    @property
    def arguments(self) -> Collection[str]:
        """The names of those whose values a contract can keep."""

    @property
    def notes(self) -> Collection[str]: ...

    def asked(self, dtype: str) -> Mapping[str, str]:
        """The inputs that the user gave, by their names in a check's id, each in words."""

    def in_dtype(self, dtype: str) -> Iterator[Sample]: ...

    def may_change(self, name: str, arguments: Arguments) -> bool:
        """Whether a second call may give this argument another value."""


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

    def answer(
        self, sample: Sample, expectation: Expectation, memory: Memory | None = None, in_the_same_tensors: bool = False
    ) -> Answer:
        """Poisoned memory comes with torch's deterministic kernels, so by default most input classes go without it."""
        is_poisoned = sample.input_class == NORMAL or sample.role is Role.VARIED
        memory = memory or (poisoned_memory if is_poisoned else nullcontext)
        call = KernelCall(sample, expectation.changes, expectation.gradients, memory, in_the_same_tensors)
        return self.kernel.answer(call)

    def two_answers(self, first: Sample, sample: Sample, expectation: Expectation) -> tuple[Answer, Answer]:
        """Calls the kernel twice in the same tensors, the second time with new contents. That finds any cache."""
        earlier = self.answer(first, expectation, nullcontext)
        return earlier, self.answer(sample, expectation, nullcontext, in_the_same_tensors=True)

    def judged(self, sample: Sample, expectation: Expectation, answer: Answer, diagnose: bool = False) -> Judgement:
        judged = expectation.judged(sample, answer, diagnose)
        for defect in answer.defects:
            judged = judged.with_defect(defect)
        return judged
