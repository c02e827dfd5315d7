"""Mixture-of-experts routing: each token's best experts by softmax, as their weights and their indices."""

from opdiff import Case, Library, Value, Variant, inputs
from opdiff.cases._shared import in_float32, quick_first, with_changed
from opdiff.inputs import InputClass, tensor
from opdiff.references import selection

moe_routing = Case(
    "moe_routing",
    selection.moe_routing,
    quick_first(
        Variant("top-2", logits=tensor(33, 8), experts_per_token=2, renormalize=True),
        Variant("top-6", logits=tensor(9, 64), experts_per_token=6, renormalize=False),
    ),
    (inputs.normal, inputs.tiny, inputs.ties, InputClass("peaked", inputs.gaussian(8)), inputs.minus_inf),
)
moe_routing.grow("tiles", logits=(263, 160))


@moe_routing.torch
def in_torch(torch: Library, logits: Value, experts_per_token: int, renormalize: bool) -> Value:
    weights, experts = torch.softmax(logits, -1).topk(experts_per_token)
    return weights / weights.sum(-1, keepdim=True) if renormalize else weights, experts


@moe_routing.onnx
def in_onnx(op: Library, logits: Value, experts_per_token: int, renormalize: bool) -> Value:
    weights, experts = op.TopK(op.Softmax(logits), [experts_per_token], outputs=2)
    return op.Div(weights, op.ReduceSum(weights, [-1])) if renormalize else weights, experts


@moe_routing.tensorflow
def in_tensorflow(tf: Library, logits: Value, experts_per_token: int, renormalize: bool) -> Value:
    weights, experts = tf.math.top_k(in_float32(tf, tf.nn.softmax, logits), experts_per_token)
    return weights / tf.reduce_sum(weights, -1, keepdims=True) if renormalize else weights, experts


moe_routing.must_hold("weights lie in [0, 1]", lambda y, variant: (y >= 0) & (y <= 1))
moe_routing.faults.update(
    the_other_normalization=with_changed(in_torch, renormalize=lambda renormalize: not renormalize),
    last_expert_never_chosen=lambda torch, logits, **attributes: (
        in_torch(torch, logits, **attributes)[0],
        in_torch(torch, logits[:, :-1], **attributes)[1],
    ),
)
