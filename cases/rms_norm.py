"""Root-mean-square normalization over the last axis."""

from opdiff import Case, Library, Value, Variant, dtypes, inputs
from opdiff.cases._norms import stash_type
from opdiff.cases._shared import grow_rows, in_float32, rounded, with_changed
from opdiff.inputs import constant, tensor
from opdiff.references import norms

rms_norm = Case(
    "rms_norm",
    norms.rms_norm,
    [
        Variant("rows", x=tensor(2, 5, 67), weight=constant(67), eps=1e-6),
        Variant("hidden", x=tensor(4, 4096), weight=constant(4096), eps=1e-5),
        Variant("one", x=tensor(5, 1), weight=constant(1), eps=1e-6).full(),
    ],
    (*inputs.ORDINARY, inputs.large, inputs.zeros, inputs.subnormal, *inputs.SPECIAL),
    dtypes.ALL_FLOATS,
)
grow_rows(rms_norm, on=[inputs.offset], vectors=["weight"])


@rms_norm.torch
def in_torch(torch: Library, x: Value, weight: Value, eps: float) -> Value:
    return torch.nn.functional.rms_norm(x, x.shape[-1:], weight, eps)


@rms_norm.onnx
def in_onnx(op: Library, x: Value, weight: Value, eps: float) -> Value:
    return op.RMSNormalization(x, weight, epsilon=eps, stash_type=stash_type(x))


@rms_norm.tensorflow
def in_tensorflow(tf: Library, x: Value, weight: Value, eps: float) -> Value:
    def steps(x: Value, weight: Value) -> Value:
        mean_square = tf.reduce_mean(x * x, -1, keepdims=True)
        return x * tf.math.rsqrt(mean_square + eps) * weight

    return in_float32(tf, steps, x, weight)


@rms_norm.tensorrt_llm
def in_tensorrt_llm(functional: Library, x: Value, weight: Value, eps: float) -> Value:
    return functional.rms_norm(x, x.shape[-1], weight=weight, eps=eps)


rms_norm.tensorrt_llm_torch(
    lambda torch, x, weight, eps: torch.ops.trtllm.flashinfer_rmsnorm(x.flatten(0, -2), weight, eps).reshape(x.shape)
)


def squares_in_float16(torch: Library, x: Value, weight: Value, eps: float) -> Value:
    return x * torch.rsqrt(rounded(torch, x * x, "float16").mean(-1, keepdim=True) + eps) * weight


rms_norm.faults.update(
    wrong_epsilon=with_changed(in_torch, eps=lambda eps: 1e-6 if eps == 1e-5 else 1e-5),
    mean_subtracted=with_changed(in_torch, x=lambda x: x - x.mean(-1, keepdim=True)),
    squares_in_float16=squares_in_float16,
    one_added_to_the_weight=with_changed(in_torch, weight=lambda weight: 1 + weight),
)
