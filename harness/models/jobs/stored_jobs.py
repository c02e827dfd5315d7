"""The job for a model that is one graph, with or without such a reference."""

from __future__ import annotations

from ...core import dtypes
from ...core.errors import UsageError
from ...graphs import pairing
from ...graphs.graph import Graph
from ...inputs.for_graphs.given_inputs import InputSet
from ..request import ModelRequest
from .job import EXAMPLES, Job
from .opening import Stored


def _check_counts(graph: Graph, reference: Graph) -> None:
    for kind, count, original_count in (
        ("inputs", len(graph.inputs), len(reference.inputs)),
        ("outputs", len(graph.outputs), len(reference.outputs)),
    ):
        if count != original_count:
            raise UsageError(
                f"{graph.name} has {count} {kind}, and the reference {reference.name} has {original_count}"
            )


def _examples(model: Stored, reference: Stored | None) -> list[InputSet]:
    """Those of the Python function that the model is, or that it came from."""
    graph = model.file.graph
    if model.examples is not None:
        return [InputSet(EXAMPLES, model.examples)]
    if reference is None or reference.examples is None:
        return []
    names, inputs = pairing.input_pairs(graph, reference.file.graph), {}
    for port in graph.inputs:
        example = reference.examples[names[port.name]]
        if not port.takes_shape(example.shape):
            wanted = f"{port.name} of the shape {list(port.dims or ())}"
            raise UsageError(f"{graph.name} takes {wanted}, and the reference's example has {list(example.shape)}")
        inputs[port.name] = dtypes.cast(example, port.dtype)
    return [InputSet(EXAMPLES, inputs)]


def job(model: Stored, reference: Stored | None, request: ModelRequest) -> Job:
    graph = model.file.graph
    if reference:
        _check_counts(graph, reference.file.graph)
    sets = request.given_sets(graph.inputs, graph.outputs) or _examples(model, reference)
    return Job(model.file, reference.file.graph if reference else None, sets, request.lengths, request.seed)
