"""The inverse hyperbolic sine."""

from opdiff.cases._shared import math_function, rounded
from opdiff.references import scalar

asinh = math_function("asinh", scalar.asinh)

asinh.faults.update(
    cancels_below_zero=lambda torch, x: (x + rounded(torch, (x * x + 1).sqrt(), "float32")).log(),
)
