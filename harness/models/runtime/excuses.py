"""What the known issues say of a model: which one keeps a failure from failing the run, and which touch its ops."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace

from ...config import patterns
from ...config.known_issues import KnownIssue
from ...core.check_id import OPINFO_SUITE, CheckId, suite_of
from ...core.result import Result
from ...core.text import listed
from ...core.tolerance import ModelLimits
from ...core.verdicts import Symptom
from ...graphs.graph import Graph, Node, Trait
from ...judge.known import KnownIssues
from ...ops.selection import ops_called
from ...worker.backend import ATEN
from ..subject import NodeFinding


@dataclass
class Excuses:
    known_issues: KnownIssues
    limits: ModelLimits
    is_stress: bool = False
    """Whether the inputs at hand are a stress set."""
    _accepted: dict[tuple[str, bool], str] = field(default_factory=dict)

    def accepted(self, result: Result) -> Result:
        """The result with the known issue that names its own id.

        A fault that is accepted on ordinary inputs shows on a stress set too, in sizes that nobody has measured.
        """
        if not result.verdict.wrong or result.known_issue:
            return result
        key = result.id, Symptom.GRAPH in result.symptoms
        if self.is_stress and key in self._accepted:
            return replace(result, known_issue=self._accepted[key])
        result = self.known_issues.applied_to(result)
        if result.known_issue:
            self._accepted[key] = result.known_issue
        return result

    def of_a_finding(self, finding: NodeFinding) -> NodeFinding:
        return replace(finding, result=self.accepted(finding.result))

    def of_a_node(self, node: Node, result: Result, largest_value: float) -> Result:
        """A known issue of the node's op excuses a slight error, and any on a stress set. Others it only explains."""
        result = self.accepted(result)
        issue = None if result.known_issue else self.known_issues.for_op(node.case, result)
        if issue is None:
            return result
        result = replace(
            result, causes=(*result.causes, f"it fails as the known issue {issue.name} does: {issue.cause}")
        )
        if node.has(Trait.QUANTIZES):
            is_slight = result.extent is not None and result.extent.integer_error <= 1
        else:
            is_slight = 0 < result.max_error <= self.limits.slight_error * largest_value
        is_excused = self.is_stress or (is_slight and result.symptoms == (Symptom.VALUE,))
        return replace(result, known_issue=issue.name) if is_excused else result


_MOST_LISTED = 4


def _touched_ops(issue: KnownIssue, graph: Graph, labels: Sequence[str]) -> Iterator[str]:
    """The graph's ops that the issue names, as the graph's format spells them."""
    kinds = {(node.op, node.case, graph.dtypes.get(node.reads[0], "")) for node in graph.nodes if node.reads}
    for check in filter(None, map(CheckId.parse, issue.checks)):
        is_for_torch_models = suite_of(check.part) == OPINFO_SUITE
        if is_for_torch_models and graph.semantics.format != ATEN:
            continue
        if not any(patterns.matches((check.backend,), label) for label in labels):
            continue
        ops = list(patterns.alternatives(check.subject))
        for op, case, dtype in sorted(kinds):
            if not patterns.matches((check.dtype,), dtype):
                continue
            if patterns.matches((check.subject,), case) or ops_called(op, ops):
                yield op


def note_on_touched_ops(
    graphs: Sequence[Graph], known: KnownIssues, labels: Sequence[str], versions: Mapping[str, str]
) -> str | None:
    touched = []
    for issue in known.issues:
        if issue.is_of_ops and not issue.against and issue.holds_for(versions, known.cpu):
            ops = [op for graph in graphs for op in _touched_ops(issue, graph, labels)]
            if ops:
                touched.append(f"{issue.name} ({listed(ops, 2)})")
    if not touched:
        return None
    issues = listed(touched, _MOST_LISTED)
    return f"known issues touch ops of this model: {issues}; opdiff run --from MODEL tries those ops"
