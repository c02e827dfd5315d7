"""a - b."""

from opdiff.cases._binary import binary, through_float32
from opdiff.references import arithmetic

sub = binary("sub", arithmetic.sub)

sub.torch(lambda torch, a, b: a - b)
sub.tensorflow(lambda tf, a, b: a - b)

sub.faults.update(
    through_float32=lambda torch, a, b: through_float32(torch, a - b),
    swapped_when_a_is_broadcast=lambda torch, a, b: b - a if a.numel() < b.numel() else a - b,
)
