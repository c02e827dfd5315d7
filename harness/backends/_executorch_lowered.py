"""A model as ExecuTorch lowered it, in the form in which it goes from the converter to the backend."""

from __future__ import annotations

import io
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field
from typing import Any

from ..core.tensor import Tensor
from ..worker import wire
from ..worker.backend import Node

PTE = "model.pte"


@dataclass(frozen=True)
class LoweredStep:
    """One call in a program that has TOSA graphs, which ExecuTorch's runtime cannot load.

    `op` is a name in `torch.ops`, or `input`, `constant`, `tosa`, `getitem` or `output`. Among the arguments,
    `{"step": name}` stands for an earlier step's result and `{"torch": name}` for a dtype, layout or memory format.
    """

    name: str
    op: str
    args: Sequence[Any]
    kwargs: Mapping[str, Any] = field(default_factory=dict)


@dataclass(frozen=True)
class Lowered:
    files: Mapping[str, bytes]
    """The .pte file; or the TOSA graphs and the constants that `steps` name."""
    nodes: Sequence[Node]
    steps: Sequence[LoweredStep] = ()

    def to_bytes(self) -> bytes:
        header = {"files": list(self.files), "nodes": [*map(asdict, self.nodes)], "steps": [*map(asdict, self.steps)]}
        message = io.BytesIO()
        wire.send(message.write, header, [Tensor.of_bytes(content) for content in self.files.values()])
        return message.getvalue()

    @classmethod
    def from_bytes(cls, data: bytes) -> Lowered:
        header, contents = wire.receive(io.BytesIO(data).readinto)
        files = {name: content.array.tobytes() for name, content in zip(header["files"], contents)}
        return cls(files, [Node(**node) for node in header["nodes"]], [LoweredStep(**step) for step in header["steps"]])
