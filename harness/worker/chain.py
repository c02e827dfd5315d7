"""Several built models in one worker, which hand tensors to each other there."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from ..core import dtypes
from ..core.outcome import Outcome
from ..core.placement import PlacedNode
from ..core.tensor import Array, Tensor
from .process import Limits
from .session import Blueprint, WorkerSlot
from .target import Target


class Chain:
    """Its methods raise `Failure`. What the worker held is lost with it, so it is not restarted."""

    def __init__(self, target: Target, limits: Limits) -> None:
        self.target = target
        self._slot = WorkerSlot(target.backend, limits, target.command, target.options)
        self._nodes: list[PlacedNode] = []

    def build(self, label: str, blueprint: Blueprint) -> None:
        worker = self._slot.worker or self._slot.ready()
        blueprint.send(worker, "build", self.target.options, label=label, keep=True)

    def run(
        self, label: str, inputs: Sequence[Array | str], hold: Mapping[int, str], send: int, rows: int = 0
    ) -> Array:
        """An input may be the name under which an earlier output is held. Returns one output, or its last `rows`."""
        assert self._slot.worker
        held = [one if isinstance(one, str) else None for one in inputs]
        request = {"do": "chain", "label": label, "held": held, "hold": list(hold.items()), "send": send, "rows": rows}
        sent = [Tensor.of(one) for one in inputs if not isinstance(one, str)]
        reply, (output,) = self._slot.worker.ask(request, sent)
        self._nodes += [PlacedNode(**node) for node in reply.get("nodes", ())]
        return dtypes.from_wire(output)

    def outcome(self) -> Outcome:
        return Outcome(nodes=self._nodes, versions={**self._slot.versions, **self.target.declared_versions})

    def close(self) -> None:
        if self._slot.worker:
            self._slot.worker.close()
