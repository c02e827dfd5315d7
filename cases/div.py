"""a / b. Integers truncate towards zero."""

from opdiff.cases._binary import DIVISION_CLASSES, binary
from opdiff.references import arithmetic

div = binary("div", arithmetic.div, DIVISION_CLASSES)

div.torch(lambda torch, a, b: a / b if a.is_floating_point() else torch.div(a, b, rounding_mode="trunc"))
div.tensorflow(lambda tf, a, b: a / b if a.dtype.is_floating else tf.truncatediv(a, b))

div.faults.update(
    integers_round_down=lambda torch, a, b: a / b if a.is_floating_point() else a // b,
    epsilon_added=lambda torch, a, b: a / (b + 1e-7) if a.is_floating_point() else arithmetic.div(a, b).value,
)
