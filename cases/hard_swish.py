"""x * clip(x / 6 + 1 / 2, 0, 1)."""

from opdiff import Case, dtypes, inputs
from opdiff.cases._shared import elementwise, in_float32
from opdiff.references import activations

case = Case("hard_swish", activations.hard_swish, elementwise(), inputs.EVERY_FLOAT, dtypes.ALL_FLOATS)

case.torch(lambda torch, x: torch.nn.functional.hardswish(x))
case.onnx(lambda op, x: op.HardSwish(x))
case.tensorflow(lambda tf, x: in_float32(tf, lambda x: x * (tf.nn.relu6(x + 3.0) * (1 / 6)), x))

case.quantize()

case.faults.update(
    slope_of_a_fifth=lambda torch, x: x * (0.2 * x + 0.5).clamp(0, 1),
    not_capped=lambda torch, x: x * (x + 3).clamp(min=0) / 6,
)
