"""a + b."""

from opdiff.cases._binary import binary, through_float32
from opdiff.references import arithmetic

add = binary("add", arithmetic.add)

add.torch(lambda torch, a, b: a + b)
add.tensorflow(lambda tf, a, b: a + b)

add.quantize()

add.faults.update(
    through_float32=lambda torch, a, b: through_float32(torch, a + b),
    broadcast_along_the_other_axis=lambda torch, a, b: a + (b[:, None] if b.ndim == 1 else b),
)
