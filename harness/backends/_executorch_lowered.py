"""A model as ExecuTorch lowered it, in the form in which it goes from the converter to the backend."""

from __future__ import annotations

import io
import json
import zipfile
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field
from typing import Any

from ..worker.backend import Node

PTE = "model.pte"
_INDEX = "index.json"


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
        index = {"nodes": [asdict(node) for node in self.nodes], "steps": [asdict(step) for step in self.steps]}
        packed = io.BytesIO()
        with zipfile.ZipFile(packed, "w") as archive:
            for name, content in {**self.files, _INDEX: json.dumps(index).encode()}.items():
                archive.writestr(zipfile.ZipInfo(name), content)
        return packed.getvalue()

    @classmethod
    def from_bytes(cls, data: bytes) -> Lowered:
        with zipfile.ZipFile(io.BytesIO(data)) as archive:
            files = {name: archive.read(name) for name in archive.namelist()}
        index = json.loads(files.pop(_INDEX))
        return cls(files, [Node(**node) for node in index["nodes"]], [LoweredStep(**step) for step in index["steps"]])
