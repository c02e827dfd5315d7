"""Matrix multiplication, with broadcast batches."""

from opdiff import Case, Library, Value, Variant, dtypes, inputs
from opdiff.cases._shared import MANY, rounded, running_sum
from opdiff.inputs import constant, tensor
from opdiff.references import linear

matmul = Case(
    "matmul",
    linear.matmul,
    [
        Variant("batched", a=tensor(2, 7, 67), b=tensor(2, 67, 19)),
        Variant("long", a=tensor(3, 4099), b=constant(4099, 5)),
        Variant("broadcast", a=tensor(2, 1, 9, 9), b=tensor(3, 9, 9)).full(),
        Variant("one-row", a=tensor(1, 257), b=tensor(257, 33)).full(),
        Variant("outer", a=tensor(17, 1), b=tensor(1, 17)).full(),
        Variant("empty-sum", a=tensor(3, 0), b=tensor(0, 5)).on(inputs.normal).full(),
    ],
    (
        inputs.normal,
        inputs.tiny,
        inputs.zeros,
        inputs.cancelling.but(b=inputs.gaussian(0.01, mean=1.0)),
        inputs.InputClass("positive", inputs.uniform(0, 1)),
        *(one.first_only() for one in (inputs.offset, inputs.wide, inputs.large)),
        *inputs.SPECIAL,
        inputs.small_integers,
        inputs.past_2_31,
    ),
    (*dtypes.ALL_FLOATS, "int32", "int64"),
)
matmul.grow("tiles", a=(131, 197), b=(197, 163))
matmul.grow("whole-tiles", a=(2, 128, 256), b=(2, 256, 128))
matmul.grow("many-tiles", a=(1157, 33), b=(33, 643))
matmul.grow("past-a-block", on=[inputs.positive], a=(67, 4227), b=(4227, 33))
matmul.grow("many-rows", a=(MANY, 5), b=(5, 3))

matmul.torch(lambda torch, a, b: torch.matmul(a, b))
matmul.onnx(lambda op, a, b: op.MatMul(a, b))
matmul.tensorflow(lambda tf, a, b: tf.matmul(a, b))
matmul.tensorrt_llm(lambda functional, a, b: functional.matmul(a, b))

matmul.quantize("batched", "long")


@matmul.tensorrt
def in_tensorrt(network: Library, a: Value, b: Value) -> Value:
    rank = max(len(a.shape), len(b.shape))
    untransposed = network.trt.MatrixOperation.NONE
    a, b = network.with_rank(a, rank), network.with_rank(b, rank)
    return network.add_matrix_multiply(a, untransposed, b, untransposed).get_output(0)


@matmul.fault
def last_term_dropped(torch: Library, a: Value, b: Value) -> Value:
    return a[..., :-1] @ b[..., :-1, :]


@matmul.fault
def half_accumulator(torch: Library, a: Value, b: Value, dtype: str) -> Value:
    return running_sum(torch, a.unsqueeze(-1) * b.unsqueeze(-3), -2, dtype)


@matmul.fault
def inputs_cut_to_ten_bits(torch: Library, a: Value, b: Value) -> Value:
    """What TF32 does to a float32 product."""
    a, b = (torch.ldexp(rounded(torch, m, "float16"), e) for m, e in map(torch.frexp, (a, b)))
    return a @ b
