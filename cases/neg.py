"""-x."""

from opdiff import Case, dtypes
from opdiff.cases._shared import EVERY_CLASS, elementwise
from opdiff.references import scalar

neg = Case("neg", scalar.neg, elementwise(), EVERY_CLASS, (*dtypes.ALL_FLOATS, "int8", "int32", "int64"))

neg.torch(lambda torch, x: torch.neg(x))
neg.onnx(lambda op, x: op.Neg(x))
neg.tensorflow(lambda tf, x: tf.negative(x))

neg.faults.update(
    sign_bit_set=lambda torch, x: -x.abs(),
)
