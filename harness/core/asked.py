"""The ops, dtypes and examples that a user named. A run is green only if each of them was judged."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from .result import Result
from .text import shortened


@dataclass(frozen=True, slots=True)
class Asked:
    """Some check that fits all the fields must be judged. An empty field fits any check."""

    name: str
    """In the user's words."""
    ops: tuple[str, ...] = ()
    inputs: str = ""
    """The inputs' name in a check's id, or its start up to a dot."""
    dtypes: tuple[str, ...] = ()
    backend: str = ""

    @property
    def shortfall(self) -> str:
        return f"{self.name} was not judged" + (f" on {self.backend}" if self.backend else "")

    def fits(self, result: Result) -> bool:
        if (self.ops and result.op not in self.ops) or (self.dtypes and result.dtype not in self.dtypes):
            return False
        check = result.check_id if self.inputs else None
        has_the_inputs = check is None or f"{check.part}.".startswith(f"{self.inputs}.")
        return has_the_inputs and self.backend in ("", result.backend)


def why_unjudged(results: Sequence[Result]) -> str:
    """Why these results, which are all that there are of something, show nothing."""
    if not results:
        return "no check has it with the other choices"
    return f"{results[0].verdict}: {shortened(results[0].message, 300)}"


def unjudged(asked: Iterable[Asked], results: Sequence[Result]) -> list[str]:
    """A sentence for each thing that was asked for and that no result has judged."""
    sides = [side for result in results for side in result.by_backend]
    return [
        f"{one.shortfall}: {why_unjudged(list(filter(one.fits, sides)))}"
        for one in asked
        if not any(one.fits(result) and result.was_judged for result in sides)
    ]
