"""log(1 + exp(x))."""

from opdiff import Case, dtypes, inputs
from opdiff.cases._shared import elementwise, rounded
from opdiff.references import activations

case = Case("softplus", activations.softplus, elementwise(), inputs.EVERY_FLOAT, dtypes.ALL_FLOATS)

case.torch(lambda torch, x: torch.nn.functional.softplus(x, threshold=40))
case.onnx(lambda op, x: op.Softplus(x))
case.tensorflow(lambda tf, x: tf.nn.softplus(x))

case.must_hold("no value is negative", lambda y, variant: y >= 0)
case.faults.update(
    exp_overflows=lambda torch, x: rounded(torch, x.exp(), "float32").log1p(),
    linear_too_early=lambda torch, x: torch.nn.functional.softplus(x, threshold=4),
)
