"""One node of a graph as a reference: of that node in a model's run, or of a case."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import replace

import numpy as np

from ..core import dtypes
from ..core.errors import OutsideDomain
from ..core.exact import Effort, Exact
from ..core.tensor import Array
from ..core.tolerance import ModelLimits, SubjectLimits
from ..graphs.graph import Graph, InputsRejected, Node, NoReference, Trait
from ..graphs.values import is_float
from .allowances import Budget
from .interpreter import Hooks, Interpreter, Values, WithScales
from .noise import Noise, ToleranceOf


class NodeReference:
    """A node's exact outputs on some values. Their allowances start small and cheap, and grow on a closer look."""

    def __init__(self, graph: Graph, node: Node, values: Values, hooks: Callable[[Effort], Hooks] = WithScales) -> None:
        """Raises `NoReference`."""
        self.graph, self.node, self._hooks = graph, node, hooks
        interpreter = Interpreter(graph, hooks(Effort.USUAL))
        self.operands = interpreter.read(node, values)
        self.evaluation = interpreter.evaluate(node, self.operands)
        self._at_first = {name: exact for name, exact in zip(node.outputs, self.evaluation.outputs) if name}
        self.exact = self._at_first
        self._budget: Budget | None = None
        self._tolerance_of: ToleranceOf | None = None

    def _budget_by(self, noise: Noise) -> Budget:
        """What rounding the operands, and any nodes inside, does to the outputs that have no written scale."""
        graph, node = self.graph, self.node
        floats = {name: x for name, x in self.operands.items() if is_float(x) and graph.is_float(name)}
        sizes = {node.inputs[place] for place in node.shape_operands} & floats.keys()
        guessed = filter(None, (node.outputs[place] for place in self.evaluation.guessed))
        exact = {name: self._at_first[name].value for name in guessed}

        def run_with(names: Iterable[str]) -> Values:
            moved = {name: noise.through_unknown_steps(node, floats[name], graph.dtypes[name]) for name in names}
            return Interpreter(graph, noise).run({**self.operands, **moved}, [node], node.writes)

        def run() -> Values:
            """A float that gives a size, such as a resize's factor, is moved too, unless that changes a shape."""
            with suppress(NoReference):
                outputs = run_with(floats) if sizes else {}
                if outputs and all(np.shape(outputs[name]) == np.shape(exact[name]) for name in exact):  # type: ignore[arg-type]
                    return outputs
            return run_with(name for name in floats if name not in sizes)

        return Budget(graph, exact, noise, run)

    def _beyond_its_scale(self, exact: Exact, allowance: Array) -> Array:
        stol = self._tolerance_of(self.node, exact.narrowed_to or str(exact.dtype)).stol if self._tolerance_of else 0.0
        return np.asarray(np.maximum(allowance - stol * exact.scale, 0.0))

    def _by_a_constant(self, exact: Exact, limits: ModelLimits) -> float:
        """An op of unknown steps may round a constant of its own, such as a scale, which moves all values one way."""
        may_have_one = self.node.computation is None and exact.dtype in dtypes.HALVES
        return limits.rounding * dtypes.limits(str(exact.dtype)).eps if may_have_one else 0.0

    def look_closer(self, new_noise: Callable[[], Noise]) -> bool:
        """Derives allowances from ever more noisy runs, or follows a product's partial sums. False if it is done."""
        if not self.evaluation.guessed:
            if self.exact is not self._at_first or not self.node.has(Trait.MULTIPLIES):
                return False
            thorough = Interpreter(self.graph, self._hooks(Effort.THOROUGH)).evaluate(self.node, self.operands)
            self.exact = self._at_first | dict(zip(self.node.writes, thorough.outputs))
            return True
        if self._budget is None:
            noise = new_noise()
            self._budget, self._tolerance_of = self._budget_by(noise), noise.tolerance_of
        elif not self._budget.look_closer():
            return False
        self.exact = dict(self._at_first)
        for name, derived in self._budget.expected.items():
            exact = self._at_first[name]
            slack = self._beyond_its_scale(exact, self._budget.allowance(name)) if is_float(exact.value) else 0.0
            leeway, shared = (*exact.leeway, *derived.leeway), self._by_a_constant(exact, self._budget.limits)
            self.exact[name] = replace(exact, slack=exact.slack + slack, leeway=leeway, shared_error=shared)
        return True


def exact_outputs(graph: Graph, node: Node, values: Values, limits: SubjectLimits | None) -> list[Exact]:
    """With `limits` it looks as closely as it can. Raises `OutsideDomain`, and `NoReference` if an evaluator fails."""
    try:
        reference = NodeReference(graph, node, values)
        while limits and reference.look_closer(lambda: Noise(limits)):
            pass
    except InputsRejected as error:
        raise OutsideDomain(str(error)) from None
    outputs = dict(reference.exact)
    for name in (node.outputs[place] for place in reference.evaluation.guessed):
        if name and outputs[name].dtype == "float64":  # some of ONNX's evaluators have steps in float32
            coarser = dtypes.limits("float32").eps / dtypes.limits("float64").eps
            outputs[name] = replace(outputs[name], scale=coarser * outputs[name].scale)
    return list(outputs.values())
