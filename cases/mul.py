"""a * b."""

from opdiff import Case
from opdiff.cases._binary import CLASSES, through_float32, variants
from opdiff.cases._shared import FLOATS_AND_INTEGERS
from opdiff.references import arithmetic

mul = Case("mul", arithmetic.mul, variants(), CLASSES, FLOATS_AND_INTEGERS)

mul.torch(lambda torch, a, b: a * b)
mul.onnx(lambda op, a, b: op.Mul(a, b))
mul.tensorflow(lambda tf, a, b: a * b)

mul.quantize()

mul.faults.update(
    through_float32=lambda torch, a, b: through_float32(torch, a * b),
    zero_times_anything_is_zero=lambda torch, a, b: torch.where((a == 0) | (b == 0), 0, a * b),
)
