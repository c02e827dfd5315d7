"""x * clip(x / 6 + 1 / 2, 0, 1)."""

from opdiff import Case, dtypes, inputs
from opdiff.cases._shared import elementwise, in_float32
from opdiff.references import activations

hard_swish = Case("hard_swish", activations.hard_swish, elementwise(), inputs.EVERY_FLOAT, dtypes.ALL_FLOATS)

hard_swish.torch(lambda torch, x: torch.nn.functional.hardswish(x))
hard_swish.onnx(lambda op, x: op.HardSwish(x))
hard_swish.tensorflow(lambda tf, x: in_float32(tf, lambda x: x * (tf.nn.relu6(x + 3.0) * (1 / 6)), x))

hard_swish.quantize()

hard_swish.faults.update(
    slope_of_a_fifth=lambda torch, x: x * (0.2 * x + 0.5).clamp(0, 1),
    not_capped=lambda torch, x: x * (x + 3).clamp(min=0) / 6,
)
