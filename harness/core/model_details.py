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
    QUANTIZATION = "quantization"
    """The quantized graph is too far from its original, and this node does the most damage."""
    GRADIENT = "gradient"
    """Autograd's own formula is not the slope of the outputs."""

    @property
    def is_the_conversions(self) -> bool:
        return self in (CulpritKind.GRAPH, CulpritKind.OVERFLOW, CulpritKind.QUANTIZATION)


class Stage(StrEnum):
    """The step between a model's source and its outputs that is at fault."""

    EXPORT = "export"
    """What made the graph: an exporter, a converter, or a compiler's capture."""
    QUANTIZATION = "quantization"
    OPTIMIZER = "optimizer"
    KERNEL = "kernel"
    AUTOGRAD = "autograd"

    @classmethod
    def of(cls, kind: CulpritKind) -> Stage:
        if kind is CulpritKind.QUANTIZATION:
            return cls.QUANTIZATION
        if kind.is_the_conversions:
            return cls.EXPORT
        return {CulpritKind.FUSION: cls.OPTIMIZER, CulpritKind.GRADIENT: cls.AUTOGRAD}.get(kind, cls.KERNEL)


@dataclass(frozen=True, slots=True)
class Origin:
    """Where in a Python model a node comes from."""

    module: str = ""
    """The path of the innermost module, such as `encoder.layers.3.mlp`."""
    file: str = ""
    line: int = 0
    code: str = ""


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
    stage: Stage | None = None
    """None in a run that was saved before culprits had it."""
    origin: Origin | None = None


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
    from_the_original: float | None = None
    """How far the node's exact result is from its counterpart's in the original, if it has one."""


@dataclass(frozen=True, slots=True)
class Damage:
    """What quantizing one node alone, its weights and its result, does. The errors are relative."""

    node: str
    output_error: float
    local_error: float
    share: float | None = None
    """The node's share of the sum of all nodes' squared errors, which is about the model's.

    None in a run that was saved without it.
    """


@dataclass(frozen=True, slots=True)
class Fidelity:
    """How near a quantized model's worst output is to its original's, over all the inputs."""

    error: float
    """The root mean square, relative to the original's."""
    max_error: float
    signal_to_noise_db: float
    cosine: float
    top1_agreement: float | None
    """The share of the rows that have their largest value in the same place; None for an output without rows."""
    part: str = ""
    """The part of the output that the other figures are of, if it is worse than the whole."""

    @property
    def used(self) -> float:
        return self.error / self.max_error

    def in_words(self, original: str) -> str:
        subject = f"{self.part} is" if self.part else "the outputs are"
        return f"{subject} {self.error:.2g} from {original}, relative, and may be {self.max_error:g}"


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
    """The coverage of the model as a whole, over all its input sets."""
    input_sets: list[str] = field(default_factory=list)
    comparison: ComparisonCoverage | None = None
    fidelity: Fidelity | None = None
    range_used: dict[str, float] = field(default_factory=dict)
    """For the quantizers that use little of their grid, the share of it that their inputs span."""
    leave_unquantized: list[str] = field(default_factory=list)
