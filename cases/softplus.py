"""log(1 + exp(x))."""

from opdiff import Case, dtypes, inputs
from opdiff.cases._shared import elementwise, rounded
from opdiff.references import activations

softplus = Case("softplus", activations.softplus, elementwise(), inputs.EVERY_FLOAT, dtypes.ALL_FLOATS)

softplus.torch(lambda torch, x: torch.nn.functional.softplus(x, threshold=40))
softplus.onnx(lambda op, x: op.Softplus(x))
softplus.tensorflow(lambda tf, x: tf.nn.softplus(x))

softplus.must_hold("no value is negative", lambda y, variant: y >= 0)
softplus.faults.update(
    exp_overflows=lambda torch, x: rounded(torch, x.exp(), "float32").log1p(),
    linear_too_early=lambda torch, x: torch.nn.functional.softplus(x, threshold=4),
)
