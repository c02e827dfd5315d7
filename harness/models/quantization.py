"""For a quantized model: which quantizers saturate, and which nodes do the most damage to the outputs."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np

from ..core.model_details import Damage
from ..core.tensor import Array
from . import noise
from .graph import Graph, label, reads
from .interpreter import Interpreter
from .operators import is_array, is_float

MOST_MEASURED = 24


def is_quantized(graph: Graph) -> bool:
    return any(node.op_type in (*noise.QUANTIZERS, "DequantizeLinear", "MatMulNBits") for node in graph.nodes)


def saturation(graph: Graph, trace: Mapping[str, Any]) -> dict[str, float]:
    """For each QuantizeLinear that clips anything, the share of its inputs that lie beyond its range."""
    shares: dict[str, float] = {}
    interpreter = Interpreter(graph)
    for node in graph.nodes:
        dtype = graph.types.get(node.output[0])
        operands = [interpreter.value(name, trace) for name in node.input] if node.op_type == "QuantizeLinear" else []
        if operands and dtype in ("int8", "uint8", "int16", "uint16") and all(map(is_array, operands[:2])):
            step = noise.quantization_step(node, operands)
            zero = (
                noise.quantization_step(node, [operands[0], operands[2]])
                if operands[2:] and is_array(operands[2])
                else 0
            )
            steps, limits = operands[0] / step + zero, np.iinfo(dtype)
            # With its zero point at the bottom of the range, it stands in for a Relu.
            share = float(np.mean((steps > limits.max + 0.5) | ((steps < limits.min - 0.5) & (zero != limits.min))))
            shares |= {label(node): share} if share > 0 else {}
    return shares


def without_each_pair(graph: Graph, trace: Mapping[str, Any]) -> dict[str, Array]:
    """For each activation that is quantized and dequantized again: its value before that."""
    return {
        node.output[0]: trace[source.input[0]]
        for node in graph.nodes
        if node.op_type == "DequantizeLinear" and (source := graph.producers.get(node.input[0]))
        if source.op_type == "QuantizeLinear" and is_float(trace.get(source.input[0]))
    }


def damage(graph: Graph, trace: Mapping[str, Any], replacements: Mapping[str, Array]) -> list[Damage]:
    """Puts in one tensor at a time and runs what follows it. Only the largest local errors get such a run."""
    local = {
        name: noise.relative(value, trace[name])
        for name, value in replacements.items()
        if value.shape == trace[name].shape
    }
    ranked = []
    for name in sorted(local, key=lambda name: -local[name])[:MOST_MEASURED]:
        touched, after = {name}, []
        for node in graph.nodes:
            if touched.intersection(reads(node)):
                touched.update(node.output)
                after.append(node)
        outputs = Interpreter(graph).run({**trace, name: replacements[name]}, after)
        error = max(noise.relative(outputs[output], trace.get(output)) for output in graph.outputs)
        ranked.append(Damage(label(graph.producers[name]), error, local[name]))
    return sorted(ranked, key=lambda one: -one.output_error)
