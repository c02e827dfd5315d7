"""Runs a model again and again on the same inputs, since a race between threads shows in few runs."""

from __future__ import annotations

import time
from collections.abc import Iterator, Sequence
from itertools import islice

from ...core.outcome import Outcome
from ...core.tolerance import ModelLimits
from ...graphs.graph import Node, Trait

VARIES = "the same inputs give other outputs from run to run, as when threads race"


def _bits(outcome: Outcome) -> list[object]:
    return [outcome.failure is None, *((output.shape, output.tobytes()) for output in outcome.outputs)]


class Repeats:
    """The outcomes that differ from the first in any bit."""

    def __init__(self, runs: Iterator[Outcome], first: Outcome, nodes: Sequence[Node], limits: ModelLimits) -> None:
        self.count = 1
        """The runs so far."""
        self._runs = runs
        self._first = first
        self._most, self._seconds = int(limits.repeats), limits.repeat_seconds
        bodies = [body for node in nodes for body in node.bodies.values()]
        if any(node.has(Trait.ACCUMULATES) for node in nodes) or any(body.has(Trait.ACCUMULATES) for body in bodies):
            self._most, self._seconds = int(limits.race_repeats), limits.race_seconds

    def __iter__(self) -> Iterator[Outcome]:
        first = _bits(self._first)
        deadline = time.monotonic() + self._seconds
        for outcome in islice(self._runs, self._most - 1):
            self.count += 1
            if _bits(outcome) != first:
                yield outcome
            if time.monotonic() > deadline:
                return
