"""The running sum along an axis."""

from opdiff import Case, Variant, dtypes, inputs
from opdiff.cases._reductions import SUM_CLASSES
from opdiff.cases._shared import grow_rows, quick_first, with_changed
from opdiff.inputs import tensor
from opdiff.references import reductions

cum_sum = Case(
    "cum_sum",
    reductions.cum_sum,
    quick_first(
        Variant("rows", x=tensor(7, 67), axis=-1, exclusive=False, reverse=False),
        Variant("exclusive-reverse", x=tensor(3, 17, 5), axis=1, exclusive=True, reverse=True),
        Variant("exclusive", x=tensor(17, 5), axis=0, exclusive=True, reverse=False).only("float32"),
        Variant("long", x=tensor(4099), axis=0, exclusive=False, reverse=False).only(*dtypes.FLOATS),
    ),
    (*SUM_CLASSES, inputs.small_integers, inputs.past_2_24, inputs.past_2_31),
    (*dtypes.ALL_FLOATS, "int32", "int64"),
)
grow_rows(cum_sum, on=[inputs.offset])

cum_sum.torch(lambda torch, x, axis, **_: torch.cumsum(x, axis, dtype=x.dtype), exclusive=False, reverse=False)
cum_sum.onnx(lambda op, x, axis, **direction: op.CumSum(x, axis, **direction))
cum_sum.tensorflow(lambda tf, x, **attributes: tf.cumsum(x, **attributes))

cum_sum.faults.update(
    off_by_one=with_changed(reductions.cum_sum, exclusive=lambda exclusive: not exclusive),
    direction_ignored=with_changed(reductions.cum_sum, reverse=False),
)
