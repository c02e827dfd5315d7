"""What the examination needs of a kernel's subject: inputs to try, and a standard by which to judge the answers."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass
from typing import Protocol

from ..core.check_id import CheckId
from ..core.result import Result
from ..core.tensor import Array
from ..inputs.for_calls.sample import Arguments, Sample
from ..judge.judgement import Judgement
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
