"""What is known about a model, gathered over its input sets."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from ..core.coverage import Coverage
from ..core.model_details import ComparisonCoverage, CulpritKind, Damage, Fidelity, ModelDetails, NodeError, Origin
from ..core.placement import PlacedNode
from ..core.result import Result
from ..core.verdicts import Verdict
from ..graphs.graph import Graph, Node, Shape
from .conversion.changes import GraphChange
from .quantized.damage import Unquantizing
from .runtime.half_precision import Float32Proposal
from .subject import NodeFinding


@dataclass(frozen=True)
class Accuracy:
    """The outputs' root mean square errors on the first input set, relative to their size."""

    measured: float
    expected: float
    dtype: str
    """The type in which the device rounds."""


class _Importance(NamedTuple):
    """Of two results for one output or node, the one that says more is kept."""

    fails: bool
    is_wrong: bool
    has_passed: bool
    rejects_zeros: bool
    used: float

    @classmethod
    def of(cls, result: Result) -> _Importance:
        rejects_zeros = result.coverage is not None and result.coverage.rejects_zeros
        return cls(result.fails, result.verdict.wrong, result.verdict is Verdict.PASS, rejects_zeros, result.used)


@dataclass
class Examination:
    graph: Graph
    backend: str
    original: Graph | None
    findings: list[NodeFinding] = field(default_factory=list)
    outputs: dict[str, Result] = field(default_factory=dict)
    """The results of the outputs by id, with any failure of the whole model and any fallback."""
    nodes: dict[Node, Result] = field(default_factory=dict)
    errors: dict[Node, NodeError] = field(default_factory=dict)
    skipped: dict[Node, str] = field(default_factory=dict)
    """The nodes that no input set could judge, with the reason."""
    not_compared: Mapping[str, str] = field(default_factory=dict)
    """The names of the nodes that could not be compared with the original, with the reason."""
    input_sets: list[str] = field(default_factory=list)
    generated_shapes: Mapping[str, Shape] | None = None
    runs: int = 0
    """How often the untouched model gave outputs."""
    has_stored_outputs: bool = False
    """Every output has a stored value, which stands in for the nodes that have no reference."""
    placement: Sequence[PlacedNode] = ()
    accuracy: Accuracy | None = None
    distance_from_the_original: float | None = None
    comparison: ComparisonCoverage | None = None
    largest_losses: Mapping[Node, float] = field(default_factory=dict)
    proposal: Float32Proposal | None = None
    damage: list[Damage] = field(default_factory=list)
    saturation: dict[str, float] | None = None
    range_used: dict[str, float] = field(default_factory=dict)
    fidelity: Fidelity | None = None
    unquantizing: Unquantizing | None = None
    origins: dict[str, Origin] = field(default_factory=dict)
    """By the name of a node, that of its counterpart in the original."""
    distances: Mapping[Node, float] = field(default_factory=dict)
    """How far each node's exact result is from its counterpart's in the original."""
    notes: list[str] = field(default_factory=list)
    left_unjudged: list[str] = field(default_factory=list)
    """Why each of the user's other calls, and each other signature, has earned no pass."""

    def add_outputs(self, results: Iterable[Result]) -> None:
        for result in results:
            self.outputs[result.id] = max(self.outputs.get(result.id, result), result, key=_Importance.of)

    def add_nodes(
        self, results: Mapping[Node, Result], errors: Mapping[Node, NodeError], skipped: Mapping[Node, str]
    ) -> None:
        for node, result in results.items():
            says_more = node not in self.nodes or _Importance.of(result) > _Importance.of(self.nodes[node])
            if says_more and node not in skipped:
                self.nodes[node] = result
                self.errors[node] = errors[node]
        self.skipped = {node: why for node, why in {**skipped, **self.skipped}.items() if node not in self.nodes}

    def add_graph_errors(self, changes: Iterable[GraphChange]) -> None:
        for change in changes:
            node = change.explanation.node
            if node in self.errors and change.difference and not change.shows_on_a_probe_only:
                self.errors[node] = replace(self.errors[node], graph=change.difference.error)

    def add_findings(self, findings: Iterable[NodeFinding]) -> None:
        """Keeps the findings ranked. The conversion's faults keep the order in which they come."""

        def identity(finding: NodeFinding) -> tuple[str, CulpritKind, bool]:
            return finding.culprit.node, finding.culprit.kind, finding.result.fails

        def rank(finding: NodeFinding) -> tuple[bool, int, float]:
            kind = finding.culprit.kind
            size = 0.0 if kind.is_the_conversions else finding.culprit.used
            return not finding.result.fails, list(CulpritKind).index(kind), -size

        known = set(map(identity, self.findings))
        self.findings += [finding for finding in findings if identity(finding) not in known]
        self.findings.sort(key=rank)

    def add_call(self, later: Examination, is_the_users: bool) -> None:
        """Counts in another call of a torch model, which has a graph of its own."""
        self.runs += later.runs
        self.notes += later.notes
        if not later.shortfall:
            self.input_sets += later.input_sets
            return
        reasons = self.left_unjudged if is_the_users else self.notes
        reasons.append(f"the call with {', '.join(later.input_sets)} was not judged: {later.shortfall}")

    def add_signature(self, name: str, other: Examination) -> None:
        """Counts in another function of the same file."""
        self.runs += other.runs
        self.notes += other.notes
        if other.shortfall:
            self.left_unjudged.append(f"the signature {name} was not judged: {other.shortfall}")
        else:
            inputs = "your inputs" if other.generated_shapes is None else "generated inputs"
            self.notes.append(f"the signature {name} passes too, on {inputs}")

    def add_earlier_calls(self, earlier: Examination) -> None:
        self.runs += earlier.runs
        self.notes[:0] = earlier.notes
        self.input_sets[:0] = earlier.input_sets

    @property
    def results(self) -> list[Result]:
        return [*(finding.result for finding in self.findings), *self.outputs.values()]

    @property
    def fails(self) -> bool:
        return any(result.fails for result in self.results)

    @property
    def has_run(self) -> bool:
        return self.runs > 0

    @property
    def coverage(self) -> Coverage:
        """The coverage of the model as a whole. A node counts as judged if any input set judged it."""
        total = sum((result.coverage for result in self.outputs.values() if result.coverage), Coverage())
        judged = sum(not result.verdict.is_inconclusive for result in self.nodes.values())
        without_a_reference = set() if self.has_stored_outputs else {node.name for node in self.skipped}
        skipped = len(without_a_reference | self.not_compared.keys())
        left_open = max(len(self.graph.nodes) - judged - skipped, 0)
        # The outputs' budget has such a node's error in it, and so shows nothing either.
        lacks_digits = any(result.coverage and result.coverage.lacks_digits for result in self.nodes.values())
        return replace(
            total, lacks_digits=lacks_digits, nodes_judged=judged, nodes_open=left_open, nodes_skipped=skipped
        )

    @property
    def shortfall(self) -> str | None:
        """Why the model has not earned a pass. One that fails to run in a known way has nothing to earn."""
        if self.left_unjudged:
            return self.left_unjudged[0]
        if not self.has_run and any(result.known_issue for result in self.outputs.values()):
            return None
        coverage = self.coverage
        if coverage.shortfall or coverage.rejects_zeros or self.has_stored_outputs:
            return coverage.shortfall
        return "the outputs are all zeros or empty on these inputs, which shows nothing of a model"

    @property
    def details(self) -> ModelDetails:
        def error_of(node: Node) -> NodeError:
            error = self.errors.get(node) or NodeError(node.name, node.op, 0.0, 0.0, 0.0, 0.0, judged=False)
            return replace(error, from_the_original=self.distances.get(node))

        return ModelDetails(
            nodes=[error_of(node) for node in self.graph.nodes],
            not_judged={**self.not_compared, **{node.name: why for node, why in self.skipped.items()}},
            damage=self.damage,
            saturation=self.saturation or {},
            keep_float32=[node.name for node in self.proposal.nodes] if self.proposal else [],
            coverage=self.coverage,
            input_sets=self.input_sets,
            comparison=self.comparison,
            fidelity=self.fidelity,
            range_used=self.range_used,
            leave_unquantized=list(self.unquantizing.nodes) if self.unquantizing else [],
        )
