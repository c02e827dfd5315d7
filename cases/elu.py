"""x, or alpha * (exp(x) - 1) below zero."""

from opdiff import Case, dtypes, inputs
from opdiff.cases._shared import elementwise
from opdiff.references import activations

elu = Case(
    "elu", activations.elu, elementwise(), inputs.EVERY_FLOAT, dtypes.ALL_FLOATS, alpha={"one": 1.0, "half": 0.5}
)

elu.torch(lambda torch, x, alpha: torch.nn.functional.elu(x, alpha))
elu.onnx(lambda op, x, alpha: op.Elu(x, alpha=alpha))
elu.tensorflow(lambda tf, x, alpha: tf.nn.elu(x), alpha=1.0)

elu.faults.update(
    alpha_ignored=lambda torch, x, alpha: torch.nn.functional.elu(x),
    as_celu=lambda torch, x, alpha: torch.nn.functional.celu(x, alpha),
)
