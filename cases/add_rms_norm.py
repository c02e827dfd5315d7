"""A residual connection and the RMSNorm after it, which runtimes fuse. It gives the norm and the sum."""

from opdiff import Case, Library, Value, Variant, inputs
from opdiff.cases._norms import rms_norm_steps
from opdiff.cases._shared import rounded
from opdiff.inputs import constant, tensor
from opdiff.references import norms


def variant(name: str, *shape: int) -> Variant:
    return Variant(name, x=tensor(*shape), residual=tensor(*shape), weight=constant(shape[-1]), eps=1e-6)


MASSIVE_RESIDUAL = inputs.normal.but("residual-large", residual=inputs.large.fill)
add_rms_norm = Case(
    "add_rms_norm",
    norms.add_rms_norm,
    [variant("rows", 2, 5, 72), variant("hidden", 1, 4, 4096).full(), variant("tiles", 1, 131, 264).size()],
    (*inputs.ORDINARY, MASSIVE_RESIDUAL, inputs.zeros),
)


@add_rms_norm.torch
def in_torch(torch: Library, x: Value, residual: Value, weight: Value, eps: float) -> Value:
    total = x + residual
    return torch.nn.functional.rms_norm(total, x.shape[-1:], weight, eps), total


@add_rms_norm.onnx
def in_onnx(op: Library, x: Value, residual: Value, weight: Value, eps: float) -> Value:
    total = op.Add(x, residual)
    return op.RMSNormalization(total, weight, epsilon=eps), total


@add_rms_norm.tensorflow
def in_tensorflow(tf: Library, x: Value, residual: Value, weight: Value, eps: float) -> Value:
    total = x + residual
    return rms_norm_steps(tf, total, weight, eps), total


@add_rms_norm.tensorrt_llm
def in_tensorrt_llm(functional: Library, x: Value, residual: Value, weight: Value, eps: float) -> Value:
    total = x + residual
    return functional.rms_norm(total, x.shape[-1], weight=weight, eps=eps), total


@add_rms_norm.tensorrt_llm_torch
def in_place(torch: Library, x: Value, residual: Value, weight: Value, eps: float) -> Value:
    """The op takes rows, and leaves the norm in its first operand and the sum in its second."""
    norm, total = x.flatten(0, -2).clone(), residual.flatten(0, -2).clone()
    torch.ops.trtllm.flashinfer_fused_add_rmsnorm(norm, total, weight, eps)
    return norm.reshape(x.shape), total.reshape(x.shape)


@add_rms_norm.fault
def residual_added_after_the_norm(torch: Library, x: Value, residual: Value, weight: Value, eps: float) -> Value:
    return torch.nn.functional.rms_norm(x, x.shape[-1:], weight, eps) + residual, x + residual


@add_rms_norm.fault
def residual_not_updated(torch: Library, x: Value, residual: Value, weight: Value, eps: float) -> Value:
    return in_torch(torch, x, residual, weight, eps)[0], residual


@add_rms_norm.fault
def squares_in_float16(torch: Library, x: Value, residual: Value, weight: Value, eps: float) -> Value:
    total = x + residual
    return total * torch.rsqrt(rounded(torch, total * total, "float16").mean(-1, keepdim=True) + eps) * weight, total
