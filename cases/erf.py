"""The error function."""

from opdiff import Case, dtypes, inputs
from opdiff.cases._shared import elementwise
from opdiff.references import scalar

erf = Case("erf", scalar.erf, elementwise(), inputs.EVERY_FLOAT, dtypes.ALL_FLOATS)

erf.torch(lambda torch, x: torch.erf(x))
erf.onnx(lambda op, x: op.Erf(x))
erf.tensorflow(lambda tf, x: tf.math.erf(x))

erf.must_hold("values lie in [-1, 1]", lambda y, variant: abs(y) <= 1)
erf.faults.update(
    sign_dropped=lambda torch, x: x.abs().erf(),
    tanh_approximation=lambda torch, x: (1.12838 * x + 0.10277 * x**3).tanh(),
)
