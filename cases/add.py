"""a + b."""

from opdiff import Case
from opdiff.cases._binary import CLASSES, through_float32, variants
from opdiff.cases._shared import FLOATS_AND_INTEGERS
from opdiff.references import arithmetic

add = Case("add", arithmetic.add, variants(), CLASSES, FLOATS_AND_INTEGERS)

add.torch(lambda torch, a, b: a + b)
add.onnx(lambda op, a, b: op.Add(a, b))
add.tensorflow(lambda tf, a, b: a + b)

add.quantize()

add.faults.update(
    through_float32=lambda torch, a, b: through_float32(torch, a + b),
    broadcast_along_the_other_axis=lambda torch, a, b: a + (b[:, None] if b.ndim == 1 else b),
)
