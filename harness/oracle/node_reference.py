"""One node of a graph as the reference of a case."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from ..core import dtypes
from ..core.errors import OutsideDomain
from ..core.exact import Effort, Exact, Leeway
from ..graphs.graph import Evaluation, Graph, InputsRejected, Node, NoReference
from ..graphs.sensitivity import sensitivities
from ..graphs.values import is_float, widened_array
from .interpreter import Interpreter, Values, WithScales

_NUDGE = 2.0**-20
"""It is well above float32's rounding, which some of ONNX's evaluators have even for float64."""
_DRAWS = 4
_TIPPING_ULPS = 2


def evaluation(graph: Graph, node: Node, values: Values, effort: Effort) -> Evaluation:
    """Raises `NoReference`."""
    return Interpreter(graph, WithScales(effort)).evaluate(node, values)


def _outputs_for(graph: Graph, node: Node, values: Values) -> Sequence[Exact]:
    try:
        return evaluation(graph, node, values, Effort.NONE).outputs
    except NoReference:  # a float that gives a size may no longer be one
        return []


def _with_sensitivities(graph: Graph, node: Node, values: Values, outputs: Mapping[int, Exact]) -> dict[int, Exact]:
    """Adds to each guessed scale how far the last digits of the operands move its results."""
    floats = {name: torch.tensor(widened_array(x)) for name, x in values.items() if is_float(x)}

    def run(moved: Sequence[Tensor]) -> list[Tensor]:
        others = _outputs_for(graph, node, {**values, **{name: x.numpy() for name, x in zip(floats, moved)}})
        return [torch.tensor(others[place].value.copy()) for place in outputs if others]

    exacts = [torch.tensor(exact.value.copy()) for exact in outputs.values()]
    widened = {}
    for (place, exact), move in zip(
        outputs.items(), sensitivities(run, list(floats.values()), exacts, _NUDGE, is_final=True)
    ):
        scale = exact.scale + move.numpy()
        if exact.dtype == "float64":  # some of ONNX's evaluators have steps in float32
            scale = scale * (dtypes.limits("float32").eps / dtypes.limits("float64").eps)
        widened[place] = replace(exact, scale=scale, stored=move.numpy() / 2)
    return widened


def _with_tipped_integers(graph: Graph, node: Node, values: Values, outputs: Mapping[int, Exact]) -> dict[int, Exact]:
    rng, tipped = np.random.default_rng(0), dict(outputs)
    floats = {name: widened_array(x) for name, x in values.items() if is_float(x)}
    ulps = {name: _TIPPING_ULPS * dtypes.limits(graph.dtypes[name]).eps for name in floats}
    for _ in range(_DRAWS if floats else 0):
        moved = {name: np.asarray(x * (1 + ulps[name] * rng.standard_normal(x.shape))) for name, x in floats.items()}
        for place, other in enumerate(_outputs_for(graph, node, {**values, **moved})):
            if place in tipped and other.value.shape == tipped[place].value.shape:
                tipped[place] = replace(tipped[place], leeway=(*tipped[place].leeway, Leeway(True, other.value)))
    return tipped


def _with_derived_allowances(graph: Graph, node: Node, values: Values, usual: Evaluation) -> list[Exact]:
    outputs = dict(enumerate(usual.outputs))
    guessed = {place: outputs[place] for place in usual.guessed if node.outputs[place]}
    if floats := {place: exact for place, exact in guessed.items() if is_float(exact.value)}:
        outputs |= _with_sensitivities(graph, node, values, floats)
    if integers := {place: exact for place, exact in guessed.items() if place not in floats}:
        outputs |= _with_tipped_integers(graph, node, values, integers)
    return list(outputs.values())


def exact_outputs(graph: Graph, node: Node, values: Values, effort: Effort) -> list[Exact]:
    """The outputs that the node names. Raises `OutsideDomain`, and `NoReference` if an evaluator fails."""
    try:
        usual = evaluation(graph, node, values, effort)
        outputs = _with_derived_allowances(graph, node, values, usual)
    except InputsRejected as error:
        raise OutsideDomain(str(error)) from None
    return [exact for exact, name in zip(outputs, node.outputs) if name]
