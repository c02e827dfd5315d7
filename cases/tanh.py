"""The hyperbolic tangent."""

from opdiff import Case, dtypes, inputs
from opdiff.cases._shared import elementwise, rounded
from opdiff.references import scalar

tanh = Case("tanh", scalar.tanh, elementwise(), inputs.EVERY_FLOAT, dtypes.ALL_FLOATS)

tanh.torch(lambda torch, x: torch.tanh(x))
tanh.onnx(lambda op, x: op.Tanh(x))
tanh.tensorflow(lambda tf, x: tf.tanh(x))

tanh.must_hold("values lie in [-1, 1]", lambda y, variant: abs(y) <= 1)
tanh.quantize()

tanh.faults.update(
    exp_overflows=lambda torch, x: (
        (rounded(torch, (2 * x).exp(), "float32") - 1) / (rounded(torch, (2 * x).exp(), "float32") + 1)
    ),
    short_rational=lambda torch, x: (x * (27 + x * x) / (27 + 9 * x * x)).clamp(-1, 1),
)
