"""x, or alpha * x below zero."""

from opdiff import Case, dtypes, inputs
from opdiff.cases._shared import elementwise
from opdiff.references import activations

leaky_relu = Case(
    "leaky_relu",
    activations.leaky_relu,
    elementwise(),
    inputs.EVERY_FLOAT,
    dtypes.ALL_FLOATS,
    alpha={"gentle": 0.1, "steep": 1.5},
)

leaky_relu.torch(lambda torch, x, alpha: torch.nn.functional.leaky_relu(x, alpha))
leaky_relu.onnx(lambda op, x, alpha: op.LeakyRelu(x, alpha=alpha))
leaky_relu.tensorflow(lambda tf, x, alpha: tf.nn.leaky_relu(x, alpha))

leaky_relu.quantize()

leaky_relu.faults.update(
    default_alpha=lambda torch, x, alpha: torch.nn.functional.leaky_relu(x, 0.01),
    as_a_maximum=lambda torch, x, alpha: torch.maximum(x, alpha * x),
)
