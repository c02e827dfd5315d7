"""Down to a whole number."""

from opdiff import inputs
from opdiff.cases._shared import NEAR_STEPS, math_function
from opdiff.references import scalar

floor = math_function("floor", scalar.floor, (*inputs.EVERY_FLOAT, NEAR_STEPS))

floor.faults.update(
    truncates=lambda torch, x: x.trunc(),
    through_int32=lambda torch, x: x.clamp(-(2**31), 2**31 - 1).floor(),
)
