"""x * sigmoid(x), also called swish."""

from opdiff import Case, dtypes, inputs
from opdiff.cases._shared import elementwise, rounded
from opdiff.references import activations

case = Case("silu", activations.silu, elementwise(), inputs.EVERY_FLOAT, dtypes.ALL_FLOATS)

case.torch(lambda torch, x: torch.nn.functional.silu(x))
case.onnx(lambda op, x: op.Mul(x, op.Sigmoid(x)))
case.tensorflow(lambda tf, x: tf.nn.silu(x))

case.tensorrt_llm(lambda functional, x: functional.silu(x))
case.faults.update(
    hard_swish=lambda torch, x: torch.nn.functional.hardswish(x),
    exp_overflows=lambda torch, x: x * rounded(torch, x.exp(), "float32") / (1 + rounded(torch, x.exp(), "float32")),
)
