"""The inverse hyperbolic cosine."""

from opdiff import Case, dtypes, inputs
from opdiff.cases._shared import elementwise, rounded
from opdiff.inputs import InputClass
from opdiff.references import scalar

acosh = Case(
    "acosh",
    scalar.acosh,
    elementwise(),
    (*inputs.EVERY_FLOAT, InputClass("near-one", lambda draw: 1 + draw.log_uniform(1e-6, 0.5))),
    dtypes.ALL_FLOATS,
)

acosh.torch(lambda torch, x: torch.acosh(x))
acosh.onnx(lambda op, x: op.Acosh(x))
acosh.tensorflow(lambda tf, x: tf.acosh(x))

acosh.faults.update(
    square_overflows=lambda torch, x: (x + rounded(torch, x * x - 1, "float32").sqrt()).log(),
    log_of_twice_x=lambda torch, x: (2 * x).log(),
)
