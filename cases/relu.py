"""max(x, 0)."""

from opdiff import Case, dtypes
from opdiff.cases._shared import EVERY_CLASS, elementwise
from opdiff.references import activations

case = Case("relu", activations.relu, elementwise(), EVERY_CLASS, (*dtypes.ALL_FLOATS, "int8", "int32", "int64"))

case.torch(lambda torch, x: torch.relu(x))
case.onnx(lambda op, x: op.Relu(x))
case.tensorflow(lambda tf, x: tf.nn.relu(x))

case.must_hold("no value is negative", lambda y, variant: y >= 0)
case.quantize()

case.faults.update(
    capped_at_six=lambda torch, x: x.clamp(0, 6),
    nan_becomes_zero=lambda torch, x: torch.where(x > 0, x, 0),
    times_a_mask=lambda torch, x: x * (x > 0),
)
