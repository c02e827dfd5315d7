"""The jobs for a torch model on a backend that runs torch models: one for each call."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from functools import partial

from ...core.errors import UsageError
from ...core.text import listed
from ...graphs.aten.arrays import as_torch
from ...graphs.aten.file import CallRejected, TorchFile
from ...graphs.graph import Port
from ...inputs.for_calls.later_calls import LaterCalls, NamedCall, call_with
from ...inputs.for_calls.sample import Arguments
from ...inputs.for_graphs.given_inputs import InputSet
from ...worker.target import Target
from ...worker.torch_calls import state_of
from ...worker.torch_tensors import dtype_name
from ..request import ModelRequest
from . import gradients
from .bindings import dynamic_sizes
from .job import EXAMPLES, Job
from .opening import TorchProgram
from .whole_program import CompiledProgram


def notes_on(program: TorchProgram) -> list[str]:
    notes = []
    if training := program.model.in_training_mode:
        notes.append(f"left in training mode: {listed(training, 3)}; call eval() if that is not meant")
    if counters := sorted(program.model.changed_attributes):
        notes.append(f"each call changes {listed(counters, 3)}, which no export keeps; only a first call was judged")
    return notes


def _given_calls(program: TorchProgram, request: ModelRequest) -> list[NamedCall]:
    """The user's sets of inputs take the place of the examples' tensors, in any lengths."""
    examples = program.examples
    ports = program.ports or [Port(name, dtype_name(x), ("",) * x.ndim) for name, x in examples.tensors.items()]
    sets = request.given_sets([port for port in ports if port.name in examples.tensors], ())
    calls = [
        NamedCall(one.name, examples.changed({name: as_torch(x) for name, x in one.inputs.items()})) for one in sets
    ]
    return calls or [NamedCall(EXAMPLES, examples)]


def _names_with_gradients(program: TorchProgram) -> list[str]:
    """If some arguments ask for a gradient, the others get none."""
    floats = {name: x for name, x in program.examples.tensors.items() if x.is_floating_point()}
    arguments = [name for name, x in floats.items() if x.requires_grad] or list(floats)
    parameters = [
        name for name, x in state_of(program.model.function).items() if x.requires_grad and x.is_floating_point()
    ]
    if not arguments and not parameters:
        raise UsageError(f"--grad needs a float input or a parameter, and {program.model.name} has none")
    return [*arguments, *parameters]


def _later_calls(
    program: TorchProgram, first: TorchFile, arguments: Arguments, target: Target, seed: int
) -> Iterator[NamedCall]:
    """A backend that converts the model takes only what it was converted for. One that compiles it takes anything."""
    if target.converter:
        return
    calls = LaterCalls(program.model, arguments, first.program, seed)
    yield from calls.with_other_values()
    if target.backend.compiles:
        yield from calls.with_other_numbers(arguments.values.keys() - arguments.tensors.keys())
        if program.ports is None:
            sizes = calls.free_sizes()
        else:
            sizes = dynamic_sizes({port.name: port for port in program.ports}, arguments)
        yield from calls.with_other_sizes(sizes, far_too=False)


def jobs(program: TorchProgram, request: ModelRequest, target: Target) -> Iterator[Job]:
    if request.grad and target.converter:
        raise UsageError(f"{target.label} has no gradients; --grad needs a backend such as torch or inductor")
    program.model.record_on(target.backend.device)
    with_gradients = _names_with_gradients(program) if request.grad else []
    files: list[TorchFile] = []

    def job(call: NamedCall, is_a_later_call: bool) -> Job:
        earlier = [file.call for file in files] if target.backend.compiles else []
        file = TorchFile(program.model, call_with(call.arguments, with_gradients), earlier)
        whole = CompiledProgram(file, [one.graph for one in files] if earlier else [])
        files.append(file)
        input_set = InputSet(call.name, file.inputs, is_generated=is_a_later_call, is_stress=is_a_later_call)
        return Job(file, given_sets=[input_set], is_a_later_call=is_a_later_call, whole=whole)

    first, *others = _given_calls(program, request)
    first_job = job(first, is_a_later_call=False)
    own_checks = partial(gradients.cross_checked, files[0]) if request.grad else None
    yield replace(first_job, own_checks=own_checks, notes=notes_on(program))
    yield from (job(call, is_a_later_call=False) for call in others)
    for call in _later_calls(program, files[0], first.arguments, target, request.seed):
        try:
            yield job(call, is_a_later_call=True)
        except CallRejected:  # its forward pass runs, but it has no gradient there
            continue
