"""Decides how a model reaches a backend, as it is or converted, and which jobs that makes."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import replace
from pathlib import Path

from ...core import dtypes
from ...core.errors import UsageError
from ...graphs import pairing
from ...graphs.graph import Graph, Port
from ...inputs.for_graphs import given_inputs
from ...inputs.for_graphs.given_inputs import InputSet
from ...ops import targets
from ...ops.settings import Settings
from ...worker.backend import ATEN, GRAPH_DEF, ONNX, TFLITE
from ...worker.target import Target
from ..request import ModelRequest
from . import opening
from .job import EXAMPLES, Job, Signature
from .opening import Opened, Stored, TorchProgram

_KINDS = {ONNX: "ONNX models", TFLITE: ".tflite files", ATEN: "torch models", GRAPH_DEF: "TensorFlow functions"}
_CONVERSIONS = {ATEN: ONNX, GRAPH_DEF: TFLITE}
"""For Python code, the format into which opdiff has the vendor's own tool convert it."""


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


def _stored_job(model: Stored, reference: Stored | None, request: ModelRequest) -> Job:
    graph = model.file.graph
    if reference:
        _check_counts(graph, reference.file.graph)
    sets = request.given_sets(graph.inputs, graph.outputs) or _examples(model, reference)
    return Job(model.file, reference.file.graph if reference else None, sets)


def target_for(backend: str, model_format: str, settings: Settings) -> Target:
    target = targets.parse(backend, settings.catalog)
    converted = _CONVERSIONS.get(model_format, model_format)
    if not target.takes_models_in(model_format) and not target.takes_models_in(converted):
        raise UsageError(f"{target.label} does not take {_KINDS[model_format]}; opdiff list shows the backends")
    if model_format == ATEN and target.command and target.takes_models_in(ATEN):
        raise UsageError(f"{target.label} runs in another Python, and a torch model runs only in this one")
    return replace(target, is_given_converted=target.takes_models_in(TFLITE))


def _converted(model: Opened, target: Target, folder: Path) -> Stored:
    if isinstance(model, TorchProgram):
        from . import exporting

        opset = dict(target.chosen).get("opset", "")
        return exporting.exported(model, int(opset) if opset.isdecimal() else None, folder)
    from ...graphs.tensorflow.file import TensorFlowFile
    from ...graphs.tflite.file import TfliteFile

    assert isinstance(model.file, TensorFlowFile)
    return Stored(TfliteFile(model.file.as_tflite(), f"{model.file.graph.name}.tflite"))


def _with_float_ends(model: Opened, reference: Opened | None) -> Opened:
    """A .tflite that takes or gives quantized integers gets the quantizers that its float original needs."""
    if reference is None or not isinstance(model, Stored) or opening.format_of(model) != TFLITE:
        return model
    from ...graphs.tflite.file import TfliteFile

    assert isinstance(model.file, TfliteFile)
    is_quantized_too = (
        isinstance(reference, Stored) and isinstance(reference.file, TfliteFile) and reference.file.has_quantized_ends
    )
    return model if is_quantized_too else Stored(model.file.with_float_ends())


def _jobs_for(
    model: Opened, reference: Opened | None, request: ModelRequest, target: Target, scratch: Path
) -> Iterable[Job]:
    runs_as_it_is = target.takes_models_in(opening.format_of(model))
    if request.grad and not (isinstance(model, TorchProgram) and runs_as_it_is and reference is None):
        raise UsageError("--grad needs a torch model on a backend such as torch or inductor, and no --reference")
    if not runs_as_it_is:
        model, reference = _converted(model, target, scratch / "export"), reference or model
    model = _with_float_ends(model, reference)
    if isinstance(model, Stored):
        graph = model.file.graph
        given_inputs.check_types(graph.name, [*graph.inputs, *model.file.output_ports])
    opening.refuse_unused_lengths(request.lengths, model, reference)
    if isinstance(reference, TorchProgram):
        from .export_jobs import ExportJobs

        return ExportJobs(model, reference, request)
    if isinstance(model, Stored):
        return [_stored_job(model, reference, request)]
    if reference is not None:
        raise UsageError(
            "a torch model's reference is a torch model; give its export as the model, and it as --reference"
        )
    from . import torch_jobs

    return torch_jobs.jobs(model, request, target)


def _with_the_inputs_that_fit(request: ModelRequest, models: Iterable[Opened]) -> ModelRequest:
    """The user's inputs must suit one of a model's signatures. Any other gets generated ones."""

    def sets_if_they_fit(ports: Sequence[Port], outputs: Sequence[str]) -> Sequence[InputSet]:
        try:
            return request.given_sets(ports, outputs)
        except UsageError:
            return ()

    graphs = [model.file.graph for model in models if isinstance(model, Stored)]
    if not any(sets_if_they_fit(graph.inputs, graph.outputs) for graph in graphs):
        return request
    return replace(request, given_sets=sets_if_they_fit)


def signatures_of(
    model: Opened, reference: Opened | None, request: ModelRequest, target: Target, scratch: Path
) -> list[Signature]:
    """Two .tflite files pair their signatures by name. Any other reference stands for the first one."""
    own, originals = opening.by_signature(model), opening.by_signature(reference) if reference else {}
    if len(own) == 1 and len(originals) <= 1:
        return [Signature("", _jobs_for(model, reference, request, target, scratch))]
    if list(originals) == [""]:
        originals = {next(iter(own)): originals[""]}
    elif lost := [name for name in originals if name not in own]:
        raise UsageError(f"the model lacks the signature {lost[0]!r} of its reference")
    request = _with_the_inputs_that_fit(request, own.values())
    return [
        Signature(
            name,
            _jobs_for(one, originals.get(name), request, target, scratch),
            lacks_its_reference=reference is not None and name not in originals,
        )
        for name, one in own.items()
    ]
