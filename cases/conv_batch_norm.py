"""Batch normalization after a convolution, which optimizers fold into its weights where they may."""

import numpy as np

from opdiff import Library, Value, inputs
from opdiff.cases._graphs import forms, graph_case, rewritten_as
from opdiff.inputs import constant, tensor


def graph(op: Library, x: Value, w: Value, b: Value, *statistics: Value, form: str) -> Value:
    def conv(x: Value) -> Value:
        return op.Conv(x, w, None if form == "no-bias" else b, pads=[1, 1, 1, 1], group=1)

    def norm(x: Value) -> Value:
        return op.BatchNormalization(x, *statistics, epsilon=1e-3)

    if form == "norm-first":  # the padding's zeros are not normalized, so this does not fold
        return conv(norm(x))
    if form == "scaled-by-column":  # the image is as wide as it has channels
        return op.Mul(conv(x), statistics[0])
    if form == "shifted-by-column":
        return op.Add(conv(x), statistics[0])
    y = conv(x)
    if form == "used-twice":
        return op.Add(norm(y), y)
    if form == "relu-between":
        return norm(op.Relu(y))
    return op.Relu(norm(y)) if form == "then-relu" else norm(y)


VECTORS = dict.fromkeys(("b", "weight", "bias", "mean"), constant(8))
conv_batch_norm = graph_case(
    "conv_batch_norm",
    graph,
    forms(
        ["pattern"],
        ["no-bias", "then-relu", "norm-first", "relu-between", "used-twice", "scaled-by-column", "shifted-by-column"],
        x=tensor(1, 8, 8, 8),
        w=constant(8, 8, 3, 3),
        **VECTORS,
        variance=constant(8, fill=lambda draw: np.abs(draw.log_uniform(1e-3, 4))),
    ),
    (inputs.normal, inputs.tiny, inputs.cancelling),
)
conv_batch_norm.grow("tiles", x=(1, 8, 35, 67))

conv_batch_norm.faults.update(
    near_miss_folded=rewritten_as(graph, "pattern"), convolution_bias_lost=rewritten_as(graph, "no-bias")
)
