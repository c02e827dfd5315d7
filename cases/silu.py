"""x * sigmoid(x), also called swish."""

from opdiff import Case, dtypes, inputs
from opdiff.cases._shared import elementwise, rounded
from opdiff.references import activations

silu = Case("silu", activations.silu, elementwise(), inputs.EVERY_FLOAT, dtypes.ALL_FLOATS)

silu.torch(lambda torch, x: torch.nn.functional.silu(x))
silu.onnx(lambda op, x: op.Mul(x, op.Sigmoid(x)))
silu.tensorflow(lambda tf, x: tf.nn.silu(x))

silu.tensorrt_llm(lambda functional, x: functional.silu(x))
silu.faults.update(
    hard_swish=lambda torch, x: torch.nn.functional.hardswish(x),
    exp_overflows=lambda torch, x: x * rounded(torch, x.exp(), "float32") / (1 + rounded(torch, x.exp(), "float32")),
)
