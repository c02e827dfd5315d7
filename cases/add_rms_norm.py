"""A residual connection and the RMSNorm after it, which runtimes fuse. It gives the norm and the sum."""

from collections.abc import Callable

from opdiff import Case, Library, Value, Variant, inputs
from opdiff.cases import rms_norm as norm_alone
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


def after_the_sum(norm: Callable[..., Value]) -> Callable[..., Value]:
    """From a builder or a fault of rms_norm, that of this op."""

    def build(library: Library, x: Value, residual: Value, weight: Value, eps: float) -> Value:
        total = x + residual
        return norm(library, total, weight, eps), total

    return build


add_rms_norm.torch(after_the_sum(norm_alone.in_torch))
add_rms_norm.tensorflow(after_the_sum(norm_alone.in_tensorflow))
add_rms_norm.tensorrt_llm(after_the_sum(norm_alone.in_tensorrt_llm))


@add_rms_norm.onnx
def in_onnx(op: Library, x: Value, residual: Value, weight: Value, eps: float) -> Value:
    total = op.Add(x, residual)
    return op.RMSNormalization(total, weight, epsilon=eps), total


@add_rms_norm.tensorrt_llm_torch
def in_place(torch: Library, x: Value, residual: Value, weight: Value, eps: float) -> Value:
    """The op takes rows, and leaves the norm in its first operand and the sum in its second."""
    norm, total = x.flatten(0, -2).clone(), residual.flatten(0, -2).clone()
    torch.ops.trtllm.flashinfer_fused_add_rmsnorm(norm, total, weight, eps)
    return norm.reshape(x.shape), total.reshape(x.shape)


@add_rms_norm.fault
def residual_added_after_the_norm(torch: Library, x: Value, residual: Value, weight: Value, eps: float) -> Value:
    return norm_alone.in_torch(torch, x, weight, eps) + residual, x + residual


@add_rms_norm.fault
def residual_not_updated(torch: Library, x: Value, residual: Value, weight: Value, eps: float) -> Value:
    return norm_alone.in_torch(torch, x + residual, weight, eps), residual


add_rms_norm.faults.update(squares_in_float16=after_the_sum(norm_alone.squares_in_float16))
