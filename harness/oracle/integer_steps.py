"""The exact result of an integer kernel, and the steps by which it may be off."""

from __future__ import annotations

import numpy as np

from ..core import dtypes
from ..core.numerics import magnitudes
from ..core.tensor import Array
from ..graphs.graph import Graph, Grid, NoReference, Trait
from ..graphs.integer_kernels import IntegerKernel
from ..graphs.values import is_array
from .interpreter import Interpreter, Values

_DRAWS = 8


def before_the_quantizer(graph: Graph, kernel: IntegerKernel, values: Values) -> tuple[Array, Grid]:
    """`values` hold the exact result of the kernel's op. Raises `NoReference`."""
    read = Interpreter(graph).read(kernel.quantizer, values)
    operands = [read.get(name) for name in kernel.quantizer.inputs]
    real, grid = operands[0], graph.semantics.grid(graph, kernel.quantizer, operands)
    if grid is None or not is_array(real):
        raise NoReference("its quantizer has no integer grid")
    return real, grid


def carried_by_a_step(graph: Graph, kernel: IntegerKernel, values: Values) -> Array:
    """What a step of every input and weight does to the output, which a check of the op counts as a step too."""
    real = kernel.quantizer.inputs[0]
    nodes = [node for node in kernel.nodes if node is not kernel.quantizer]
    interpreter, rng = Interpreter(graph), np.random.default_rng(0)
    integers = {
        node.inputs[0]: x
        for node in nodes
        if node.has(Trait.DEQUANTIZES) and is_array(x := interpreter.read(node, values)[node.inputs[0]]) and x.ndim > 1
    }
    squares = []
    for _ in range(_DRAWS):
        moved = {name: np.asarray(dtypes.widen(x) + rng.choice([-1, 1], x.shape)) for name, x in integers.items()}
        other, exact = interpreter.run({**values, **moved}, nodes, [real]).get(real), values[real]
        squares.append(np.square(other - exact) if is_array(other) and is_array(exact) else np.zeros(()))
    return magnitudes(np.sqrt(np.mean(squares, axis=0)))
