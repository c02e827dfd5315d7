"""The cases for one node of a model. Each format has its own way to a backend."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

from ...graphs.graph import Port
from ...worker.backend import ATEN, ONNX
from ..borrowed import BorrowedCase, NoCheck
from .model_node import ModelNode
from .part_cases import PartCase


def _onnx_cases(found: ModelNode, wanted: Sequence[str]) -> Iterable[BorrowedCase]:
    from ...graphs.onnx.semantics import OnnxSemantics, proto_of
    from . import onnx_cases
    from .onnx_sample import OnnxSample

    node, graph = found.node, found.graph
    assert isinstance(graph.semantics, OnnxSemantics)
    sample = OnnxSample(
        op=node.case,
        name=found.name,
        node=proto_of(node),
        opsets=graph.semantics.opsets,
        values=[found.values.get(name) for name in node.inputs],
        outputs=[Port(name, graph.dtypes[name], found.output_shapes[name]) for name in node.writes],
        weights=[place for place, name in enumerate(node.inputs) if name in found.weights],
        is_of_a_model=True,
    )
    onnx_cases.check_usable(sample)
    return onnx_cases.cases_of(sample, wanted or sample.dtypes[:1])


def cases_of(found: ModelNode, wanted: Sequence[str]) -> Iterable[BorrowedCase]:
    """Raises `NoCheck`."""
    model_format = found.graph.semantics.format
    if found.node.bodies:
        raise NoCheck("the ops in its subgraphs are not tried")
    if not (found.kernel or found.graph.inner.isdisjoint((*found.node.reads, *found.node.writes))):
        raise NoCheck("it is part of an op that quantizes as it runs, which opdiff model judges")
    if model_format == ONNX:
        return _onnx_cases(found, wanted)
    if model_format == ATEN:
        from . import aten_nodes

        return aten_nodes.cases_of(found, wanted)
    case = PartCase(found)
    return [case] if not wanted or case.dtypes[0] in wanted else []
