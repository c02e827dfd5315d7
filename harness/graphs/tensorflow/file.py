"""A TensorFlow function or a Keras model, traced on its examples and with its variables frozen."""

from __future__ import annotations

import inspect
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cache, partial
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf
from tensorflow.python.framework.convert_to_constants import convert_variables_to_constants_v2

from ...core.errors import ANY_ERROR, UsageError
from ...core.tensor import Array
from ...core.text import shortened
from ...worker import modules
from ...worker.backend import GRAPH_DEF
from .. import cutting
from ..graph import Constant, Graph, Node, Port, in_order
from ..model_file import Executable, ModelFile, Part
from .semantics import TensorFlowSemantics, attributes_of, calls_a_function, computation_of, traits_of


def _node_of(operation: Any, inputs: tuple[str, ...], outputs: tuple[str, ...]) -> Node:
    op = operation.type
    return Node(
        name=operation.name,
        op=op,
        inputs=inputs,
        outputs=outputs,
        attributes=attributes_of(operation),
        definition=op,
        case=op.lower(),
        native=operation,
        traits=traits_of(op),
        indices={1: operation.inputs[0].shape[0]} if op == "GatherV2" else {},
        computation=computation_of(operation),
    )


def _graph_of(frozen: Any, name: str, input_names: Sequence[str], output_names: Sequence[str]) -> Graph:
    names = {tensor.name: own for tensor, own in zip((*frozen.inputs, *frozen.outputs), (*input_names, *output_names))}
    operations = frozen.graph.get_operations()
    read = {tensor.name for operation in operations for tensor in operation.inputs} | names.keys()
    nodes, constants, types = list[Node](), dict[str, Constant](), dict[str, str]()
    for operation in operations:
        outputs = tuple(names.get(one.name, one.name) if one.name in read else "" for one in operation.outputs)
        types |= {own: one.dtype.name for own, one in zip(outputs, operation.outputs) if own}
        if operation.type == "Const":
            value = cache(partial(tf.make_ndarray, operation.get_attr("value")))
            constants[outputs[0]] = Constant(operation.outputs[0].dtype.name, tuple(operation.outputs[0].shape), value)
        elif operation.type != "Placeholder":
            inputs = tuple(names.get(one.name, one.name) for one in operation.inputs)
            nodes.append(_node_of(operation, inputs, outputs))
    ports = [Port(own, tensor.dtype.name, tuple(tensor.shape)) for tensor, own in zip(frozen.inputs, input_names)]
    constants.pop("", None)
    whole = Graph(name, ports, list(output_names), in_order(nodes, name), constants, types, TensorFlowSemantics())
    return replace(whole, nodes=cutting.ancestors(whole, whole.outputs))


class TensorFlowFile(ModelFile):
    def __init__(self, frozen: Any, graph: Graph, files: Sequence[Path]) -> None:
        self._frozen = frozen
        self.graph = graph
        self.files = files

    def as_tflite(self) -> bytes:
        """What LiteRT's converter makes of it, with its defaults."""
        try:
            return bytes(tf.lite.TFLiteConverter.from_concrete_functions([self._frozen], tf.Module()).convert())
        except Exception as error:  # the converter's own class is private
            raise UsageError(
                f"LiteRT's converter refuses {self.graph.name}: {shortened(' '.join(str(error).split()), 300)}"
            ) from None

    def as_given(self) -> Executable:
        inputs = {
            port.name: np.empty(one.shape, port.dtype) for port, one in zip(self.graph.inputs, self._frozen.inputs)
        }
        return self.executable(Part(self.graph.nodes, inputs, self.graph.outputs))

    def executable(self, part: Part) -> Executable:
        """Its inputs are the placeholders, in their order, and its outputs the nodes `output_0` and so on."""
        written = tf.Graph()
        with written.as_default():
            tensors = {
                name: tf.compat.v1.placeholder(x.dtype, x.shape, f"input_{index}")
                for index, (name, x) in enumerate(part.inputs.items())
            }
            for index, node in enumerate(part.nodes):
                for name in self.graph.constants.keys() & set(node.inputs) - tensors.keys():
                    tensors[name] = tf.constant(self.graph.constants[name].read())
                operation: Any = node.native
                inputs, types = [tensors[name] for name in node.inputs], [one.dtype for one in operation.outputs]
                copy = written.create_op(
                    node.op, inputs, types, name=f"node_{index}", attrs=dict(operation.node_def.attr)
                )
                tensors |= dict(zip(node.outputs, copy.outputs))
            for index, name in enumerate(part.outputs):
                tf.identity(tensors[name], f"output_{index}")
        definition = written.as_graph_def()
        if any(calls_a_function(node.native) for node in part.nodes):
            definition.library.CopyFrom(self._frozen.graph.as_graph_def().library)
        return Executable(np.frombuffer(definition.SerializeToString(), np.uint8), format=GRAPH_DEF)


def _named_examples(function: Any, inputs: Any) -> dict[str, Any]:
    if isinstance(inputs, Mapping):
        return dict(inputs)
    listed = inputs if isinstance(inputs, (tuple, list)) else [inputs]
    parameters = inspect.signature(function).parameters.values()
    names = [one.name for one in parameters if one.kind <= one.POSITIONAL_OR_KEYWORD]
    if len(names) < len(listed):
        names = [f"input_{index}" for index in range(len(listed))]
    return dict(zip(names, listed))


def traced(function: Any, inputs: Any, name: str, files: Sequence[Path]) -> tuple[TensorFlowFile, dict[str, Array]]:
    """Also gives the examples that are tensors. The other arguments are constants of the graph."""
    arguments = _named_examples(function, inputs)
    examples = {
        key: np.asarray(one) for key, one in arguments.items() if isinstance(one, (np.ndarray, np.generic, tf.Tensor))
    }
    output_names: list[str] = []

    def flat(*tensors: Any) -> list[Any]:
        given = arguments | dict(zip(examples, tensors))
        is_a_keras_model = hasattr(function, "layers")
        takes_a_structure = is_a_keras_model and (len(given) > 1 or isinstance(inputs, Mapping))
        if takes_a_structure:
            returned = function(given if isinstance(inputs, Mapping) else list(given.values()))
        else:
            returned = function(**given) if isinstance(inputs, Mapping) else function(*given.values())
        outputs = tf.nest.flatten(returned)
        names = sorted(returned) if isinstance(returned, Mapping) else getattr(returned, "_fields", ())
        output_names[:] = names if len(names) == len(outputs) else [f"output_{index}" for index in range(len(outputs))]
        return list(map(tf.identity, outputs))

    signature = [tf.TensorSpec(array.shape, array.dtype, key) for key, array in examples.items()]
    try:
        concrete = tf.function(flat, signature).get_concrete_function()
    except ANY_ERROR as error:  # the user's function can raise anything
        raise UsageError(f"{name} cannot be traced: {shortened(modules.describe(error), 400)}") from error
    frozen = convert_variables_to_constants_v2(concrete, lower_control_flow=False)
    return TensorFlowFile(frozen, _graph_of(frozen, name, list(examples), output_names), files), examples
