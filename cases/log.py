"""The natural logarithm."""

from opdiff import inputs
from opdiff.cases._shared import NEAR_ONE, math_function
from opdiff.references import scalar

log = math_function("log", scalar.log, (*inputs.EVERY_FLOAT, NEAR_ONE))

log.faults.update(
    epsilon_added=lambda torch, x: (x + 1e-7).log(),
    sign_dropped=lambda torch, x: x.abs().log(),
)
