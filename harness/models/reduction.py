"""Finds the smallest run of nodes that still fails as a model of its own, with the optimizer left on."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any, TypeVar

import onnx

from ..core import dtypes
from ..core.exact import Exact
from ..core.model_details import Culprit
from ..core.outcome import Outcome
from ..core.result import Result
from ..core.verdicts import Verdict
from ..judging.assessment import assess
from ..judging.outputs import Context, compare
from . import editing, noise
from .execution import Executor
from .findings import NodeFinding
from .graph import Graph, label
from .interpreter import Interpreter
from .operators import is_array

T = TypeVar("T")
_ONE_BY_ONE = 40


def judged(outcome: Outcome, standards: Sequence[Exact], blank: Result) -> Result:
    if outcome.failure:
        return replace(blank, verdict=outcome.failure.verdict, message=outcome.failure.message)
    context = Context("float32", lambda _: noise.BUDGET, ("onnx",))
    return assess(compare(outcome.outputs, standards, context), context.tolerance_for).applied_to(blank)


def smallest(items: Sequence[T], fails: Callable[[Sequence[T]], bool]) -> list[T]:
    """The shortest start that fails, the shortest end of that, and then without each item that is not needed."""
    low, high = 0, len(items)
    while high - low > 1:
        middle = (low + high) // 2
        low, high = (low, middle) if fails(items[:middle]) else (middle, high)
    items = items[:high]
    low, high = 0, len(items)
    while high - low > 1:
        middle = (low + high) // 2
        low, high = (middle, high) if fails(items[middle:]) else (low, middle)
    kept, step = list(items[low:]), max((len(items) - low) // _ONE_BY_ONE, 1)
    while step:
        for start in reversed(range(0, len(kept), step)):
            rest = kept[:start] + kept[start + step :]
            kept = rest if rest and fails(rest) else kept
        step = step // 2 if len(kept) <= _ONE_BY_ONE * step else 0
    return kept


class Reducer:
    def __init__(
        self, graph: Graph, executor: Executor, trace: Mapping[str, Any], choices: Mapping[str, Any], blank: Result
    ) -> None:
        self.graph, self.executor, self.trace, self.choices, self.blank = graph, executor, trace, choices, blank

    def attempt(self, nodes: Sequence[onnx.NodeProto], only_runs: bool) -> NodeFinding | None:
        """None if these nodes cannot be cut out. With `only_runs` it does not look at the values."""
        taken, given = editing.ends(self.graph, nodes)
        if not all(is_array(self.trace.get(name)) and editing.can_expose(self.graph, name) for name in taken):
            return None
        if not all(editing.can_expose(self.graph, name) for name in given):
            return None
        inputs = {name: dtypes.cast(self.trace[name], self.graph.types[name]) for name in taken}
        outcome = self.executor.run(editing.excerpt(self.graph, nodes, inputs, given), inputs)
        if only_runs and not outcome.failure:
            return None
        exact = Interpreter(self.graph, given=self.choices).run(inputs, nodes, given)
        known = {name: exact[name] for name in given if is_array(exact[name])}
        if not outcome.failure and len(known) < len(given):
            return None
        standards = (
            {n: Exact(v) for n, v in known.items()}
            if outcome.failure
            else noise.budgets(self.graph, inputs, known, self.choices, nodes)
        )
        result = judged(outcome, list(standards.values()), self.blank)
        result = replace(result, id=label(nodes[-1]), op=nodes[-1].op_type, nodes=tuple(outcome.nodes))
        kind = "fusion" if len(nodes) > 1 else "kernel"
        culprit = Culprit(
            label(nodes[-1]),
            nodes[-1].op_type,
            kind,
            result.used,
            result.message,
            tuple(map(label, nodes)),
            tuple(n.op_type for n in nodes),
        )
        return NodeFinding(culprit, result, nodes, inputs, standards)

    def is_right_alone(self, finding: NodeFinding) -> bool:
        """Whether a node that is wrong in the graph is right as a model of its own, on the same inputs."""
        if not all(is_array(x) and editing.can_expose(self.graph, name) for name, x in finding.inputs.items()):
            return False
        inputs = {name: dtypes.cast(x, self.graph.types[name]) for name, x in finding.inputs.items()}
        alone = self.executor.run(editing.excerpt(self.graph, finding.nodes, inputs, finding.expected), inputs)
        return judged(alone, list(finding.expected.values()), self.blank).verdict is Verdict.PASS

    def reduce(self, among: Sequence[onnx.NodeProto], verdict: Verdict, message: str) -> NodeFinding | None:
        def same(finding: NodeFinding | None) -> bool:
            if finding is None or finding.result.verdict is not verdict:
                return False
            return verdict is not Verdict.ERROR or finding.result.message[:40] == message[:40]

        only_runs = verdict is not Verdict.MISMATCH
        nodes = smallest(among, lambda some: same(self.attempt(some, only_runs)))
        finding = self.attempt(nodes, only_runs)
        return finding if same(finding) else None

    def causes(self, finding: NodeFinding) -> list[str]:
        causes, target = [], self.executor.target
        if target.options.get("optimizer") == "on":
            given = editing.ends(self.graph, finding.nodes)[1]
            model = editing.excerpt(self.graph, finding.nodes, finding.inputs, given)
            plain = self.executor.run(model, finding.inputs, target.with_options(optimizer="off"))
            is_right = judged(plain, list(finding.expected.values()), self.blank).verdict is Verdict.PASS
            if is_right or not (plain.failure or finding.result.verdict is Verdict.MISMATCH):
                causes.append("the fault vanishes with the optimizer off")
        if fused := [node.op for node in finding.result.nodes if node.op not in finding.culprit.ops]:
            causes.append(f"the backend runs these nodes as {', '.join(dict.fromkeys(fused))}")
        return causes
