"""-x."""

from opdiff import Case, dtypes
from opdiff.cases._shared import EVERY_CLASS, elementwise
from opdiff.references import scalar

case = Case("neg", scalar.neg, elementwise(), EVERY_CLASS, (*dtypes.ALL_FLOATS, "int8", "int32", "int64"))

case.torch(lambda torch, x: torch.neg(x))
case.onnx(lambda op, x: op.Neg(x))
case.tensorflow(lambda tf, x: tf.negative(x))

case.faults.update(
    sign_bit_set=lambda torch, x: -x.abs(),
)
