"""x * tanh(softplus(x))."""

from opdiff import Case, Library, Value, dtypes, inputs
from opdiff.cases._shared import elementwise, in_float32, rounded
from opdiff.references import activations

mish = Case("mish", activations.mish, elementwise(), inputs.EVERY_FLOAT, dtypes.ALL_FLOATS)

mish.torch(lambda torch, x: torch.nn.functional.mish(x))
mish.onnx(lambda op, x: op.Mish(x))
mish.tensorflow(lambda tf, x: in_float32(tf, lambda x: x * tf.tanh(tf.nn.softplus(x)), x))


@mish.fault
def silu(torch: Library, x: Value) -> Value:
    return torch.nn.functional.silu(x)


@mish.fault
def square_of_exp_overflows(torch: Library, x: Value) -> Value:
    square = rounded(torch, (1 + x.exp()) ** 2, "float32")
    return x * (1 - 2 * square / square / (square + 1))
