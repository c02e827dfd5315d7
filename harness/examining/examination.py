"""What is known about a model, gathered over its input sets."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace

from ..core.coverage import Coverage
from ..core.model_details import ComparisonCoverage, Damage, Fault, ModelDetails, NodeError
from ..core.placement import PlacedNode
from ..core.result import Result
from ..core.verdicts import Verdict
from ..diagnosis.model.half_precision import Proposal
from ..diagnosis.model.subject import NodeFinding
from ..graphs.graph import Graph, Node, Shape


@dataclass(frozen=True)
class Accuracy:
    """The outputs' root mean square errors on the first input set, relative to their size."""

    measured: float
    expected: float


def _weight(result: Result) -> tuple[bool, bool, bool, bool, float]:
    """Of two results for one output or node, the one that says more is kept."""
    rejects_zeros = result.coverage is not None and result.coverage.rejects_zeros
    return result.fails, result.verdict.wrong, result.verdict is Verdict.PASS, rejects_zeros, result.used


@dataclass
class Examination:
    graph: Graph
    backend: str
    findings: list[NodeFinding] = field(default_factory=list)
    outputs: dict[str, Result] = field(default_factory=dict)
    """By id. They include a failure of the whole model, and a fallback."""
    nodes: dict[Node, Result] = field(default_factory=dict)
    errors: dict[Node, NodeError] = field(default_factory=dict)
    skipped: dict[Node, str] = field(default_factory=dict)
    """The nodes that no input set could judge, with the reason."""
    not_compared: dict[Node, str] = field(default_factory=dict)
    """The nodes that could not be compared with the original, with the reason."""
    input_sets: list[str] = field(default_factory=list)
    generated_shapes: Mapping[str, Shape] | None = None
    runs: int = 0
    """How often the untouched model ran."""
    has_stored_outputs: bool = False
    """Every output has a stored value, which stands in for the nodes that have no reference."""
    placement: Sequence[PlacedNode] = ()
    accuracy: Accuracy | None = None
    original: str | None = None
    distance_from_the_original: float | None = None
    comparison: ComparisonCoverage | None = None
    largest_losses: Mapping[Node, float] = field(default_factory=dict)
    proposal: Proposal | None = None
    damage: list[Damage] = field(default_factory=list)
    saturation: dict[str, float] | None = None
    notes: list[str] = field(default_factory=list)

    def add_outputs(self, results: Iterable[Result]) -> None:
        for result in results:
            self.outputs[result.id] = max(self.outputs.get(result.id, result), result, key=_weight)

    def add_nodes(
        self, results: Mapping[Node, Result], errors: Mapping[Node, NodeError], skipped: Mapping[Node, str]
    ) -> None:
        for node, result in results.items():
            if node not in self.nodes or _weight(result) > _weight(self.nodes[node]):
                self.nodes[node] = result
                self.errors[node] = errors[node]
        self.skipped = {node: why for node, why in {**skipped, **self.skipped}.items() if node not in self.nodes}

    def add_findings(self, findings: Iterable[NodeFinding]) -> None:
        """Keeps them ranked. The conversion's faults keep the order in which they come."""
        known = {(one.culprit.node, one.culprit.kind, one.result.fails) for one in self.findings}
        self.findings += [
            one for one in findings if (one.culprit.node, one.culprit.kind, one.result.fails) not in known
        ]

        def rank(finding: NodeFinding) -> tuple[bool, int, float]:
            kind = finding.culprit.kind
            return (
                not finding.result.fails,
                list(Fault).index(kind),
                0 if kind.is_the_conversions else -finding.culprit.used,
            )

        self.findings.sort(key=rank)

    @property
    def results(self) -> list[Result]:
        return [*(finding.result for finding in self.findings), *self.outputs.values()]

    @property
    def coverage(self) -> Coverage:
        """That of the model as a whole. A node counts as judged if any input set judged it."""
        total = sum((result.coverage for result in self.outputs.values() if result.coverage), Coverage())
        judged = sum(not result.verdict.skipped for result in self.nodes.values())
        skipped = len(self.not_compared if self.has_stored_outputs else self.skipped | self.not_compared)
        if (
            not total.rejects_zeros and not self.has_stored_outputs
        ):  # outputs that are all zeros show nothing of a model
            total = replace(total, elements_judged=0, elements_open=total.elements_open + total.elements_judged)
        left_open = max(len(self.graph.nodes) - judged - skipped, 0)
        return replace(total, nodes_judged=judged, nodes_open=left_open, nodes_skipped=skipped)

    @property
    def details(self) -> ModelDetails:
        return ModelDetails(
            nodes=[
                self.errors.get(node) or NodeError(node.name, node.op, 0, 0, 0, 0, judged=False)
                for node in self.graph.nodes
            ],
            not_judged={node.name: why for node, why in (self.not_compared | self.skipped).items()},
            damage=self.damage,
            saturation=self.saturation or {},
            keep_float32=[node.name for node in self.proposal.nodes] if self.proposal else [],
            coverage=self.coverage,
            input_sets=self.input_sets,
            comparison=self.comparison,
        )
