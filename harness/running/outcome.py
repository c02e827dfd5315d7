"""What came back from a backend, before any judgement."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from ..verdicts import Verdict
from ..worker.backend import Node
from ..worker.wire import Array


class Failure(Exception):
    """A backend gave no outputs."""

    def __init__(self, verdict: Verdict, message: str) -> None:
        super().__init__(message)
        self.verdict = verdict
        self.message = message


@dataclass(frozen=True)
class Outcome:
    outputs: Sequence[Array] = ()
    nodes: Sequence[Node] = ()
    versions: Mapping[str, str] = field(default_factory=dict)
    failure: Failure | None = None
    seconds: float = 0.0
