"""The cosine."""

from opdiff.cases._shared import math_function
from opdiff.references import scalar

cos = math_function("cos", scalar.cos)

cos.must_hold("values lie in [-1, 1]", lambda y, variant: abs(y) <= 1)
cos.faults.update(
    reduced_with_float32_pi=lambda torch, x: x.remainder(6.2831854820251465).cos(),
    from_the_sine=lambda torch, x: (1 - x.sin() ** 2).sqrt(),
)
