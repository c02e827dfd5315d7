"""a - b."""

from opdiff import Case
from opdiff.cases._binary import CLASSES, through_float32, variants
from opdiff.cases._shared import FLOATS_AND_INTEGERS
from opdiff.references import arithmetic

sub = Case("sub", arithmetic.sub, variants(), CLASSES, FLOATS_AND_INTEGERS)

sub.torch(lambda torch, a, b: a - b)
sub.onnx(lambda op, a, b: op.Sub(a, b))
sub.tensorflow(lambda tf, a, b: a - b)

sub.faults.update(
    through_float32=lambda torch, a, b: through_float32(torch, a - b),
    swapped_when_a_is_broadcast=lambda torch, a, b: b - a if a.numel() < b.numel() else a - b,
)
