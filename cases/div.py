"""a / b. Integers truncate towards zero."""

from opdiff import Case
from opdiff.cases._binary import DIVISION_CLASSES, variants
from opdiff.cases._shared import FLOATS_AND_INTEGERS
from opdiff.references import arithmetic

div = Case("div", arithmetic.div, variants(), DIVISION_CLASSES, FLOATS_AND_INTEGERS)

div.torch(lambda torch, a, b: a / b if a.is_floating_point() else torch.div(a, b, rounding_mode="trunc"))
div.onnx(lambda op, a, b: op.Div(a, b))
div.tensorflow(lambda tf, a, b: a / b if a.dtype.is_floating else tf.truncatediv(a, b))

div.faults.update(
    integers_round_down=lambda torch, a, b: a / b if a.is_floating_point() else a // b,
    epsilon_added=lambda torch, a, b: a / (b + 1e-7) if a.is_floating_point() else arithmetic.div(a, b).value,
)
