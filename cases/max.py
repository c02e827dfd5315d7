"""The larger of a and b."""

from opdiff.cases._binary import binary, through_float32
from opdiff.references import arithmetic

max = binary("max", arithmetic.maximum)

max.torch(lambda torch, a, b: torch.maximum(a, b))
max.tensorflow(lambda tf, a, b: tf.maximum(a, b))

max.faults.update(
    nan_dropped=lambda torch, a, b: torch.fmax(a, b),
    through_float32=lambda torch, a, b: through_float32(torch, torch.maximum(a, b)),
)
