"""One node of a graph as the reference of a case."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace

import numpy as np

from ..core import dtypes
from ..core.errors import OutsideDomain
from ..core.exact import Effort, Exact, Leeway
from ..graphs.graph import Evaluation, Graph, InputsRejected, Node, NoReference
from ..graphs.values import is_float, widened_array
from .interpreter import Interpreter, Values, WithScales

_STEP = 2.0**-20
"""It is well above float32's rounding, which some of ONNX's evaluators have even for float64."""
_LARGEST_MOVE = 1e-2
_DRAWS = 4
_TIPPING_ULPS = 2


def evaluation(graph: Graph, node: Node, values: Values, effort: Effort) -> Evaluation:
    """Raises `NoReference`."""
    return Interpreter(graph, WithScales(effort)).evaluate(node, values)


def _perturbed_outputs(
    graph: Graph, node: Node, values: Values, size_of: Callable[[str], float]
) -> Iterator[Sequence[Exact]]:
    """The outputs for float operands that are each moved by about the share that `size_of` gives for its dtype."""
    rng = np.random.default_rng(0)
    floats = {name: widened_array(x) for name, x in values.items() if is_float(x)}
    if not floats:
        return
    for _ in range(_DRAWS):
        factors = {name: 1 + size_of(graph.dtypes[name]) * rng.standard_normal(x.shape) for name, x in floats.items()}
        perturbed = {name: np.asarray(x * factors[name]) for name, x in floats.items()}
        with contextlib.suppress(NoReference):  # a float that gives a size may no longer be one
            yield evaluation(graph, node, {**values, **perturbed}, Effort.NONE).outputs


def _with_sensitivity(exact: Exact, others: Iterable[Exact]) -> Exact:
    """Adds to a guessed scale how far the last digits of the operands move each result."""
    sensitivity = np.zeros(())
    for other in others:
        if other.value.shape != exact.value.shape:
            continue
        with np.errstate(all="ignore"):
            move = np.abs(other.value - exact.value)
            is_no_jump = move <= _LARGEST_MOVE * (np.abs(exact.value) + 1)
        sensitivity = np.maximum(sensitivity, np.where(is_no_jump, move / _STEP, 0.0))
    scale = exact.scale + sensitivity
    if exact.dtype == "float64":  # some of ONNX's evaluators have steps in float32
        scale = scale * (dtypes.limits("float32").eps / dtypes.limits("float64").eps)
    return replace(exact, scale=scale, stored=sensitivity / 2)


def _with_tipped_integers(exact: Exact, others: Iterable[Exact]) -> Exact:
    tipped = (Leeway(True, other.value) for other in others if other.value.shape == exact.value.shape)
    return replace(exact, leeway=(*exact.leeway, *tipped))


def _with_derived_allowances(graph: Graph, node: Node, values: Values, usual: Evaluation) -> list[Exact]:
    outputs = list(usual.outputs)
    guessed = [place for place in usual.guessed if node.outputs[place]]
    floats = [place for place in guessed if is_float(outputs[place].value)]
    if floats:
        runs = list(_perturbed_outputs(graph, node, values, lambda dtype: _STEP))
        for place in floats:
            outputs[place] = _with_sensitivity(outputs[place], (run[place] for run in runs))
    if integers := [place for place in guessed if place not in floats]:
        runs = list(_perturbed_outputs(graph, node, values, lambda dtype: _TIPPING_ULPS * dtypes.limits(dtype).eps))
        for place in integers:
            outputs[place] = _with_tipped_integers(outputs[place], (run[place] for run in runs))
    return outputs


def exact_outputs(graph: Graph, node: Node, values: Values, effort: Effort) -> list[Exact]:
    """The outputs that the node names. Raises `OutsideDomain`, and `NoReference` if an evaluator fails."""
    try:
        usual = evaluation(graph, node, values, effort)
        outputs = _with_derived_allowances(graph, node, values, usual)
    except InputsRejected as error:
        raise OutsideDomain(str(error)) from None
    return [exact for exact, name in zip(outputs, node.outputs) if name]
