"""The Euclidean norm over some axes."""

from opdiff.cases._reductions import summing
from opdiff.cases._shared import rounded
from opdiff.references import reductions

reduce_l2 = summing("reduce_l2", reductions.reduce_l2)

reduce_l2.torch(lambda torch, x, axes, keepdims: torch.linalg.vector_norm(x, 2, axes, keepdims))
reduce_l2.tensorflow(lambda tf, x, axes, keepdims: tf.math.reduce_euclidean_norm(x, axes, keepdims))

reduce_l2.must_hold("no value is negative", lambda y, variant: y >= 0)
reduce_l2.faults.update(
    squares_in_float16=lambda torch, x, axes, keepdims: rounded(torch, x * x, "float16").sum(axes, keepdims).sqrt(),
    epsilon_added=lambda torch, x, axes, keepdims: ((x * x).sum(axes, keepdims) + 1e-5).sqrt(),
)
