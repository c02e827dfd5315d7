"""Layer normalization over the last axis."""

from opdiff import Case, Library, Value, Variant, dtypes, inputs
from opdiff.cases._shared import grow_rows, in_float32, rounded, with_changed
from opdiff.inputs import constant, tensor
from opdiff.references import norms


def variant(name: str, *shape: int, eps: float) -> Variant:
    return Variant(name, x=tensor(*shape), weight=constant(shape[-1]), bias=constant(shape[-1]), eps=eps)


layer_norm = Case(
    "layer_norm",
    norms.layer_norm,
    [
        variant("rows", 2, 5, 67, eps=1e-5),
        variant("hidden", 4, 768, eps=1e-12),
        variant("long", 3, 8209, eps=1e-6).full(),
        variant("one", 5, 1, eps=1e-5).on(inputs.normal, inputs.tiny).full(),
    ],
    (*inputs.ORDINARY, inputs.large, inputs.zeros, inputs.subnormal, *inputs.SPECIAL),
    dtypes.ALL_FLOATS,
)
grow_rows(layer_norm, on=[inputs.offset], vectors=["weight", "bias"])


@layer_norm.torch
def in_torch(torch: Library, x: Value, weight: Value, bias: Value, eps: float) -> Value:
    return torch.nn.functional.layer_norm(x, x.shape[-1:], weight, bias, eps)


@layer_norm.onnx
def in_onnx(op: Library, x: Value, weight: Value, bias: Value, eps: float) -> Value:
    return op.LayerNormalization(x, weight, bias, epsilon=eps)


@layer_norm.tensorflow
def in_tensorflow(tf: Library, x: Value, weight: Value, bias: Value, eps: float) -> Value:
    def steps(x: Value, weight: Value, bias: Value) -> Value:
        return tf.nn.batch_normalization(x, *tf.nn.moments(x, [-1], keepdims=True), bias, weight, eps)

    return in_float32(tf, steps, x, weight, bias)


@layer_norm.tensorrt
def in_tensorrt(network: Library, x: Value, weight: Value, bias: Value, eps: float) -> Value:
    rank = len(x.shape)
    layer = network.add_normalization(x, network.with_rank(weight, rank), network.with_rank(bias, rank), 1 << rank - 1)
    layer.epsilon = eps
    return layer.get_output(0)


layer_norm.tensorrt_llm(
    lambda functional, x, weight, bias, eps: functional.layer_norm(x, x.shape[-1], weight, bias, eps)
)


layer_norm.faults.update(wrong_epsilon=with_changed(in_torch, eps=lambda eps: 1e-6 if eps == 1e-5 else 1e-5))


@layer_norm.fault
def epsilon_outside_the_root(torch: Library, x: Value, weight: Value, bias: Value, eps: float) -> Value:
    return (x - x.mean(-1, keepdim=True)) / (x.std(-1, correction=0, keepdim=True) + eps) * weight + bias


@layer_norm.fault
def unbiased_variance(torch: Library, x: Value, weight: Value, bias: Value, eps: float) -> Value:
    centred = x - x.mean(-1, keepdim=True)
    return centred * torch.rsqrt(centred.square().sum(-1, keepdim=True) / (x.shape[-1] - 1) + eps) * weight + bias


@layer_norm.fault
def one_pass_variance(torch: Library, x: Value, weight: Value, bias: Value, eps: float, dtype: str) -> Value:
    mean, squares = (rounded(torch, terms.mean(-1, keepdim=True), dtype) for terms in (x, x * x))
    return (x - mean) * torch.rsqrt(squares - mean * mean + eps) * weight + bias
