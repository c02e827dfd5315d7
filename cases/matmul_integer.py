"""An 8-bit matrix product with zero points, summed in int32. The dtype under test is a's."""

from opdiff import Case, Library, Value, Variant, inputs
from opdiff.cases._shared import ONLY_ONNX, quick_first
from opdiff.inputs import ABSENT, constant, tensor
from opdiff.references import quantization


def variant(name: str, weights: str, zero_points: bool = False) -> Variant:
    a_zero = constant(fill=inputs.given(7)) if zero_points else ABSENT
    b_zero = constant(fill=inputs.given(3), dtype=weights) if zero_points else ABSENT
    b = constant(72, 24, fill=inputs.full_range.fill, dtype=weights)
    return Variant(name, a=tensor(19, 72), b=b, a_zero_point=a_zero, b_zero_point=b_zero)


matmul_integer = Case(
    "matmul_integer",
    quantization.matmul_integer,
    quick_first(
        variant("int8-weights", "int8"),
        variant("uint8-weights", "uint8", zero_points=True).without(*ONLY_ONNX),
        variant("zero-points", "int8", zero_points=True).without(*ONLY_ONNX),
    ),
    (inputs.small_integers, inputs.full_range),
    ("int8", "uint8"),
)
matmul_integer.grow("tiles", a=(131, 264), b=(264, 136))

matmul_integer.torch(lambda torch, a, b, *_: torch._int_mm(a, b))
matmul_integer.onnx(lambda op, *tensors: op.MatMulInteger(*tensors))
matmul_integer.tensorflow(lambda tf, a, b, *_: tf.matmul(a, b, output_type=tf.int32))


@matmul_integer.fault
def pairs_saturate_at_16_bits(torch: Library, a: Value, b: Value, a_zero_point: Value, b_zero_point: Value) -> Value:
    pairs = (a[:, :, None] * b).unflatten(1, (-1, 2)).sum(2)
    lost = (pairs - pairs.clamp(-32768, 32767)).sum(1)
    return quantization.matmul_integer(a, b, a_zero_point, b_zero_point).value - lost


matmul_integer.faults.update(zero_points_ignored=lambda torch, a, b, *_: a @ b)
