"""The square root."""

from opdiff.cases._shared import math_function
from opdiff.references import scalar

sqrt = math_function("sqrt", scalar.sqrt)

sqrt.must_hold("no value is negative", lambda y, variant: y >= 0)
sqrt.faults.update(
    x_times_rsqrt=lambda torch, x: x * x.rsqrt(),
    negative_clipped=lambda torch, x: x.clamp(min=0).sqrt(),
)
