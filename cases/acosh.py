"""The inverse hyperbolic cosine."""

from opdiff import inputs
from opdiff.cases._shared import NEAR_ONE, math_function, rounded
from opdiff.references import scalar

acosh = math_function("acosh", scalar.acosh, (*inputs.EVERY_FLOAT, NEAR_ONE))

acosh.faults.update(
    square_overflows=lambda torch, x: (x + rounded(torch, x * x - 1, "float32").sqrt()).log(),
    log_of_twice_x=lambda torch, x: (2 * x).log(),
)
