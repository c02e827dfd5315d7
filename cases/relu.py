"""max(x, 0)."""

from opdiff import Case, dtypes
from opdiff.cases._shared import EVERY_CLASS, elementwise
from opdiff.references import activations

relu = Case("relu", activations.relu, elementwise(), EVERY_CLASS, (*dtypes.ALL_FLOATS, "int8", "int32", "int64"))

relu.torch(lambda torch, x: torch.relu(x))
relu.onnx(lambda op, x: op.Relu(x))
relu.tensorflow(lambda tf, x: tf.nn.relu(x))

relu.must_hold("no value is negative", lambda y, variant: y >= 0)
relu.quantize()

relu.faults.update(
    capped_at_six=lambda torch, x: x.clamp(0, 6),
    nan_becomes_zero=lambda torch, x: torch.where(x > 0, x, 0),
    times_a_mask=lambda torch, x: x * (x > 0),
)
