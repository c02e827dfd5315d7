"""The inverse hyperbolic sine."""

from opdiff import Case, dtypes, inputs
from opdiff.cases._shared import elementwise, rounded
from opdiff.references import scalar

case = Case("asinh", scalar.asinh, elementwise(), inputs.EVERY_FLOAT, dtypes.ALL_FLOATS)

case.torch(lambda torch, x: torch.asinh(x))
case.onnx(lambda op, x: op.Asinh(x))
case.tensorflow(lambda tf, x: tf.asinh(x))

case.faults.update(
    cancels_below_zero=lambda torch, x: (x + rounded(torch, (x * x + 1).sqrt(), "float32")).log(),
)
