"""x with the slices at some indices replaced by, or combined with, updates."""

from opdiff import Case, Library, Value, Variant, dtypes, inputs
from opdiff.cases._shared import quick_first, with_changed
from opdiff.inputs import Draw, tensor
from opdiff.references import indexing


def variant(name: str, reduction: str, rows: inputs.Fill) -> Variant:
    return Variant(
        name,
        x=tensor(11, 19),
        indices=tensor(7, 1, fill=rows, dtype="int64"),
        updates=tensor(7, 19),
        reduction=reduction,
    )


def distinct(draw: Draw) -> Value:
    return draw.rng.permutation(len(draw.earlier["x"]))[: draw.shape[0], None]


scatter_nd = Case(
    "scatter_nd",
    indexing.scatter_nd,
    quick_first(
        variant("replace", "none", distinct),
        variant("negative", "none", lambda draw: distinct(draw) - 11).only("float32").without("tensorflow"),
        variant("add", "add", inputs.integers(0, 4)),
        variant("max", "max", inputs.integers(0, 4)).only("float32", "int32"),
        variant("mul", "mul", inputs.integers(0, 6)).only("float32").without("tensorflow"),
    ),
    (
        inputs.normal,
        inputs.wide,
        inputs.negative,
        *inputs.SPECIAL,
        inputs.small_integers,
        inputs.past_2_24,
        inputs.past_2_53,
    ),
    (*dtypes.ALL_FLOATS, "int32", "int64"),
)
scatter_nd.grow("tiles", x=(263, 131), indices=(197, 1), updates=(197, 131))


@scatter_nd.torch
def in_torch(torch: Library, x: Value, indices: Value, updates: Value, reduction: str) -> Value:
    if reduction in ("none", "add"):
        return x.index_put(indices.unbind(-1), updates, accumulate=reduction == "add")
    return x.scatter_reduce(0, indices.expand_as(updates), updates, {"max": "amax", "mul": "prod"}[reduction])


scatter_nd.onnx(lambda op, *tensors, reduction: op.ScatterND(*tensors, reduction=reduction))
scatter_nd.tensorflow(
    lambda tf, *tensors, reduction: getattr(tf, f"tensor_scatter_nd_{reduction.replace('none', 'update')}")(*tensors)
)

scatter_nd.faults.update(
    reduction_ignored=with_changed(indexing.scatter_nd, reduction="none"),
    starts_from_zeros=with_changed(indexing.scatter_nd, x=lambda x: x.new_zeros(x.shape)),
)
