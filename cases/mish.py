"""x * tanh(softplus(x))."""

from opdiff import Case, dtypes, inputs
from opdiff.cases._shared import elementwise, in_float32, rounded
from opdiff.references import activations

case = Case("mish", activations.mish, elementwise(), inputs.EVERY_FLOAT, dtypes.ALL_FLOATS)

case.torch(lambda torch, x: torch.nn.functional.mish(x))
case.onnx(lambda op, x: op.Mish(x))
case.tensorflow(lambda tf, x: in_float32(tf, lambda x: x * tf.tanh(tf.nn.softplus(x)), x))

case.faults.update(
    silu=lambda torch, x: torch.nn.functional.silu(x),
    square_of_exp_overflows=lambda torch, x: (
        x * (1 - 2 * (n := rounded(torch, (1 + x.exp()) ** 2, "float32")) / n / (n + 1))
    ),
)
