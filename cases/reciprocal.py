"""1 / x."""

from opdiff import Case, dtypes, inputs
from opdiff.cases._shared import elementwise
from opdiff.references import scalar

reciprocal = Case("reciprocal", scalar.reciprocal, elementwise(), inputs.EVERY_FLOAT, dtypes.ALL_FLOATS)

reciprocal.torch(lambda torch, x: torch.reciprocal(x))
reciprocal.onnx(lambda op, x: op.Reciprocal(x))
reciprocal.tensorflow(lambda tf, x: tf.math.reciprocal(x))

reciprocal.faults.update(
    epsilon_added=lambda torch, x: 1 / (x + 1e-7),
    newton_step_at_zero=lambda torch, x: (2 - x * (1 / x)) / x,
)
