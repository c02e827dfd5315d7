"""What came back from a backend, before any judgement."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from .placement import PlacedNode
from .tensor import Array
from .verdicts import Verdict

LAST_OUTPUT = "; it last printed: "
"""In the message of a crash, this comes before what the worker printed last."""


class Failure(Exception):
    """A backend gave no outputs. With `own_fault`, the reason is in opdiff's own code."""

    def __init__(self, verdict: Verdict, message: str, own_fault: bool = False) -> None:
        super().__init__(message)
        self.own_fault = own_fault
        self.verdict = verdict
        self.message = message

    def __reduce__(self) -> tuple[type[Failure], tuple[Verdict, str, bool]]:
        return Failure, (self.verdict, self.message, self.own_fault)

    def copy(self) -> Failure:
        """The same failure without its traceback, which would keep tensors alive."""
        return Failure(self.verdict, self.message, self.own_fault)


@dataclass(frozen=True)
class Outcome:
    outputs: Sequence[Array] = ()
    nodes: Sequence[PlacedNode] = ()
    versions: Mapping[str, str] = field(default_factory=dict)
    failure: Failure | None = None
    seconds: float = 0.0
    exported: bytes = b""
    """The ONNX model that ran, if an exporter wrote it."""
    in_other_layouts: Mapping[str, Sequence[Array]] = field(default_factory=dict)
    """The outputs for the same values, by the name of each layout that changes them."""
