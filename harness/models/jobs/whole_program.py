"""The faults of a compiled torch model that no part of its graph shows."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import islice

from ...core.errors import UsageError
from ...core.model_details import Culprit, CulpritKind, Stage
from ...core.outcome import Outcome
from ...core.result import Result
from ...graphs.aten.file import TorchFile
from ...graphs.graph import Graph, Node
from ...graphs.model_file import Part
from ...graphs.values import is_array
from ...oracle.interpreter import Interpreter
from ...worker.target import Target
from ..runtime.set_run import SetRun
from ..subject import Demonstration, NodeFinding

_MOST_TRIED = 24


def _wrong(run: SetRun, outcome: Outcome) -> tuple[str, Result] | None:
    results = run.judge.results(outcome, looks_closer=True)
    return next(((name, result) for name, result in results.items() if result.verdict.wrong), None)


@dataclass(frozen=True)
class CompiledProgram:
    file: TorchFile
    earlier_graphs: Sequence[Graph]

    def _is_right(self, run: SetRun, file: TorchFile, target: Target | None = None) -> bool:
        outcome = run.subject.runner.run(file.as_given(), run.input_set.inputs, target)
        return outcome.failure is None and _wrong(run, outcome) is None

    def _stage(self, run: SetRun) -> Stage:
        """torch.compile's `eager` backend only captures the graph. Elsewhere, parts go through all but the export."""
        target = run.subject.runner.target
        if "compiler" not in target.options:
            return Stage.EXPORT if target.converter else Stage.KERNEL
        is_captured_rightly = self._is_right(run, self.file, target.with_options(compiler="eager"))
        return Stage.OPTIMIZER if is_captured_rightly else Stage.EXPORT

    def _finding(self, run: SetRun, node: Node | None, cause: str) -> NodeFinding:
        graph = self.file.graph
        output, result = _wrong(run, run.outcome) or next(iter(run.outputs.items()))
        node = node or graph.producers.get(output) or graph.nodes[-1]
        culprit = Culprit(node.name, node.op, CulpritKind.FUSION, result.used, result.message, stage=self._stage(run))
        own = run.subject.unjudged(node.name, node.op)
        expected = [run.judge.expected[name] for name in graph.outputs if name in run.judge.expected]
        whole = Demonstration(Part(graph.nodes, run.input_set.inputs, graph.outputs), expected, is_as_given=True)
        return NodeFinding(culprit, replace(result, id=own.id, op=own.op, causes=(cause,)), whole)

    def _stale_twins(self) -> Iterator[tuple[Node, Node]]:
        """Each node that had another number in an earlier call, with the node as it was then."""
        nodes = self.file.graph.nodes
        for earlier in reversed(self.earlier_graphs):
            if [(one.op, one.inputs) for one in earlier.nodes] == [(one.op, one.inputs) for one in nodes]:
                yield from (
                    (node, twin) for node, twin in zip(nodes, earlier.nodes) if node.attributes != twin.attributes
                )

    def _gives_the_outputs(self, run: SetRun, node: Node, twin: Node) -> bool:
        """Whether the graph with the twin in the node's place gives what the backend gave."""
        graph = self.file.graph
        stale = Interpreter(graph).run(run.trace.inputs, [twin if one is node else one for one in graph.nodes])
        for name, got in zip(graph.outputs, run.outcome.outputs):
            exact, value = run.judge.expected.get(name), stale.get(name)
            if exact is None or not is_array(value) or value.shape != exact.value.shape:
                return False
            if run.subject.is_beyond_the_budget(got, replace(exact, value=value)):
                return False
        return True

    def of_earlier_calls(self, run: SetRun) -> NodeFinding | None:
        """The finding if the outputs are wrong only after the earlier calls."""
        for node, twin in islice(self._stale_twins(), _MOST_TRIED):
            if self._gives_the_outputs(run, node, twin):
                key = next(key for key, value in node.attributes.items() if twin.attributes.get(key) != value)
                now, before = node.attributes[key], twin.attributes.get(key)
                cause = f"it computes with {before}, as in an earlier call, in the place of {now}"
                return self._finding(run, node, cause)
        if self.file.earlier and self._is_right(run, self.file.after(())):
            return self._finding(run, None, "this call is right if it comes first, and wrong after the earlier ones")
        return None

    def of_no_part(self, run: SetRun) -> NodeFinding:
        model, target = self.file.model, run.subject.runner.target
        runs_the_same_code = not (target.backend.compiles or target.converter)
        is_pickled = not model.definition and not model.files
        if runs_the_same_code and is_pickled and len(run.outcome.outputs) != len(self.file.graph.outputs):
            raise UsageError(f"{model.name} gives other outputs once it is pickled; give it as FILE.py:NAME")
        cause = "no part of its graph fails as a model of its own"
        fused = {node.op for node in run.outcome.nodes}.difference(node.op for node in self.file.graph.nodes)
        if fused and not target.backend.compiles and self._stage(run) is Stage.KERNEL:
            cause += f"; only the whole program runs {', '.join(sorted(fused))}"
        return self._finding(run, None, cause)
