"""The k largest or smallest values along an axis, in order, and their indices. NaN is outside its domain."""

from opdiff import Case, Library, Value, Variant, dtypes, inputs
from opdiff.cases._reductions import INDEX_IN_RANGE, index_in_range
from opdiff.cases._shared import FLOATS_AND_INTEGERS, grow_rows, quick_first
from opdiff.inputs import tensor
from opdiff.references import selection

top_k = Case(
    "top_k",
    selection.top_k,
    quick_first(
        Variant("five", x=tensor(7, 67), k=5, axis=-1, largest=True),
        Variant("smallest", x=tensor(3, 19, 5), k=3, axis=1, largest=False),
        Variant("one", x=tensor(7, 67), k=1, axis=-1, largest=True).only("float32", "float16"),
        Variant("all", x=tensor(3, 33), k=33, axis=-1, largest=True).only("float32"),
        Variant("vocabulary", x=tensor(2, 32003), k=50, axis=-1, largest=True).only(*dtypes.FLOATS),
    ),
    (
        inputs.normal,
        inputs.offset,
        inputs.huge,
        inputs.zeros,
        inputs.ties,
        inputs.negative,
        inputs.inf,
        inputs.minus_inf,
        *inputs.INTEGER,
    ),
    FLOATS_AND_INTEGERS,
)
grow_rows(top_k)

top_k.torch(lambda torch, x, k, axis, largest: torch.topk(x, k, axis, largest))
top_k.onnx(lambda op, x, k, axis, largest: op.TopK(x, [k], axis=axis, largest=largest, outputs=2))
top_k.tensorflow(lambda tf, x, k, **_: tf.math.top_k(x, k), axis=-1, largest=True)

top_k.tensorrt_llm(
    lambda functional, x, k, axis, largest: functional.topk(x, k, axis % len(x.shape), largest, prefer_plugin=False)
)
top_k.must_hold(INDEX_IN_RANGE, index_in_range, output=1)


@top_k.tensorrt
def in_tensorrt(network: Library, x: Value, k: int, axis: int, largest: bool) -> Value:
    order = network.trt.TopKOperation.MAX if largest else network.trt.TopKOperation.MIN
    layer = network.add_topk(x, order, k, 1 << axis % len(x.shape))
    return layer.get_output(0), layer.get_output(1)


@top_k.fault
def by_magnitude(torch: Library, x: Value, k: int, axis: int, largest: bool) -> Value:
    _, indices = x.abs().topk(k, axis, largest)
    return x.gather(axis, indices), indices


@top_k.fault
def in_reverse_order(torch: Library, x: Value, k: int, axis: int, largest: bool) -> Value:
    return [y.flip(axis) for y in x.topk(k, axis, largest)]


@top_k.fault
def indices_in_float16(torch: Library, x: Value, k: int, axis: int, largest: bool) -> Value:
    values, indices = x.topk(k, axis, largest)
    return values, indices.half().long()
