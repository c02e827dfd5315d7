"""1 / (1 + exp(-x))."""

from opdiff import Case, dtypes, inputs
from opdiff.cases._shared import elementwise, rounded
from opdiff.references import activations

case = Case("sigmoid", activations.sigmoid, elementwise(), inputs.EVERY_FLOAT, dtypes.ALL_FLOATS)

case.torch(lambda torch, x: torch.sigmoid(x))
case.onnx(lambda op, x: op.Sigmoid(x))
case.tensorflow(lambda tf, x: tf.sigmoid(x))

case.must_hold("probabilities lie in [0, 1]", lambda y, variant: (y >= 0) & (y <= 1))
case.quantize()

case.faults.update(
    exp_overflows=lambda torch, x: rounded(torch, x.exp(), "float32") / (1 + rounded(torch, x.exp(), "float32")),
    input_clipped=lambda torch, x: x.clamp(-6, 6).sigmoid(),
)
