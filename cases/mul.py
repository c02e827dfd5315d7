"""a * b."""

from opdiff.cases._binary import binary, through_float32
from opdiff.references import arithmetic

mul = binary("mul", arithmetic.mul)

mul.torch(lambda torch, a, b: a * b)
mul.tensorflow(lambda tf, a, b: a * b)

mul.quantize()

mul.faults.update(
    through_float32=lambda torch, a, b: through_float32(torch, a * b),
    zero_times_anything_is_zero=lambda torch, a, b: torch.where((a == 0) | (b == 0), 0, a * b),
)
