"""One node of a graph as the reference of a case."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from ..core.errors import OutsideDomain
from ..core.exact import Effort, Exact
from ..graphs.graph import Evaluation, Graph, Node, NoReference
from ..graphs.values import is_float, widened_array
from ..oracle.interpreter import Interpreter, Values, WithScales

_NUDGE = 2.0**-20
"""It is well above float32's rounding, which some of ONNX's evaluators have even for float64."""
_LARGEST_MOVE = 1e-2
_DRAWS = 3


def evaluation(graph: Graph, node: Node, values: Values, effort: Effort) -> Evaluation:
    """Raises `NoReference`."""
    return Interpreter(graph, WithScales(effort)).evaluate(node, values)


def _with_sensitivities(graph: Graph, node: Node, values: Values, usual: Evaluation) -> Sequence[Exact]:
    """Adds to each guessed scale how far the last digits of the operands move that result."""
    rng, outputs = np.random.default_rng(0), list(usual.outputs)
    sizes = {node.inputs[place] for place in node.shape_operands}
    floats = {name: widened_array(x) for name, x in values.items() if is_float(x) and name not in sizes}
    largest = {place: np.zeros(()) for place in usual.guessed if is_float(outputs[place].value)}
    for _ in range(_DRAWS if floats and largest else 0):
        nudged = {name: np.asarray(x * (1 + _NUDGE * rng.choice([-1, 1], x.shape))) for name, x in floats.items()}
        others = evaluation(graph, node, {**values, **nudged}, Effort.NONE).outputs
        for place in largest:
            value, other = outputs[place].value, others[place].value
            if other.shape == value.shape:
                with np.errstate(all="ignore"):
                    move = np.abs(other - value)
                    is_no_jump = move <= _LARGEST_MOVE * (np.abs(value) + 1)
                largest[place] = np.maximum(largest[place], np.where(is_no_jump, move / _NUDGE, 0.0))
    for place, sensitivity in largest.items():
        outputs[place] = replace(outputs[place], scale=outputs[place].scale + sensitivity, stored=sensitivity)
    return outputs


def exact_outputs(graph: Graph, node: Node, values: Values, effort: Effort) -> list[Exact]:
    """Those that the node names."""
    try:
        usual = evaluation(graph, node, values, effort)
        outputs = _with_sensitivities(graph, node, values, usual)
    except NoReference as error:
        raise OutsideDomain(str(error)) from None
    return [exact for exact, name in zip(outputs, node.outputs) if name]
