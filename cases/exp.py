"""The exponential function."""

from opdiff import Case, dtypes, inputs
from opdiff.cases._shared import elementwise
from opdiff.references import scalar

case = Case("exp", scalar.exp, elementwise(), inputs.EVERY_FLOAT, dtypes.ALL_FLOATS)

case.torch(lambda torch, x: torch.exp(x))
case.onnx(lambda op, x: op.Exp(x))
case.tensorflow(lambda tf, x: tf.exp(x))

case.must_hold("no value is negative", lambda y, variant: y >= 0)
case.faults.update(
    input_clipped=lambda torch, x: x.clamp(-80, 80).exp(),
    short_log2_of_e=lambda torch, x: (1.44 * x).exp2(),
    nan_becomes_infinite=lambda torch, x: x.nan_to_num(torch.inf, torch.inf, -torch.inf).exp(),
)
