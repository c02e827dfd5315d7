"""The slices of x at some indices along an axis."""

from opdiff import Case, Variant, inputs
from opdiff.cases._shared import FLOATS_AND_INTEGERS, quick_first, with_changed
from opdiff.inputs import Operand, tensor
from opdiff.references import indexing


def indices(*shape: int, low: int = 0, dtype: str = "int64") -> Operand:
    return tensor(*shape, fill=inputs.integers(low, 19), dtype=dtype)


gather = Case(
    "gather",
    indexing.gather,
    quick_first(
        Variant("embedding", x=tensor(19, 33), indices=indices(3, 11), axis=0),
        Variant("negative", x=tensor(3, 19, 5), indices=indices(23, low=-19), axis=1).without("tensorflow"),
        Variant("last-axis", x=tensor(19, 19), indices=indices(19, dtype="int32"), axis=-1).only("float32", "float16"),
        Variant("scalar", x=tensor(19, 5), indices=indices(), axis=0).only("float32").without("torch"),
        Variant("none", x=tensor(19, 5), indices=indices(0), axis=0).on(inputs.normal).only("float32"),
    ),
    (inputs.normal, inputs.huge, inputs.subnormal, *inputs.SPECIAL, *inputs.INTEGER),
    FLOATS_AND_INTEGERS,
)
gather.grow("tiles", x=(4227, 67), indices=tensor(3, 131, fill=inputs.integers(0, 4227), dtype="int64"))

gather.torch(lambda torch, x, indices, axis: x[(slice(None),) * (axis % x.ndim) + (indices,)])
gather.onnx(lambda op, x, indices, axis: op.Gather(x, indices, axis=axis))
gather.tensorflow(lambda tf, x, indices, axis: tf.gather(x, indices, axis=axis))

gather.faults.update(
    negative_indices_clipped=with_changed(indexing.gather, indices=lambda indices: indices.clamp(min=0)),
    last_index_unreachable=with_changed(indexing.gather, indices=lambda indices: indices.clamp(max=17)),
)
