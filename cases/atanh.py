"""The inverse hyperbolic tangent."""

from opdiff import Case, dtypes, inputs
from opdiff.cases._shared import NEAR_ONE, elementwise
from opdiff.references import scalar

atanh = Case("atanh", scalar.atanh, elementwise(), (*inputs.EVERY_FLOAT, NEAR_ONE), dtypes.ALL_FLOATS)

atanh.torch(lambda torch, x: torch.atanh(x))
atanh.onnx(lambda op, x: op.Atanh(x))
atanh.tensorflow(lambda tf, x: tf.atanh(x))

atanh.faults.update(
    input_clipped=lambda torch, x: x.clamp(-0.999, 0.999).atanh(),
)
