"""To the nearest whole number; halves go to the even one."""

from opdiff import Case, dtypes, inputs
from opdiff.cases._shared import NEAR_STEPS, elementwise
from opdiff.references import scalar

round = Case("round", scalar.round_half_even, elementwise(), (*inputs.EVERY_FLOAT, NEAR_STEPS), dtypes.ALL_FLOATS)

round.torch(lambda torch, x: torch.round(x))
round.onnx(lambda op, x: op.Round(x))
round.tensorflow(lambda tf, x: tf.round(x))

round.faults.update(
    halves_go_up=lambda torch, x: (x + 0.5).floor(),
    halves_go_away_from_zero=lambda torch, x: (x.abs() + 0.5).floor() * x.sign(),
)
