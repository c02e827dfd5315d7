"""A model's nodes under a device's arithmetic: each by itself, and as noise through the whole graph."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from ..core.arithmetic import Arithmetic
from ..core.exact import Effort, Exact
from ..core.tensor import Array
from ..graphs.graph import Evaluation, Graph, Node, Trait, Value
from ..graphs.values import is_float
from . import devices
from .interpreter import Evaluate, WithScales
from .noise import ArithmeticOf, Noise, arithmetic_at


class _OfItsData:
    """A node as a function of its float data alone. A size or a quantizer's scale stays as it is on any device."""

    def __init__(self, node: Node, operands: list[Value], evaluate: Evaluate) -> None:
        places = range(1) if node.has(Trait.QUANTIZES | Trait.DEQUANTIZES) else range(len(operands))
        self._data = {
            place: x for place in places if is_float(x := operands[place]) and place not in node.shape_operands
        }
        self._operands = operands
        self._evaluate = evaluate
        self._last = Evaluation([])

    @property
    def data(self) -> devices.Data:
        return list(self._data.values())

    def __call__(self, data: devices.Data) -> Sequence[Exact]:
        replaced = dict(zip(self._data, data))
        self._last = self._evaluate([replaced.get(place, x) for place, x in enumerate(self._operands)])
        return self._last.outputs

    def evaluation(self, outputs: list[Exact]) -> Evaluation:
        return replace(self._last, outputs=outputs)


class OnDevice(WithScales):
    """These hooks let one node be judged by itself, as a check of its op on the same device is judged."""

    def __init__(self, arithmetic_of: ArithmeticOf, effort: Effort = Effort.USUAL) -> None:
        super().__init__(effort)
        self._arithmetic_of = arithmetic_of

    def evaluation(self, graph: Graph, node: Node, operands: list[Value], evaluate: Evaluate) -> Evaluation:
        arithmetic = arithmetic_at(graph, node, self._arithmetic_of)
        reference = _OfItsData(node, operands, evaluate)
        if graph.is_a_body or not devices.widens_allowance(arithmetic, reference.data):
            return evaluate(operands)
        return reference.evaluation(devices.allowed_outputs(arithmetic, reference, reference.data))


def _held(x: Array, arithmetic: Arithmetic) -> Array:
    """A value that the narrower type cannot hold stays as it is: an overflow is no rounding, and earns no budget."""
    if not arithmetic.narrows_to:
        return x
    held = devices.narrowed(x, arithmetic)
    return np.where(np.isinf(held), x, held)


class DeviceNoise(Noise):
    """Honest rounding on a device that may have an arithmetic of its own."""

    def evaluation(self, graph: Graph, node: Node, operands: list[Value], evaluate: Evaluate) -> Evaluation:
        arithmetic = self.arithmetic_for(graph, node)
        if not arithmetic.changes_references or node.bodies or node.computation:
            return super().evaluation(graph, node, operands, evaluate)
        reference = _OfItsData(node, operands, evaluate)
        data = [_held(x, arithmetic) for x in reference.data]
        if self.effort(node) is Effort.NONE:
            return reference.evaluation(list(reference(data)))
        return reference.evaluation(devices.with_slack(arithmetic, reference, data))
