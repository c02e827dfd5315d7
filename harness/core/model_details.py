"""What a saved run of `opdiff model` holds beside its results."""

from __future__ import annotations

from dataclasses import dataclass, field
from enum import StrEnum

from .coverage import Coverage


class CulpritKind(StrEnum):
    """What is wrong at a node, in the order in which findings are shown."""

    GRAPH = "graph"
    """The conversion changed what the graph computes."""
    KERNEL = "kernel"
    FUSION = "fusion"
    """The runtime is wrong on several nodes together."""
    RACE = "race"
    """The runtime is wrong in some runs only."""
    OVERFLOW = "overflow"
    """The conversion chose a type that cannot hold the node's result."""

    @property
    def is_the_conversions(self) -> bool:
        return self in (CulpritKind.GRAPH, CulpritKind.OVERFLOW)


@dataclass(frozen=True, slots=True)
class Culprit:
    """A node of a model at which something goes wrong."""

    node: str
    op: str
    kind: CulpritKind
    used: float
    """Its error as a share of its own allowance."""
    message: str
    nodes: tuple[str, ...] = ()
    """The smallest subgraph that fails, where it was reduced to one; `ops` are their types."""
    ops: tuple[str, ...] = ()
    placement: str = ""
    inside: str = ""
    """The body that holds the node, if it is not in the main graph."""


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
class ComparisonCoverage:
    """How many of a converted model's nodes were compared with its original, in each way."""

    identical: int = 0
    """They are the original's own ops, attributes and weights, so they agree on any input."""
    probed: int = 0
    """They were run on the model's values and on probes."""
    on_inputs: int = 0
    """They were run on the model's values only."""
    skipped: int = 0


@dataclass(frozen=True, slots=True)
class ModelDetails:
    nodes: list[NodeError]
    not_judged: dict[str, str]
    damage: list[Damage]
    saturation: dict[str, float]
    keep_float32: list[str]
    coverage: Coverage | None = None
    """That of the model as a whole, over all its input sets."""
    input_sets: list[str] = field(default_factory=list)
    comparison: ComparisonCoverage | None = None
