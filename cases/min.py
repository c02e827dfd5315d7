"""The smaller of a and b."""

from opdiff import Case
from opdiff.cases._binary import CLASSES, through_float32, variants
from opdiff.cases._shared import FLOATS_AND_INTEGERS
from opdiff.references import arithmetic

min = Case("min", arithmetic.minimum, variants(), CLASSES, FLOATS_AND_INTEGERS)

min.torch(lambda torch, a, b: torch.minimum(a, b))
min.onnx(lambda op, a, b: op.Min(a, b))
min.tensorflow(lambda tf, a, b: tf.minimum(a, b))

min.faults.update(
    nan_dropped=lambda torch, a, b: torch.fmin(a, b),
    through_float32=lambda torch, a, b: through_float32(torch, torch.minimum(a, b)),
)
