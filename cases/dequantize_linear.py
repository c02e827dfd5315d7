"""(x - zero point) * scale, from the integer dtype under test. TensorFlow has no such op."""

from opdiff import Case, Library, Value, Variant, inputs
from opdiff.cases._shared import quick_first, with_changed
from opdiff.inputs import constant, tensor
from opdiff.references import quantization


def variant(name: str, *shape: int, to: str = "float32", axis: int = 1, block_size: int = 0) -> Variant:
    parameters = {
        "scale": constant(*shape, fill=inputs.uniform(0.01, 0.5), dtype=to),
        "zero_point": constant(*shape, fill=inputs.integers(1, 100)),
    }
    return Variant(name, x=tensor(5, 5, 36), **parameters, axis=axis, block_size=block_size, to=to)


dequantize_linear = Case(
    "dequantize_linear",
    quantization.dequantize_linear,
    quick_first(
        variant("per-tensor"),
        variant("per-axis", 5),
        variant("to-float16", to="float16").only("int8").without("torch"),
        variant("blocked", 5, 5, 3, axis=2, block_size=12).only("int8").without("torch"),
    ),
    (inputs.small_integers, inputs.full_range),
    ("int8", "uint8", "int16"),
)
dequantize_linear.grow("tiles", x=(2, 67, 263))


@dequantize_linear.torch
def in_torch(torch: Library, x: Value, scale: Value, zero_point: Value, axis: int, **_: object) -> Value:
    import torch.ao.quantization.fx._decomposed as _decomposed  # noqa: F401  registers the ops that torch.export uses

    limits = (torch.iinfo(x.dtype).min, torch.iinfo(x.dtype).max, x.dtype)
    ops = torch.ops.quantized_decomposed
    if scale.ndim:
        return ops.dequantize_per_channel(x, scale, zero_point.long(), axis, *limits)
    return ops.dequantize_per_tensor.tensor(x, scale.double(), zero_point.long(), *limits)


dequantize_linear.onnx(lambda op, *tensors, to, **layout: op.DequantizeLinear(*tensors, **layout))

dequantize_linear.faults.update(
    zero_point_added=with_changed(quantization.dequantize_linear, zero_point=lambda zero_point: -zero_point),
    one_scale_for_all=with_changed(quantization.dequantize_linear, scale=lambda s: s.flatten()[0].expand_as(s)),
)
