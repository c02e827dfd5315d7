"""The square root."""

from opdiff import Case, dtypes, inputs
from opdiff.cases._shared import elementwise
from opdiff.references import scalar

sqrt = Case("sqrt", scalar.sqrt, elementwise(), inputs.EVERY_FLOAT, dtypes.ALL_FLOATS)

sqrt.torch(lambda torch, x: torch.sqrt(x))
sqrt.onnx(lambda op, x: op.Sqrt(x))
sqrt.tensorflow(lambda tf, x: tf.sqrt(x))

sqrt.must_hold("no value is negative", lambda y, variant: y >= 0)
sqrt.faults.update(
    x_times_rsqrt=lambda torch, x: x * x.rsqrt(),
    negative_clipped=lambda torch, x: x.clamp(min=0).sqrt(),
)
