"""The smaller of a and b."""

from opdiff.cases._binary import binary, through_float32
from opdiff.references import arithmetic

min = binary("min", arithmetic.minimum)

min.torch(lambda torch, a, b: torch.minimum(a, b))
min.tensorflow(lambda tf, a, b: tf.minimum(a, b))

min.faults.update(
    nan_dropped=lambda torch, a, b: torch.fmin(a, b),
    through_float32=lambda torch, a, b: through_float32(torch, torch.minimum(a, b)),
)
