"""Which known issue, if any, keeps a failure in a model from failing the run."""

from __future__ import annotations

from dataclasses import dataclass, field, replace

from ...core.result import Result
from ...core.tolerance import ModelLimits
from ...core.verdicts import Symptom
from ...graphs.graph import Node, Trait
from ...judge.known import KnownIssues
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
