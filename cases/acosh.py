"""The inverse hyperbolic cosine."""

from opdiff import Case, dtypes, inputs
from opdiff.cases._shared import NEAR_ONE, elementwise, rounded
from opdiff.references import scalar

acosh = Case("acosh", scalar.acosh, elementwise(), (*inputs.EVERY_FLOAT, NEAR_ONE), dtypes.ALL_FLOATS)

acosh.torch(lambda torch, x: torch.acosh(x))
acosh.onnx(lambda op, x: op.Acosh(x))
acosh.tensorflow(lambda tf, x: tf.acosh(x))

acosh.faults.update(
    square_overflows=lambda torch, x: (x + rounded(torch, x * x - 1, "float32").sqrt()).log(),
    log_of_twice_x=lambda torch, x: (2 * x).log(),
)
