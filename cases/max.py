"""The larger of a and b."""

from opdiff import Case
from opdiff.cases._binary import CLASSES, through_float32, variants
from opdiff.cases._shared import FLOATS_AND_INTEGERS
from opdiff.references import arithmetic

max = Case("max", arithmetic.maximum, variants(), CLASSES, FLOATS_AND_INTEGERS)

max.torch(lambda torch, a, b: torch.maximum(a, b))
max.onnx(lambda op, a, b: op.Max(a, b))
max.tensorflow(lambda tf, a, b: tf.maximum(a, b))

max.faults.update(
    nan_dropped=lambda torch, a, b: torch.fmax(a, b),
    through_float32=lambda torch, a, b: through_float32(torch, torch.maximum(a, b)),
)
