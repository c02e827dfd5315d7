"""Under pytest-xdist: which checks go to one process, and which GPU that process gets."""

from __future__ import annotations

import itertools
import math
import zlib
from collections import Counter
from functools import cached_property
from typing import Any

import pytest
from xdist.scheduler import LoadScopeScheduling

from .names import CHECK_ID


class ByBackend(LoadScopeScheduling):  # type: ignore[misc]
    """A backend's checks stay together, unless they are more than one process's share; then each graph's do."""

    @cached_property
    def _parts(self) -> dict[str, int]:
        counts = Counter(found["backend"] for found in map(CHECK_ID.search, self.collection) if found)
        return {name: math.ceil(self.numnodes * count / counts.total()) for name, count in counts.items()}

    def _split_scope(self, nodeid: str) -> str:
        if not (found := CHECK_ID.search(nodeid)):
            return nodeid
        part = zlib.crc32((found["graph"] + found["dtype"]).encode()) % self._parts[found["backend"]]
        return f"{found['backend']} {part}"


class Seats:
    """Numbers the processes of each host from 0. One that replaces a dead one takes its number."""

    def __init__(self) -> None:
        self.taken: dict[Any, tuple[str, int]] = {}

    def pytest_configure_node(self, node: Any) -> None:
        host = node.gateway.spec.ssh or node.gateway.spec.socket or ""
        seat = next(number for number in itertools.count() if (host, number) not in self.taken.values())
        self.taken[node] = (host, seat)
        node.workerinput["opdiff_seat"] = seat

    def pytest_testnodedown(self, node: Any) -> None:
        self.taken.pop(node, None)

    def pytest_xdist_make_scheduler(self, config: pytest.Config, log: Any) -> Any:
        return ByBackend(config, log) if config.getvalue("dist") == "load" else None
