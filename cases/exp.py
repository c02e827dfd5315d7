"""The exponential function."""

from opdiff.cases._shared import math_function
from opdiff.references import scalar

exp = math_function("exp", scalar.exp)

exp.must_hold("no value is negative", lambda y, variant: y >= 0)
exp.faults.update(
    input_clipped=lambda torch, x: x.clamp(-80, 80).exp(),
    short_log2_of_e=lambda torch, x: (1.44 * x).exp2(),
    nan_becomes_infinite=lambda torch, x: x.nan_to_num(torch.inf, torch.inf, -torch.inf).exp(),
)
