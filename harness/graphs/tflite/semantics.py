"""What the nodes of a .tflite mean."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch

from opdiff.references import quantization
from opdiff.references._effort import scales_with
from opdiff.references.onnx_nodes import Call, NotCovered

from ...core import dtypes
from ...core.exact import Effort, Exact
from ...core.tensor import Array
from ...worker.backend import TFLITE
from ..graph import (
    Evaluation,
    Graph,
    Grid,
    InputsRejected,
    Node,
    NoReference,
    QuantizedWeight,
    RunBody,
    Semantics,
    Trait,
    Value,
)
from ..values import as_numpy, for_a_reference, is_array, widened_array
from . import ops

_INT8_STEPS = 127
_STEPS_OF_NOISE = 2.5
"""A uniform error's standard deviation is 0.29 steps, and an allowance is eight of those."""


@dataclass(frozen=True)
class Quantization:
    scale: Array
    """The scale and the zero point both broadcast to the tensor."""
    zero_point: Array


@dataclass(frozen=True, eq=False)
class Native:
    """What a node stands for. An operator on quantized tensors has a node for each of them, and one between."""

    operator: Any
    outputs: Sequence[int | None]
    """For each of the node's outputs, the file's tensor; None for one inside the operator."""
    quantization: Quantization | None = None
    """Only a node that quantizes or dequantizes has one."""
    quantizes_its_input: bool = False
    """A product of floats and integer weights may round the floats to 8 bits first, by their largest."""


def native_of(node: Node) -> Native:
    assert isinstance(node.native, Native)
    return node.native


def _with_its_input_quantized(exact: Exact, call: Call) -> Exact:
    is_transposed = call.op == "TRANSPOSE_CONV"
    x, weight = call[2 if is_transposed else 0], call[1]
    steps = torch.full_like(x, float(x.abs().max()) / _INT8_STEPS) if x.numel() else x
    without_a_bias = [call[0], weight.square(), steps.square()] if is_transposed else [steps.square(), weight.square()]
    options = {**call.attributes, "fusedActivationFunction": 0}
    with scales_with(Effort.NONE):
        (noise,) = ops.evaluate(replace(call, inputs=without_a_bias, attributes=options))
    return replace(exact, slack=(_STEPS_OF_NOISE * noise.value.sqrt()).numpy())


class TfliteSemantics(Semantics):
    format = TFLITE

    def _of_a_quantizer(self, graph: Graph, node: Node, x: Array, how: Quantization) -> Exact:
        if node.has(Trait.DEQUANTIZES):
            value = np.asarray((widened_array(x) - how.zero_point) * how.scale)
            return Exact(value, value)
        scale, zero_point = (torch.from_numpy(np.array(one)).flatten() for one in (how.scale, how.zero_point))
        dtype = graph.dtypes[node.outputs[0]]
        return quantization.quantize_linear(for_a_reference(x), scale[0], zero_point[0], 0, 0, dtype, "float32")

    def _exact(self, graph: Graph, node: Node, operands: Sequence[Value], effort: Effort) -> list[Exact]:
        native = native_of(node)
        if native.quantization and is_array(operands[0]):
            return [self._of_a_quantizer(graph, node, operands[0], native.quantization)]
        types = [graph.dtypes[name] for name in (node.inputs[0], node.outputs[0])]
        op = "CAST" if node.has(Trait.CASTS) else node.op
        call = Call(op, [for_a_reference(operand) for operand in operands], types, node.attributes, ops.OPSET)
        with scales_with(effort):
            outputs = ops.evaluate(call)
        if native.quantizes_its_input and effort is not Effort.NONE:
            return [_with_its_input_quantized(outputs[0], call)]
        return outputs

    def evaluate(self, graph: Graph, node: Node, operands: Sequence[Value], effort: Effort, run: RunBody) -> Evaluation:
        if not node.inputs or not node.outputs:
            raise NoReference(f"no reference for {node.op}")
        try:
            exacts = self._exact(graph, node, operands, effort)
        except (NotCovered, NotImplementedError) as error:
            detail = "" if str(error) == node.op else f" with {error}"
            raise NoReference(f"no reference for {node.op}{detail}") from None
        except (RuntimeError, IndexError, ValueError, ZeroDivisionError) as error:  # how torch refuses operands
            raise InputsRejected.because(str(error)[:160]) from error
        typed = (replace(exact, dtype=graph.dtypes[name]) for exact, name in zip(exacts, node.outputs))
        return Evaluation([as_numpy(exact, "float32") for exact in typed])

    def grid(self, graph: Graph, node: Node, operands: Sequence[Value]) -> Grid | None:
        how = native_of(node).quantization
        if how is None or not node.has(Trait.QUANTIZES):
            return None
        lowest, highest = dtypes.integer_range(graph.dtypes[node.outputs[0]])
        return Grid(
            how.scale,
            np.asarray((lowest - how.zero_point) * how.scale),
            np.asarray((highest - how.zero_point) * how.scale),
        )

    def quantized_weight(self, graph: Graph, node: Node) -> QuantizedWeight | None:
        how = native_of(node).quantization
        if how is None or not node.has(Trait.DEQUANTIZES) or node.inputs[0] not in graph.constants:
            return None
        stored = graph.constants[node.inputs[0]].read()
        return QuantizedWeight(node.inputs[0], stored.astype(np.float64) - how.zero_point, how.scale)
