"""The known issues that a backend has with the ops of a model."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence

from ...config import patterns
from ...config.known_issues import KnownIssue
from ...core.check_id import OPINFO_SUITE, CheckId, suite_of
from ...core.text import listed
from ...graphs.graph import Graph
from ...judge.known import KnownIssues
from ...ops.selection import ops_called
from ...worker.backend import ATEN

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
