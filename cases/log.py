"""The natural logarithm."""

from opdiff import Case, dtypes, inputs
from opdiff.cases._shared import NEAR_ONE, elementwise
from opdiff.references import scalar

log = Case("log", scalar.log, elementwise(), (*inputs.EVERY_FLOAT, NEAR_ONE), dtypes.ALL_FLOATS)

log.torch(lambda torch, x: torch.log(x))
log.onnx(lambda op, x: op.Log(x))
log.tensorflow(lambda tf, x: tf.math.log(x))

log.faults.update(
    epsilon_added=lambda torch, x: (x + 1e-7).log(),
    sign_dropped=lambda torch, x: x.abs().log(),
)
