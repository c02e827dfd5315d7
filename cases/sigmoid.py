"""1 / (1 + exp(-x))."""

from opdiff.cases._shared import math_function, rounded
from opdiff.references import activations

sigmoid = math_function("sigmoid", activations.sigmoid)

sigmoid.must_hold("probabilities lie in [0, 1]", lambda y, variant: (y >= 0) & (y <= 1))
sigmoid.quantize()

sigmoid.faults.update(
    exp_overflows=lambda torch, x: rounded(torch, x.exp(), "float32") / (1 + rounded(torch, x.exp(), "float32")),
    input_clipped=lambda torch, x: x.clamp(-6, 6).sigmoid(),
)
