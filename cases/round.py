"""To the nearest whole number; halves go to the even one."""

from opdiff import inputs
from opdiff.cases._shared import NEAR_STEPS, math_function
from opdiff.references import scalar

round = math_function("round", scalar.round_half_even, (*inputs.EVERY_FLOAT, NEAR_STEPS))

round.faults.update(
    halves_go_up=lambda torch, x: (x + 0.5).floor(),
    halves_go_away_from_zero=lambda torch, x: (x.abs() + 0.5).floor() * x.sign(),
)
