"""Runs a graph in float64. A `Hooks` decides what becomes of each value: rounded, perturbed, replaced or recorded."""

from __future__ import annotations

import itertools
from collections import ChainMap
from collections.abc import Iterable, Mapping, MutableMapping, Sequence
from typing import Any

import numpy as np
import onnx

from ..core.errors import UsageError
from ..core.exact import Exact
from . import operators
from .graph import Graph, attributes, label, reads
from .operators import NoReference

Values = MutableMapping[str, Any]
MOST_ITERATIONS = 100_000
MISSING: Any = object()
"""A value that could not be computed."""


class Hooks:
    def needs_scale(self, node: onnx.NodeProto) -> bool:
        """Without it a product costs a quarter."""
        return False

    def constant(self, name: str, array: Any) -> Any:
        return array

    def operands(self, node: onnx.NodeProto, operands: list[Any]) -> list[Any]:
        return operands

    def known(self, node: onnx.NodeProto, operands: list[Any]) -> list[Any] | None:
        """The node's outputs, if they need not be computed."""
        return None

    def output(self, node: onnx.NodeProto, name: str, exact: Exact) -> Any:
        return exact.value


class Scaled(Hooks):
    def needs_scale(self, node: onnx.NodeProto) -> bool:
        return True


class Interpreter:
    def __init__(self, graph: Graph, hooks: Hooks | None = None, given: Mapping[str, Any] | None = None) -> None:
        """`given` has the backend's values for outputs that have several right answers, or no reference."""
        self.graph = graph
        self.hooks = hooks or Hooks()
        self.given = given or {}

    def value(self, name: str, values: Mapping[str, Any]) -> Any:
        if not name or name in values:
            return values.get(name)
        return self.hooks.constant(name, self.graph.operand(name)) if name in self.graph.constants else MISSING

    def run(
        self,
        inputs: Mapping[str, Any],
        nodes: Sequence[onnx.NodeProto] | None = None,
        keep: Iterable[str] | None = None,
    ) -> Values:
        """Holds a value only until its last use, unless it is one to keep: by default, the graph's outputs."""
        nodes = self.graph.nodes if nodes is None else nodes
        kept = set(self.graph.outputs if keep is None else keep)
        last_use = {name: index for index, node in enumerate(nodes) for name in (*node.output, *reads(node))}
        values = dict(inputs)
        for index, node in enumerate(nodes):
            self.step(node, values)
            for name in (*reads(node), *node.output):
                if last_use[name] == index and name not in kept:
                    values.pop(name, None)
        return {name: self.value(name, values) for name in kept}

    def step(self, node: onnx.NodeProto, values: Values) -> None:
        try:
            exacts: Sequence[Exact | None] = self.exact(node, values)
        except NoReference:
            exacts = [None] * len(node.output)
        for name, exact in itertools.zip_longest(node.output, exacts):
            if name in self.given:
                exact = Exact(
                    self.given[name], dtype=self.graph.types.get(name) or (exact.dtype if exact else "float32")
                )
            if name:
                values[name] = MISSING if exact is None else self.hooks.output(node, name, exact)

    def exact(self, node: onnx.NodeProto, values: Values) -> list[Exact]:
        operands = [self.value(name, values) for name in node.input]
        if any(x is MISSING for x in operands):
            raise NoReference("one of its inputs is not known")
        known = self.graph.types
        output_types = [known.get(name) for name in node.output]
        if ready := self.hooks.known(node, operands):
            return [Exact(value, dtype=dtype) for value, dtype in zip(ready, output_types)]
        if node.op_type in ("If", "Loop", "Scan") and not node.domain:
            results = getattr(self, f"_{node.op_type.lower()}")(attributes(node), operands, values)
            if any(value is MISSING for value in results):
                raise NoReference("a node inside it has no reference")
            return [
                Exact(operators.wide(value), None, dtype=dtype or "") for value, dtype in zip(results, output_types)
            ]
        types = [
            known.get(name) or (x.dtype.name if operators.is_array(x) else "") for name, x in zip(node.input, operands)
        ]
        operands, scaled = self.hooks.operands(node, operands), self.hooks.needs_scale(node)
        try:
            exacts = operators.evaluate(node, operands, types, output_types, self.graph.opsets, scaled)
        except (RuntimeError, IndexError, ValueError, TypeError, KeyError, ZeroDivisionError) as error:
            raise NoReference(f"the reference does not take its inputs: {str(error)[:160]}") from error
        for name, exact in zip(node.output, exacts):
            known.setdefault(name, exact.dtype or "")
        return exacts

    def _body(self, body: onnx.GraphProto, inputs: Sequence[Any], outer: Values) -> list[Any]:
        own = {tensor.name: self.graph.array(tensor) for tensor in body.initializer}
        scope = ChainMap({**own, **dict(zip((value.name for value in body.input), inputs))}, outer)
        for node in body.node:
            self.step(node, scope)
        return [self.value(value.name, scope) for value in body.output]

    def _if(self, given: Mapping[str, Any], operands: list[Any], values: Values) -> list[Any]:
        return self._body(given["then_branch" if operands[0].item() else "else_branch"], [], values)

    def _loop(self, given: Mapping[str, Any], operands: list[Any], values: Values) -> list[Any]:
        count, condition, *state = operands
        going, steps = np.array(True) if condition is None else condition, []
        for index in itertools.count() if count is None else range(count.item()):
            if going is MISSING or not going.item():
                break
            if index == MOST_ITERATIONS:
                raise UsageError(
                    f"a Loop in {self.graph.name} runs for more than the limit of {MOST_ITERATIONS} iterations"
                )
            again, *results = self._body(given["body"], [np.array(index), going, *state], values)
            going, state = going if condition is None and count is not None else again, results[: len(state)]
            steps.append(results[len(state) :])
        scanned = len(given["body"].output) - 1 - len(state)
        if going is MISSING or (scanned and not steps):
            raise NoReference("its condition is not known, or it has no step that gives its outputs a shape")
        return [*state, *(self._stacked(column, 0) for column in zip(*steps))]

    def _scan(self, given: Mapping[str, Any], operands: list[Any], values: Values) -> list[Any]:
        if self.graph.opsets.get("", 0) < 9:
            raise NoReference("Scan had another form before opset 9")
        state, scanned = operands[: -given["num_scan_inputs"]], operands[-given["num_scan_inputs"] :]

        def each(key: str) -> Iterable[int]:
            return given.get(key) or itertools.repeat(0)

        rows = [
            np.moveaxis(x, axis, 0)[:: -1 if back else 1]
            for x, axis, back in zip(scanned, each("scan_input_axes"), each("scan_input_directions"))
        ]
        steps = []
        for row in zip(*rows):
            results = self._body(given["body"], [*state, *map(np.asarray, row)], values)
            state = results[: len(state)]
            steps.append(results[len(state) :])
        columns = zip(zip(*steps), each("scan_output_axes"), each("scan_output_directions"))
        return [*state, *(self._stacked(column[:: -1 if back else 1], axis) for column, axis, back in columns)]

    @staticmethod
    def _stacked(column: Sequence[Any], axis: int) -> Any:
        return MISSING if any(value is MISSING for value in column) else np.stack(column, axis)


def first_without_reference(graph: Graph, inputs: Mapping[str, Any]) -> str:
    """Why the reference does not reach the outputs."""
    interpreter, values = Interpreter(graph), dict(inputs)
    for node in graph.nodes:
        try:
            values |= {name: exact.value for name, exact in zip(node.output, interpreter.exact(node, values))}
        except NoReference as error:
            return f"{label(node)}: {error}"
    return ""
