"""The sine."""

from opdiff.cases._shared import math_function
from opdiff.references import scalar

sin = math_function("sin", scalar.sin)

sin.must_hold("values lie in [-1, 1]", lambda y, variant: abs(y) <= 1)
sin.faults.update(
    reduced_with_float32_pi=lambda torch, x: x.remainder(6.2831854820251465).sin(),
    not_reduced=lambda torch, x: x.clamp(-torch.pi, torch.pi).sin(),
)
