"""Down to a whole number."""

from opdiff import Case, dtypes, inputs
from opdiff.cases._shared import NEAR_STEPS, elementwise
from opdiff.references import scalar

floor = Case("floor", scalar.floor, elementwise(), (*inputs.EVERY_FLOAT, NEAR_STEPS), dtypes.ALL_FLOATS)

floor.torch(lambda torch, x: torch.floor(x))
floor.onnx(lambda op, x: op.Floor(x))
floor.tensorflow(lambda tf, x: tf.floor(x))

floor.faults.update(
    truncates=lambda torch, x: x.trunc(),
    through_int32=lambda torch, x: x.clamp(-(2**31), 2**31 - 1).floor(),
)
