"""Splits a plan among the jobs of a CI matrix."""

from __future__ import annotations

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass

from ..core.errors import UsageError
from .plan import Check


@dataclass(frozen=True, slots=True)
class Shard:
    number: int
    count: int
    plan: str
    """A digest of the whole plan, by which shards know each other."""
    checks: int
    """How many checks this shard should have."""


def _graph(check: Check) -> tuple[str, str, str]:
    return check.case.name, check.variant.name, check.dtype


def pick(checks: Sequence[Check], written: str) -> tuple[Shard, list[bool]]:
    """For each check, whether shard I/N has it. Graphs are dealt out whole, so that each is built once."""
    number, _, count = written.partition("/")
    if not (number.isdecimal() and count.isdecimal() and 1 <= int(number) <= int(count)):
        raise UsageError(f"cannot read the shard {written!r}; write it as I/N, with I from 1 to N")
    shuffled = sorted(set(map(_graph, checks)), key=lambda graph: hashlib.sha256(repr(graph).encode()).digest())
    own = set(shuffled[int(number) - 1 :: int(count)])
    digest = hashlib.sha256("\n".join(sorted(f"{check.id} {check.seed}" for check in checks)).encode()).hexdigest()
    chosen = [_graph(check) in own for check in checks]
    return Shard(int(number), int(count), digest[:16], sum(chosen)), chosen
