"""The cosine."""

from opdiff import Case, dtypes, inputs
from opdiff.cases._shared import elementwise
from opdiff.references import scalar

cos = Case("cos", scalar.cos, elementwise(), inputs.EVERY_FLOAT, dtypes.ALL_FLOATS)

cos.torch(lambda torch, x: torch.cos(x))
cos.onnx(lambda op, x: op.Cos(x))
cos.tensorflow(lambda tf, x: tf.cos(x))

cos.must_hold("values lie in [-1, 1]", lambda y, variant: abs(y) <= 1)
cos.faults.update(
    reduced_with_float32_pi=lambda torch, x: x.remainder(6.2831854820251465).cos(),
    from_the_sine=lambda torch, x: (1 - x.sin() ** 2).sqrt(),
)
