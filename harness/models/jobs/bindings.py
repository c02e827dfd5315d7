"""Which of a Python model's arguments each input of its export is."""

from __future__ import annotations

import re
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace

import numpy as np
from torch import Tensor

from ...core import dtypes
from ...core.errors import UsageError
from ...core.tensor import Array
from ...graphs.aten.arrays import as_array
from ...graphs.graph import Constant, Graph, Port
from ...inputs.for_calls.axes import Axis, Size
from ...inputs.for_calls.sample import Arguments

Binding = Mapping[str, Port]
"""The export's inputs, in their order, by the name of the argument that each one is."""


def _as_array(value: object) -> Array:
    return as_array(value) if isinstance(value, Tensor) else np.asarray(value)


def plain_name(name: str) -> str:
    """Exporters turn `xs[0]` into `xs_0`, and add a number to a name that they use twice."""
    return re.sub(r"\W+", "_", re.sub(r"\.\d+$", "", name)).strip("_")


def _fits(port: Port, value: object) -> bool:
    array = _as_array(value)
    is_of_its_kind = dtypes.is_float(port.dtype) == dtypes.is_float(array.dtype.name) or not isinstance(value, Tensor)
    return is_of_its_kind and port.takes_shape(array.shape)


def binding_of(
    ports: Sequence[Port], arguments: Arguments, used: Collection[str], export_name: str, model_name: str
) -> Binding:
    """By name, or else by place: among the tensors, with the numbers too, or without those that are not `used`."""
    values = {name: x for name, x in arguments.values.items() if isinstance(x, (Tensor, bool, int, float))}
    by_plain_name = {plain_name(name): name for name in values}
    by_name = [by_plain_name.get(plain_name(port.name), "") for port in ports]
    with_integers = [name for name, value in values.items() if isinstance(value, Tensor) or type(value) is int]
    only_used = [name for name in arguments.tensors if name in used]
    for guess in (by_name, list(arguments.tensors), list(values), with_integers, only_used):
        is_complete = len(set(guess)) == len(ports) and "" not in guess
        if is_complete and all(_fits(port, values[name]) for port, name in zip(ports, guess)):
            return dict(zip(guess, ports))
    taken = ", ".join(f"{port.name} ({port.dtype} {list(port.dims or ())})" for port in ports)
    raise UsageError(f"{export_name} takes {taken}, which does not fit the example inputs of {model_name}: {arguments}")


def fed(binding: Binding, arguments: Arguments) -> dict[str, Array]:
    """The export's inputs for one call."""
    return {
        port.name: np.array(dtypes.cast(_as_array(arguments.values[name]), port.dtype), order="C")
        for name, port in binding.items()
    }


def with_the_inputs_of(binding: Binding, graph: Graph, arguments: Arguments) -> Graph:
    """The model's graph with the export's inputs, in their order. An argument that the export lacks is a constant."""
    own = {port.name: port for port in graph.inputs}
    arrays = {name: _as_array(arguments.values[name]) for name in own if name not in binding}
    constants = {name: Constant(own[name].dtype, array.shape, array.view) for name, array in arrays.items()}
    ports = [own.get(name) or Port(name, port.dtype, ()) for name, port in binding.items()]
    types = {**{port.name: port.dtype for port in ports}, **graph.dtypes}
    return replace(graph, inputs=ports, constants={**graph.constants, **constants}, dtypes=types)


def dynamic_sizes(binding: Binding, arguments: Arguments) -> list[Size]:
    """The axes of one name, and then all those of one place and length, which an exporter may have named apart."""
    by_name: dict[object, list[Axis]] = {}
    by_place: dict[object, list[Axis]] = {}
    for name, port in binding.items():
        for index, dim in enumerate(port.dims or ()):
            if isinstance(dim, str) and name in arguments.tensors:
                shape = arguments.tensors[name].shape
                axis = Axis(name, index - len(shape))
                by_name.setdefault(dim or (index, shape[index]), []).append(axis)
                by_place.setdefault((index, shape[index]), []).append(axis)
    return [Size(axes) for axes in dict.fromkeys(map(tuple, (*by_name.values(), *by_place.values())))]
