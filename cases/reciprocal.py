"""1 / x."""

from opdiff.cases._shared import math_function
from opdiff.references import scalar

reciprocal = math_function("reciprocal", scalar.reciprocal)

reciprocal.faults.update(
    epsilon_added=lambda torch, x: 1 / (x + 1e-7),
    newton_step_at_zero=lambda torch, x: (2 - x * (1 / x)) / x,
)
