"""A product of float8 matrices with a scale for each block. The scales and the result have the dtype under test."""

import numpy as np

from opdiff import Case, Library, Value, Variant, dtypes, inputs
from opdiff.cases._shared import with_changed
from opdiff.inputs import Draw, InputClass, constant, tensor
from opdiff.references import quantization

FLOAT8 = "float8_e4m3fn"
LARGEST = 448.0


def in_float8(values: Value) -> Value:
    """As an operand, a float8 tensor has the dtype under test, which holds all its values."""
    return dtypes.cast(np.clip(values, -LARGEST, LARGEST), FLOAT8).astype(np.float64)


def calibrated(draw: Draw) -> Value:
    return in_float8(LARGEST / 3 * draw.normal())


def variant(name: str, rows: int, terms: int, columns: int, block_size: int) -> Variant:
    blocks, scale = -(-terms // block_size), inputs.uniform(0.001, 0.02)
    return Variant(
        name,
        a=tensor(rows, terms),
        a_scales=tensor(rows, blocks, fill=scale),
        b=constant(terms, columns, fill=calibrated),
        b_scales=constant(blocks, -(-columns // block_size), fill=scale),
        block_size=block_size,
    )


float8_block_matmul = Case(
    "float8_block_matmul",
    quantization.float8_block_matmul,
    [
        variant("blocks-of-32", 5, 96, 64, block_size=32),
        variant("short-last-blocks", 3, 200, 136, block_size=128).full(),
        variant("tiles", 131, 384, 256, block_size=128).size(),
    ],
    (
        InputClass("normal", calibrated),
        InputClass("wide", lambda draw: in_float8(draw.log_uniform(2**-9, LARGEST))),
        InputClass("positive", lambda draw: np.abs(calibrated(draw))),
    ),
)


def block_of_each(length: int, block_size: int) -> Value:
    return np.arange(length) // block_size


def scaled_product(torch: Library, a: Value, a_scales: Value, b: Value, b_scales: Value, block_size: int) -> Value:
    terms, columns = (torch.arange(length, device=a.device) // block_size for length in b.shape)
    return (a * a_scales[:, terms]) @ (b * b_scales[terms][:, columns])


@float8_block_matmul.torch
def in_torch(torch: Library, a: Value, a_scales: Value, b: Value, b_scales: Value, block_size: int) -> Value:
    wide_a, wide_b = (matrix.to(torch.float8_e4m3fn).float() for matrix in (a, b))
    return scaled_product(torch, wide_a, a_scales.float(), wide_b, b_scales.float(), block_size).to(a.dtype)


@float8_block_matmul.onnx
def in_onnx(op: Library, a: Value, a_scales: Value, b: Value, b_scales: Value, block_size: int) -> Value:
    """ONNX has blocks along one axis, so b's scales are repeated along the other."""
    of_each_column = op.Gather(b_scales, block_of_each(b.shape[1], block_size), axis=1)
    # TensorRT has no Cast to float8, and takes only constants as a quantizer's scales.
    scale_and_zero_point = op.constant(1, a.dtype), op.constant(0, FLOAT8)
    rounded_a = op.DequantizeLinear(op.QuantizeLinear(a, *scale_and_zero_point), *scale_and_zero_point)
    wide_a = op.Mul(rounded_a, op.Gather(a_scales, block_of_each(a.shape[1], block_size), axis=1))
    wide_b = op.DequantizeLinear(op.stored_as(b, FLOAT8), of_each_column, axis=0, block_size=block_size)
    return op.MatMul(wide_a, wide_b)


def in_the_other_e4m3(matrix: Value) -> Value:
    """240 is the largest value of the other e4m3, which has no negative zero."""
    return matrix.clamp(-240, 240)


float8_block_matmul.faults.update(
    one_scale_for_each_row=with_changed(scaled_product, a_scales=lambda scales: scales[:, :1].expand_as(scales)),
    scales_read_by_columns=with_changed(scaled_product, b_scales=lambda scales: scales.T.reshape(scales.shape)),
    clipped_at_240=with_changed(scaled_product, a=in_the_other_e4m3, b=in_the_other_e4m3),
)
