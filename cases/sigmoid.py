"""1 / (1 + exp(-x))."""

from opdiff import Case, dtypes, inputs
from opdiff.cases._shared import elementwise, rounded
from opdiff.references import activations

sigmoid = Case("sigmoid", activations.sigmoid, elementwise(), inputs.EVERY_FLOAT, dtypes.ALL_FLOATS)

sigmoid.torch(lambda torch, x: torch.sigmoid(x))
sigmoid.onnx(lambda op, x: op.Sigmoid(x))
sigmoid.tensorflow(lambda tf, x: tf.sigmoid(x))

sigmoid.must_hold("probabilities lie in [0, 1]", lambda y, variant: (y >= 0) & (y <= 1))
sigmoid.quantize()

sigmoid.faults.update(
    exp_overflows=lambda torch, x: rounded(torch, x.exp(), "float32") / (1 + rounded(torch, x.exp(), "float32")),
    input_clipped=lambda torch, x: x.clamp(-6, 6).sigmoid(),
)
