"""The hyperbolic tangent."""

from opdiff.cases._shared import math_function, rounded
from opdiff.references import scalar

tanh = math_function("tanh", scalar.tanh)

tanh.must_hold("values lie in [-1, 1]", lambda y, variant: abs(y) <= 1)
tanh.quantize()

tanh.faults.update(
    exp_overflows=lambda torch, x: (
        (rounded(torch, (2 * x).exp(), "float32") - 1) / (rounded(torch, (2 * x).exp(), "float32") + 1)
    ),
    short_rational=lambda torch, x: (x * (27 + x * x) / (27 + 9 * x * x)).clamp(-1, 1),
)
