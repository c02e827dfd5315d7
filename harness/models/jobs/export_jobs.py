"""The jobs for the export of a torch model. The model is the reference, and is recorded anew for each call."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from functools import partial

from ...core.errors import UsageError
from ...core.model_details import Culprit, CulpritKind
from ...core.names import places_among
from ...core.numerics import HUGE
from ...core.tensor import Array
from ...core.text import listed
from ...core.verdicts import Symptom
from ...graphs.aten.arrays import as_torch
from ...graphs.aten.file import CallRejected, TorchFile
from ...graphs.aten.semantics import AtenSemantics
from ...graphs.graph import Graph
from ...graphs.model_file import ModelFile
from ...graphs.pairing import in_source_order
from ...inputs.for_calls.later_calls import LaterCalls, NamedCall, call_with
from ...inputs.for_calls.sample import Arguments
from ...inputs.for_graphs.given_inputs import InputSet
from ...worker.torch_calls import changed_label
from ..quantization import is_quantized
from ..request import ModelRequest
from ..subject import Subject
from .bindings import Binding, binding_of, dynamic_sizes, fed, plain_name, with_the_inputs_of
from .job import EXAMPLES, Job, Observations
from .opening import Opened, Stored, TorchProgram
from .torch_jobs import notes_on


class _OtherOutputs(UsageError):
    """An export has another number of outputs than its model."""


def _refusal(call: str, reason: str, subject: Subject) -> Observations:
    """The finding for an export that cannot answer a later call as its model does."""
    message = f"the call with {call} suits the model and the export's declared inputs, but {reason}"
    return Observations(
        [subject.finding(Culprit("the model", "model", CulpritKind.GRAPH, HUGE, message), Symptom.GRAPH)]
    )


class ExportJobs:
    def __init__(self, export: Opened, program: TorchProgram, request: ModelRequest) -> None:
        self.export = export
        self.program = program
        self.request = request
        self.first = TorchFile(program.model, call_with(program.examples))
        if isinstance(export, Stored):
            graph = export.file.graph
            by_name = {port.name: port for port in graph.inputs}
            self.name, self.ports = graph.name, [by_name[name] for name in in_source_order(list(by_name), graph)]
        elif export.ports is not None:
            self.name, self.ports = export.model.name, export.ports
        else:
            raise UsageError(
                f"{export.model.name} is Python code; only an .onnx, a .tflite or a .pt2 has a --reference"
            )
        used = self.first.graph.consumers
        self.binding: Binding = binding_of(self.ports, program.examples, used, self.name, program.model.name)

    def _file(self, inputs: dict[str, Array]) -> ModelFile:
        if isinstance(self.export, Stored):
            return self.export.file
        given = self.export.examples
        values = {name: as_torch(x) if name in given.tensors else x.item() for name, x in inputs.items()}
        return TorchFile(self.export.model, call_with(given.changed(values)))

    def _with_the_outputs_of(self, export: ModelFile, recorded: TorchFile) -> Graph:
        """The model's graph, with its outputs in the export's order.

        An export may leave out a returned cache, and the arguments and buffers that the model changes in place.
        """
        graph, returned = recorded.graph, dict(zip(recorded.graph.outputs, recorded.returned))
        plain = [output for output, leaf in returned.items() if not leaf.is_an_attribute]
        changed = graph.outputs[len(returned) :]
        choices = (graph.outputs, list(returned), [*plain, *changed], plain)
        outputs = next((one for one in choices if len(one) == len(export.graph.outputs)), None)
        if outputs is None:
            count = len(export.graph.outputs)
            raise _OtherOutputs(f"{self.name} has {count} outputs, and the reference {graph.name} has {len(returned)}")
        names = [returned[output].name if output in returned else "" for output in outputs]
        if isinstance(export, TorchFile):
            own_names = [leaf.name for leaf in export.returned]
            own_names += [""] * (len(outputs) - len(own_names))
        else:
            own_names = in_source_order(export.graph.outputs, export.graph)
            graph = replace(graph, semantics=AtenSemantics(breaks_ties_by_place=True))
        places = places_among([*map(plain_name, own_names)], [*map(plain_name, names)])
        return replace(graph, outputs=[outputs[place] for place in places])

    def _job(self, call: NamedCall, is_a_later_call: bool) -> Job:
        is_the_first = call.arguments is self.program.examples
        recorded = self.first if is_the_first else TorchFile(self.program.model, call_with(call.arguments))
        inputs = fed(self.binding, call.arguments)
        file = self._file(inputs)
        graph = self._with_the_outputs_of(file, recorded)
        notes = notes_on(self.program)
        if changed := [name for name in recorded.call.changed if changed_label(name) not in graph.outputs]:
            notes.append(f"the model changes {listed(changed, 3)} in place, and the export has no output for that")
        if kept := [leaf.name for place, leaf in enumerate(recorded.returned) if str(place) not in graph.outputs]:
            notes.append(f"the export has no output for {listed(kept, 3)}")
        fed_names = [port.name for port in file.graph.inputs]
        binding = {name: port for name, port in self.binding.items() if port.name in fed_names}
        reference = with_the_inputs_of(binding, graph, call.arguments)
        given = {name: inputs[name] for name in fed_names}
        input_set = InputSet(call.name, given, is_generated=is_a_later_call, is_stress=is_a_later_call)
        return Job(file, reference, [input_set], is_a_later_call=is_a_later_call, notes=notes)

    def _arguments_for(self, input_set: InputSet) -> Arguments:
        examples, values = self.program.examples, {}
        for name, port in self.binding.items():
            array = input_set.inputs[port.name]
            example = examples.tensors.get(name)
            values[name] = array.item() if example is None else as_torch(array).to(example.dtype)
        return examples.changed(values)

    def _later_calls(self, arguments: Arguments) -> Iterator[NamedCall]:
        calls = LaterCalls(self.program.model, arguments, self.first.program, self.request.seed)
        yield from calls.with_other_masks()  # other values shift a mask too, and would hide that it is the cause
        yield from calls.with_other_values()
        yield from calls.with_other_numbers(self.binding.keys() - arguments.tensors.keys())
        yield from calls.with_other_sizes(dynamic_sizes(self.binding, arguments), far_too=True)

    def __iter__(self) -> Iterator[Job]:
        sets = self.request.given_sets(self.ports, ())
        given = [NamedCall(one.name, self._arguments_for(one)) for one in sets]
        if not given:
            given = [NamedCall(EXAMPLES, self.program.examples)]
        first = self._job(given[0], is_a_later_call=False)
        yield first
        yield from (self._job(call, is_a_later_call=False) for call in given[1:])
        if is_quantized(first.file.graph):  # it is meant to differ on values beyond those that it was calibrated on
            return
        for call in self._later_calls(given[0].arguments):
            inputs = fed(self.binding, call.arguments)
            if not all(port.takes_shape(inputs[port.name].shape) for port in self.ports):
                continue
            try:
                yield self._job(call, is_a_later_call=True)
            except (CallRejected, _OtherOutputs) as error:
                yield replace(first, own_checks=partial(_refusal, call.name, str(error)), is_a_later_call=True)
