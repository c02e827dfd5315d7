"""A product with 4-bit weights, of which each group of rows shares a scale in each column."""

from opdiff import Case, Library, Value, Variant, inputs
from opdiff.cases._shared import in_float32, with_changed
from opdiff.inputs import constant, tensor
from opdiff.references import quantization
from opdiff.worker.backend import Unsupported

_ZERO_POINT = 8
"""torch's kernel stores each weight with this added."""


def variant(name: str, rows: int, terms: int, columns: int, group_size: int, is_packed: bool = False) -> Variant:
    return Variant(
        name,
        x=tensor(rows, terms),
        weight=constant(terms, columns, fill=inputs.integers(-8, 8), dtype="int8"),
        scales=constant(terms // group_size, columns, fill=inputs.uniform(0.002, 0.05)),
        group_size=group_size,
        is_packed=is_packed,
    )


int4_matmul = Case(
    "int4_matmul",
    quantization.int4_matmul,
    [
        variant("groups-of-32", 5, 96, 48, group_size=32),
        variant("decode", 1, 512, 64, group_size=128).full(),
        variant("torch-kernel", 5, 256, 48, group_size=64, is_packed=True).without("onnx", "tensorflow").full(),
        variant("tiles", 131, 384, 144, group_size=128).size(),
    ],
    (inputs.normal, inputs.tiny, inputs.wide, inputs.cancelling, inputs.late_peak),
)


@int4_matmul.torch(is_packed=True)
def in_torchs_kernel(torch: Library, x: Value, weight: Value, scales: Value, group_size: int, **_: object) -> Value:
    if x.device.type != "cpu":
        raise Unsupported("_weight_int4pack_mm_for_cpu has only a CPU kernel")
    packed = torch.ops.aten._convert_weight_to_int4pack_for_cpu((weight.T.int() + _ZERO_POINT).contiguous(), 1)
    scales_and_shifts = torch.stack([scales, torch.zeros_like(scales)], -1)
    return torch.ops.aten._weight_int4pack_mm_for_cpu(x, packed, group_size, scales_and_shifts)


@int4_matmul.torch
def in_torch(torch: Library, x: Value, weight: Value, scales: Value, group_size: int, **_: object) -> Value:
    groups = weight.to(x.dtype).unflatten(0, (-1, group_size))
    return x @ (groups * scales[:, None]).flatten(0, 1)


@int4_matmul.onnx
def in_onnx(op: Library, x: Value, weight: Value, scales: Value, group_size: int, **_: object) -> Value:
    return op.MatMul(x, op.DequantizeLinear(op.stored_as(weight, "int4"), scales, axis=0, block_size=group_size))


@int4_matmul.tensorflow
def in_tensorflow(tf: Library, x: Value, weight: Value, scales: Value, group_size: int, **_: object) -> Value:
    return in_float32(tf, lambda x, s: x @ (tf.cast(weight, x.dtype) * tf.repeat(s, group_size, 0)), x, scales)


int4_matmul.faults.update(
    nibbles_swapped=with_changed(in_torch, weight=lambda weight: weight.unflatten(0, (-1, 2)).flip(1).flatten(0, 1)),
    minus_8_read_as_8=with_changed(in_torch, weight=lambda weight: weight.masked_fill(weight == -8, 8)),
    last_group_keeps_the_scale_before=with_changed(in_torch, scales=lambda s: s[[*range(len(s) - 1), -2]]),
)
