"""The inverse hyperbolic sine."""

from opdiff import Case, dtypes, inputs
from opdiff.cases._shared import elementwise, rounded
from opdiff.references import scalar

asinh = Case("asinh", scalar.asinh, elementwise(), inputs.EVERY_FLOAT, dtypes.ALL_FLOATS)

asinh.torch(lambda torch, x: torch.asinh(x))
asinh.onnx(lambda op, x: op.Asinh(x))
asinh.tensorflow(lambda tf, x: tf.asinh(x))

asinh.faults.update(
    cancels_below_zero=lambda torch, x: (x + rounded(torch, (x * x + 1).sqrt(), "float32")).log(),
)
