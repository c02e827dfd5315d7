"""What the user asks to have examined."""

from __future__ import annotations

import math
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from ..core.errors import UsageError
from ..graphs.graph import Port
from ..inputs.for_graphs.given_inputs import InputSet

GivenSets = Callable[[Sequence[Port], Sequence[str]], Sequence[InputSet]]
"""Reads the user's sets for a model with these inputs and outputs. With no outputs, it reads no stored ones."""


@dataclass(frozen=True)
class InAFile:
    path: Path
    function: str | None = None
    """For a Python file, the function that returns the model and its example inputs."""

    @classmethod
    def parse(cls, written: str | Path) -> InAFile:
        if named := re.fullmatch(r"(.*\.py):(\w+)", str(written)):
            return cls(Path(named[1]), named[2])
        path = Path(written)
        if path.suffix == ".py":
            raise UsageError(f"name the function that returns the model and its inputs, as in {path}:build")
        if not path.is_dir():
            return cls(path)
        found = [path / "model.onnx"] if (path / "model.onnx").exists() else sorted(path.glob("*.onnx"))
        if len(found) != 1:
            raise UsageError(f"{path} holds {len(found)} .onnx files; name one")
        return cls(found[0])


@dataclass(frozen=True)
class InMemory:
    function: Any
    inputs: Any


Source = InAFile | InMemory


@dataclass(frozen=True)
class ModelRequest:
    model: Source
    reference: Source | None = None
    backend: str | None = None
    """None for the usual one of the model's format."""
    given_sets: GivenSets = lambda inputs, outputs: ()
    lengths: Mapping[str, int] = field(default_factory=dict)
    seed: int = 0
    grad: bool = False
    max_error: float | None = None

    def __post_init__(self) -> None:
        if self.max_error is not None and not 0 < self.max_error < math.inf:
            raise UsageError(f"max_error must be a positive number, and is {self.max_error}")


def lengths_in(options: Sequence[str]) -> dict[str, int]:
    """The values of --dim."""
    lengths = {}
    for written in options:
        name, _, length = written.rpartition("=")
        if not name or not length.isdecimal():
            raise UsageError(f"cannot read --dim {written}; write it as sequence_length=128")
        lengths[name] = int(length)
    return lengths
