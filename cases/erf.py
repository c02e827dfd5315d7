"""The error function."""

from opdiff.cases._shared import math_function
from opdiff.references import scalar

erf = math_function("erf", scalar.erf)

erf.must_hold("values lie in [-1, 1]", lambda y, variant: abs(y) <= 1)
erf.faults.update(
    sign_dropped=lambda torch, x: x.abs().erf(),
    tanh_approximation=lambda torch, x: (1.12838 * x + 0.10277 * x**3).tanh(),
)
