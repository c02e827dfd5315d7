"""Which tensor of a converted graph is which of its original's."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np
import onnx

from ..core import dtypes
from ..core.tensor import Array
from .graph import Graph
from .operators import is_float

_SAMPLE = 64
_NEAR = 0.3


def is_float_cast(graph: Graph, node: onnx.NodeProto) -> bool:
    ends = (node.input[0], node.output[0]) if node.op_type == "Cast" else ()
    return bool(ends) and all(graph.types.get(name) in dtypes.ALL_FLOATS for name in ends)


def before_casts(graph: Graph, name: str) -> str:
    while name in graph.producers and is_float_cast(graph, graph.producers[name]):
        name = graph.producers[name].input[0]
    return name


def _samples(nodes: list[onnx.NodeProto], trace: Mapping[str, Any]) -> dict[tuple[int, ...], dict[str, Array]]:
    by_shape: dict[tuple[int, ...], dict[str, Array]] = {}
    for name in (name for node in nodes for name in node.output):
        if is_float(value := trace[name]) and value.size > 1:
            places = np.random.default_rng(0).integers(0, value.size, _SAMPLE)
            by_shape.setdefault(value.shape, {})[name] = np.nan_to_num(value.flat[places]).clip(-1e30, 1e30)
    return by_shape


def _by_value(ours: Mapping[str, Array], theirs: Mapping[str, Array]) -> dict[str, str]:
    """Tensors of one shape that are near, and each other's nearest."""
    names, table, best = list(theirs), np.array(list(theirs.values())), dict[int, tuple[float, str]]()
    norms = np.linalg.norm(table, axis=1) + 1e-300
    for name, sample in ours.items():
        distances = np.linalg.norm(table - sample, axis=1) / norms
        nearest = int(distances.argmin())
        if sample.any() and distances[nearest] < best.get(nearest, (_NEAR, ""))[0]:
            best[nearest] = distances[nearest], name
    return {name: names[index] for index, (_, name) in best.items()}


def pairs(candidate: Graph, reference: Graph, traces: tuple[Mapping[str, Any], Mapping[str, Any]]) -> dict[str, str]:
    """By name. If the names are gone: by place where both have the same list of ops, and else by their values."""
    found = {name: name for name in candidate.producers if name in reference.producers}
    ours, theirs = ([n for n in graph.nodes if not is_float_cast(graph, n)] for graph in (candidate, reference))
    if len(found) < len(ours) / 2:
        if [(n.op_type, len(n.input)) for n in ours] == [(n.op_type, len(n.input)) for n in theirs]:
            found = {name: other for a, b in zip(ours, theirs) for name, other in zip(a.output, b.output) if name}
        else:
            own, other = _samples(ours, traces[0]), _samples(theirs, traces[1])
            for shape in own.keys() & other.keys():
                found = _by_value(own[shape], other[shape]) | found
    found |= {name: name for name in candidate.constants if name in reference.constants}
    for node in ours:  # a constant that was renamed is still the one in its node's place
        twin = reference.producers.get(found.get(node.output[0], ""))
        for name, twins in zip(node.input, twin.input) if twin and twin.op_type == node.op_type else ():
            source, original = before_casts(candidate, name), before_casts(reference, twins)
            if source in candidate.constants and original in reference.constants:
                found.setdefault(source, original)
    same_names = set(candidate.outputs) == set(reference.outputs)
    return found | {name: name if same_names else other for name, other in zip(candidate.outputs, reference.outputs)}
