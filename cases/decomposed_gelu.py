"""GELU as exporters spell it out, and graphs whose constants only come near its own."""

import math

from opdiff import Library, Value, inputs
from opdiff.cases._graphs import forms, graph_case, rewritten_as
from opdiff.inputs import InputClass, tensor


def graph(op: Library, x: Value, form: str) -> Value:
    if form.startswith("sigmoid"):
        return op.Mul(x, op.Sigmoid(op.Mul(op.Neg(x) if form == "sigmoid-of-another" else x, 1.702)))
    if form.startswith("tanh"):
        exponent = 2.0 if form == "tanh-square" else 3.0
        coefficient = 0.045 if form == "tanh-cubic-off" else 0.044715
        cubic = op.Mul(op.Pow(x, exponent), coefficient)
        gate = op.Tanh(op.Mul(op.Add(x, cubic), math.sqrt(2 / math.pi)))
    else:
        gate = op.Erf(op.Div(x, 1.415 if form == "erf-root-off" else math.sqrt(2)))
    one = 1.001 if form == "erf-one-off" else 1.0
    half = 0.501 if form == "erf-half-off" else 0.5
    return op.Mul(op.Mul(x, op.Add(gate, one)), half)


NEAR_MISSES = ["erf-root-off", "erf-one-off", "erf-half-off", "tanh-cubic-off", "tanh-square", "sigmoid-of-another"]
decomposed_gelu = graph_case(
    "decomposed_gelu",
    graph,
    forms(["erf", "tanh", "sigmoid"], NEAR_MISSES, x=tensor(3, 347)),
    (inputs.normal, inputs.tiny, InputClass("broad", inputs.gaussian(5)), inputs.nan),
)
decomposed_gelu.grow("tiles", x=(131, 263))

decomposed_gelu.faults.update(fused_as_erf=rewritten_as(graph, "erf"), fused_as_tanh=rewritten_as(graph, "tanh"))
