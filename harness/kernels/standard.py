"""What the examination needs of a kernel's subject: inputs to try, and a standard by which to judge the answers."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import Protocol

from ..core.check_id import CheckId
from ..core.evidence import Evidence
from ..core.result import Result
from ..core.tensor import Array
from ..core.verdicts import Verdict
from ..inputs.for_calls.sample import Arguments, Sample
from ..judge.outputs import Comparison, Defect, ToleranceFor
from .calling import Answer
from .contract import Contract
from .evaluation import Gradients


@dataclass(frozen=True)
class Names:
    """What the results of one examination share."""

    subject: str
    kernel: str
    seed: int

    def unjudged(self, part: str, dtype: str) -> Result:
        check = CheckId(self.subject, part, dtype, self.kernel)
        return Result(str(check), self.subject, self.kernel, dtype, seed=self.seed)


@dataclass(frozen=True)
class Judged:
    result: Result
    comparisons: Mapping[str, Comparison] = field(default_factory=dict)
    """By the label of each output."""
    tolerance_for: ToleranceFor | None = None

    def with_defect(self, defect: Defect) -> Judged:
        result = self.result
        evidence = result.evidence or Evidence((), ())
        failed = replace(
            result,
            verdict=result.verdict if result.verdict.wrong else Verdict.MISMATCH,
            symptoms=tuple(dict.fromkeys((*result.symptoms, defect.symptom))),
            message=f"{result.message}\n{defect.message}" if result.verdict.wrong else defect.message,
            evidence=replace(evidence, firm=(*evidence.firm, (defect.symptom, defect.message))),
        )
        return replace(self, result=failed)

    def with_cause(self, text: str, pattern: str, alone: bool = False) -> Judged:
        """With `alone`, it replaces the causes that were read from the output."""
        causes, patterns = ((), ()) if alone else (self.result.causes, self.result.patterns or ())
        return replace(self, result=replace(self.result, causes=(*causes, text), patterns=(*patterns, str(pattern))))


class Expectation(Protocol):
    """The right answers for one sample's values."""

    @property
    def changes(self) -> Collection[str]:
        """The inputs that a kernel must change in place."""

    @property
    def gradients(self) -> Gradients | None: ...

    @property
    def values(self) -> Mapping[str, Array]: ...

    def judged(self, sample: Sample, answer: Answer, diagnose: bool = True) -> Judged: ...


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
