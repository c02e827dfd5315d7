"""The sine."""

from opdiff import Case, dtypes, inputs
from opdiff.cases._shared import elementwise
from opdiff.references import scalar

sin = Case("sin", scalar.sin, elementwise(), inputs.EVERY_FLOAT, dtypes.ALL_FLOATS)

sin.torch(lambda torch, x: torch.sin(x))
sin.onnx(lambda op, x: op.Sin(x))
sin.tensorflow(lambda tf, x: tf.sin(x))

sin.must_hold("values lie in [-1, 1]", lambda y, variant: abs(y) <= 1)
sin.faults.update(
    reduced_with_float32_pi=lambda torch, x: x.remainder(6.2831854820251465).sin(),
    not_reduced=lambda torch, x: x.clamp(-torch.pi, torch.pi).sin(),
)
