"""What opdiff needs from a model's file, whatever its format."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Protocol

from ..core.tensor import Array
from .graph import Graph, Node, Port


@dataclass(frozen=True, eq=False)
class Executable:
    """A model in the form that a backend loads."""

    data: Array
    """Its bytes."""
    folder: Path | None = None
    """The folder with the weights that are not among those bytes."""
    format: str = "onnx"


@dataclass(frozen=True)
class Part:
    """Some nodes of a graph, to be written as a model of their own."""

    nodes: Sequence[Node]
    inputs: Mapping[str, Array]
    """What it is fed, in the graph's own dtypes."""
    outputs: Sequence[str]
    as_constants: Mapping[str, Array] = field(default_factory=dict)
    """Inputs that are written as constants, since runtimes want to know shapes and axes when they build."""


class ModelFile(Protocol):
    graph: Graph
    files: Sequence[Path]
    """The user's files that it was read from. They are never written."""

    @property
    def output_ports(self) -> Sequence[Port]:
        return [Port(name, self.graph.dtypes[name]) for name in self.graph.outputs]

    def as_given(self) -> Executable:
        """The user's own bytes."""

    def executable(self, part: Part) -> Executable: ...

    def shareable(self, part: Part) -> Executable:
        """The part with its weights inside it, and without the exporter's notes."""
        return self.executable(part)

    def with_float32(self, nodes: Collection[Node]) -> ConvertedFile | None:
        """The model with these nodes in float32, and casts around each run of them; None if it cannot be written."""
        return None


class ConvertedFile(ModelFile, Protocol):
    def save(self, path: Path) -> None: ...
