"""A matrix product with a bias and an activation, which optimizers fuse, on squares that hide a wrong axis."""

import math

from opdiff import Library, Value, inputs
from opdiff.cases._graphs import forms, graph_case, rewritten_as
from opdiff.inputs import constant, tensor


def graph(op: Library, x: Value, w: Value, row: Value, column: Value, form: str) -> Value:
    if form == "transposed":
        x = op.Transpose(x, perm=[1, 0])
    y = op.MatMul(op.Mul(x, row) if form == "input-scaled" else x, w)
    if form == "divided":
        y = op.Div(y, 8.0)
    elif form == "scaled-by-column":
        y = op.Mul(y, column)
    elif form == "scaled-by-row":
        y = op.Mul(y, row)
    if form == "activation-first":
        return op.Add(op.Relu(y), row)
    y = op.Sub(row, y) if form == "subtracted-from" else op.Add(y, column if form == "column-bias" else row)
    if form == "gelu":
        return op.Mul(op.Mul(y, op.Add(op.Erf(op.Div(y, math.sqrt(2))), 1.0)), 0.5)
    return op.Clip(y, 0.0, 5.0) if form == "clipped-at-five" else op.Relu(y)


NEAR_MISSES = ["column-bias", "subtracted-from", "activation-first", "clipped-at-five", "transposed", "divided"]
NEAR_MISSES += ["input-scaled", "scaled-by-row", "scaled-by-column"]
matmul_bias_activation = graph_case(
    "matmul_bias_activation",
    graph,
    forms(
        ["relu", "gelu"], NEAR_MISSES, x=tensor(17, 17), w=constant(17, 17), row=constant(17), column=constant(17, 1)
    ),
    (inputs.normal, inputs.tiny, inputs.wide),
)
matmul_bias_activation.grow("tiles", x=(131, 197), w=(197, 163), row=(163,), column=(131, 1))

matmul_bias_activation.faults.update(
    near_miss_fused=rewritten_as(graph, "relu"),
    bias_after_the_activation=rewritten_as(graph, "activation-first"),
)
