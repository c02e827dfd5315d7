"""log(sum(exp(x))) over some axes."""

from opdiff import inputs
from opdiff.cases._reductions import MASKED, summing
from opdiff.cases._shared import rounded
from opdiff.references import reductions

reduce_log_sum_exp = summing(
    "reduce_log_sum_exp",
    reductions.reduce_log_sum_exp,
    (*inputs.ORDINARY, inputs.large, inputs.huge, inputs.negative, *inputs.SPECIAL, *MASKED),
)

reduce_log_sum_exp.torch(lambda torch, x, axes, keepdims: torch.logsumexp(x, axes, keepdims))
reduce_log_sum_exp.tensorflow(lambda tf, x, axes, keepdims: tf.math.reduce_logsumexp(x, axes, keepdims))

reduce_log_sum_exp.faults.update(
    maximum_not_subtracted=lambda torch, x, axes, keepdims: (
        rounded(torch, x.exp(), "float32").sum(axes, keepdims).log()
    ),
    shifted_by_minus_infinity=lambda torch, x, axes, keepdims: x.logsumexp(axes, keepdims) + 0 * x.amax(axes, keepdims),
)
