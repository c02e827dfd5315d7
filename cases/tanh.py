"""The hyperbolic tangent."""

from opdiff import Case, dtypes, inputs
from opdiff.cases._shared import elementwise, rounded
from opdiff.references import scalar

case = Case("tanh", scalar.tanh, elementwise(), inputs.EVERY_FLOAT, dtypes.ALL_FLOATS)

case.torch(lambda torch, x: torch.tanh(x))
case.onnx(lambda op, x: op.Tanh(x))
case.tensorflow(lambda tf, x: tf.tanh(x))

case.must_hold("values lie in [-1, 1]", lambda y, variant: abs(y) <= 1)
case.quantize()

case.faults.update(
    exp_overflows=lambda torch, x: (
        (rounded(torch, (2 * x).exp(), "float32") - 1) / (rounded(torch, (2 * x).exp(), "float32") + 1)
    ),
    short_rational=lambda torch, x: (x * (27 + x * x) / (27 + 9 * x * x)).clamp(-1, 1),
)
