"""The inverse hyperbolic tangent."""

from opdiff import inputs
from opdiff.cases._shared import NEAR_ONE, math_function
from opdiff.references import scalar

atanh = math_function("atanh", scalar.atanh, (*inputs.EVERY_FLOAT, NEAR_ONE))

atanh.faults.update(
    input_clipped=lambda torch, x: x.clamp(-0.999, 0.999).atanh(),
)
