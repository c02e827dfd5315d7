"""The magnitude."""

from opdiff import Case, dtypes
from opdiff.cases._shared import EVERY_CLASS, elementwise, rounded
from opdiff.references import scalar

abs = Case("abs", scalar.absolute, elementwise(), EVERY_CLASS, (*dtypes.ALL_FLOATS, "int8", "int32", "int64"))

abs.torch(lambda torch, x: torch.abs(x))
abs.onnx(lambda op, x: op.Abs(x))
abs.tensorflow(lambda tf, x: tf.abs(x))

abs.faults.update(
    root_of_the_square=lambda torch, x: rounded(torch, x * x, "float32").sqrt(),
)
