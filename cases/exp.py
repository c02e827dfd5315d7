"""The exponential function."""

from opdiff import Case, dtypes, inputs
from opdiff.cases._shared import elementwise
from opdiff.references import scalar

exp = Case("exp", scalar.exp, elementwise(), inputs.EVERY_FLOAT, dtypes.ALL_FLOATS)

exp.torch(lambda torch, x: torch.exp(x))
exp.onnx(lambda op, x: op.Exp(x))
exp.tensorflow(lambda tf, x: tf.exp(x))

exp.must_hold("no value is negative", lambda y, variant: y >= 0)
exp.faults.update(
    input_clipped=lambda torch, x: x.clamp(-80, 80).exp(),
    short_log2_of_e=lambda torch, x: (1.44 * x).exp2(),
    nan_becomes_infinite=lambda torch, x: x.nan_to_num(torch.inf, torch.inf, -torch.inf).exp(),
)
