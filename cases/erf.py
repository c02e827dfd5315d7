"""The error function."""

from opdiff import Case, dtypes, inputs
from opdiff.cases._shared import elementwise
from opdiff.references import scalar

case = Case("erf", scalar.erf, elementwise(), inputs.EVERY_FLOAT, dtypes.ALL_FLOATS)

case.torch(lambda torch, x: torch.erf(x))
case.onnx(lambda op, x: op.Erf(x))
case.tensorflow(lambda tf, x: tf.math.erf(x))

case.must_hold("values lie in [-1, 1]", lambda y, variant: abs(y) <= 1)
case.faults.update(
    sign_dropped=lambda torch, x: x.abs().erf(),
    tanh_approximation=lambda torch, x: (1.12838 * x + 0.10277 * x**3).tanh(),
)
