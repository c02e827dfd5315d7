"""Runs a model again and again on the same inputs, since a race between threads shows in few runs."""

from __future__ import annotations

import time
from collections.abc import Iterator, Sequence
from itertools import islice

from ...core.outcome import Outcome
from ...graphs.graph import Node, Trait

VARIES = "the same inputs give other outputs from run to run, as when threads race"
_RUNS, _SECONDS = 300, 1.0
_RUNS_WHERE_THREADS_MEET, _SECONDS_WHERE_THREADS_MEET = 5000, 10.0


def _bits(outcome: Outcome) -> list[object]:
    return [outcome.failure is None, *((output.shape, output.tobytes()) for output in outcome.outputs)]


class Repeats:
    """The outcomes that differ from the first in any bit."""

    def __init__(self, runs: Iterator[Outcome], first: Outcome, nodes: Sequence[Node]) -> None:
        self.count = 1
        """The runs so far."""
        self._runs = runs
        self._first = first
        self._threads_meet = any(
            node.has(Trait.ACCUMULATES) and node.attributes.get("reduction", "none") != "none" for node in nodes
        )

    def __iter__(self) -> Iterator[Outcome]:
        most, seconds = (
            (_RUNS_WHERE_THREADS_MEET, _SECONDS_WHERE_THREADS_MEET) if self._threads_meet else (_RUNS, _SECONDS)
        )
        first = _bits(self._first)
        deadline = time.monotonic() + seconds
        for outcome in islice(self._runs, most - 1):
            self.count += 1
            if _bits(outcome) != first:
                yield outcome
            if time.monotonic() > deadline:
                return
