"""What an exported model computes, whatever runs it."""

from __future__ import annotations

from collections.abc import Mapping

import onnx

from ...core.errors import UsageError
from ...core.tensor import Array
from ...graphs.onnx.file import OnnxFile
from ...graphs.values import is_array, widened
from ...oracle.interpreter import Interpreter


def exact_outputs(exported: bytes, inputs: Mapping[str, Array]) -> list[Array] | None:
    """In float64. None if some node has no reference."""
    try:
        graph = OnnxFile(onnx.load_from_string(exported), "the export", None).graph
    except UsageError:
        return None
    outputs = Interpreter(graph).run({name: widened(array) for name, array in inputs.items()})
    arrays = [value for name in graph.outputs if is_array(value := outputs.get(name))]
    return arrays if len(arrays) == len(graph.outputs) else None
