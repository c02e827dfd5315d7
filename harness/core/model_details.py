"""What a saved run of `opdiff model` holds beside its results."""

from __future__ import annotations

from dataclasses import dataclass


@dataclass(frozen=True, slots=True)
class Culprit:
    """A node of a model at which something goes wrong."""

    node: str
    op: str
    kind: str
    """graph, kernel, fusion or overflow."""
    used: float
    """Its error as a share of its own allowance."""
    message: str
    nodes: tuple[str, ...] = ()
    """The smallest subgraph that fails, where it was reduced to one; `ops` are their types."""
    ops: tuple[str, ...] = ()
    placement: str = ""


@dataclass(frozen=True, slots=True)
class NodeError:
    """A node's error, split three ways. Each is a root mean square, relative to that of the node's output."""

    node: str
    op: str
    inherited: float
    kernel: float
    graph: float
    used: float
    judged: bool


@dataclass(frozen=True, slots=True)
class Damage:
    node: str
    output_error: float
    local_error: float


@dataclass(frozen=True, slots=True)
class ModelDetails:
    nodes: list[NodeError]
    not_judged: dict[str, str]
    damage: list[Damage]
    saturation: dict[str, float]
    keep_float32: list[str]
