"""Evaluates one ONNX node with the references, by translating its inputs and attributes."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from opdiff import Exact, Leeway, dtypes

from . import (
    activations,
    arithmetic,
    attention,
    indexing,
    linear,
    losses,
    norms,
    quantization,
    recurrent,
    reductions,
    resampling,
    scalar,
    selection,
    softmaxes,
    suppression,
    windows,
)
from ._base import Tensor, torch


class NotCovered(Exception):
    """The references have no such op, or not with these attributes."""


@dataclass(frozen=True)
class Call:
    """A node with its inputs as float64, int64 or bool tensors. `types` are their dtypes in the model."""

    op: str
    inputs: Sequence[Tensor | None]
    types: Sequence[str]
    attributes: Mapping[str, Any]
    opset: int
    asked: set[str] = field(default_factory=set)
    """The attributes that were read, or that need not be."""
    outputs: int = 1

    def __getitem__(self, index: int) -> Any:
        return self.inputs[index] if index < len(self.inputs) else None

    @property
    def tensors(self) -> list[Tensor]:
        return [tensor for tensor in self.inputs if tensor is not None]

    @property
    def dtype(self) -> str:
        return self.types[0]

    def get(self, name: str, default: Any = None) -> Any:
        self.asked.add(name)
        stored_default = float(np.float32(default)) if isinstance(default, float) else default
        return self.attributes.get(name, stored_default)

    def ignore(self, *names: str) -> None:
        """Accept these attributes, which the reference does not need."""
        self.asked.update(names)

    def values(self, index: int, name: str, default: Any = None) -> Any:
        """What newer opsets take as an input, and older ones as an attribute."""
        attribute = self.get(name, default)
        return attribute if self[index] is None else self[index].tolist()

    def scalar(self, index: int, name: str, default: Any = None) -> Any:
        attribute = self.get(name, default)
        return attribute if self[index] is None else self[index].item()

    def require(self, condition: object, what: str) -> None:
        if not condition:
            raise NotCovered(f"{self.op} with {what}")


Outputs = Exact | Sequence[Exact]


def dtype_of(element_type: int) -> str:
    from onnx import helper

    return helper.tensor_dtype_to_np_dtype(element_type).name


def reshaped(exact: Exact, change: Callable[[Tensor], Tensor]) -> Exact:
    def each(part: Any) -> Any:
        return None if part is None else change(torch.as_tensor(part).expand(exact.value.shape))

    leeway = tuple(replace(one, where=each(one.where), value=each(one.value)) for one in exact.leeway)
    return replace(exact, value=each(exact.value), scale=each(exact.scale), stored=each(exact.stored), leeway=leeway)


def _reduction(reference: Callable[..., Exact], typed: bool = False) -> Callable[[Call], Outputs]:
    def evaluate(c: Call) -> Exact:
        axes, keepdims, no_op = c.values(1, "axes"), bool(c.get("keepdims", 1)), c.get("noop_with_empty_axes")
        x = c[0]
        if not axes and (no_op or not x.ndim):  # each element by itself
            x, axes, keepdims = x[..., None], [-1], False
        gives_fractions = reference in (reductions.reduce_l2, reductions.reduce_log_sum, reductions.reduce_log_sum_exp)
        c.require(x.is_floating_point() or not gives_fractions, "integers")
        return reference(x, axes or list(range(x.ndim)), keepdims, *([c.dtype] if typed else []))

    return evaluate


def _along_axis(reference: Callable[[Tensor, int, str], Exact]) -> Callable[[Call], Outputs]:
    def evaluate(c: Call) -> Exact:
        if c.opset >= 13:
            return reference(c[0], c.get("axis", -1), c.dtype)
        flat = reference(c[0].flatten(c.get("axis", 1)), -1, c.dtype)  # older opsets join the axes from that one on
        return reshaped(flat, lambda part: part.reshape(c[0].shape))

    return evaluate


def _arg(reference: Callable[..., Exact]) -> Callable[[Call], Outputs]:
    return lambda c: reference(c[0], c.get("axis", 0), bool(c.get("keepdims", 1)), bool(c.get("select_last_index")))


def _folded(reference: Callable[[Tensor, Tensor], Exact]) -> Callable[[Call], Outputs]:
    def evaluate(c: Call) -> Exact:
        exact = Exact(c[0])
        for index in range(1, len(c.inputs)):
            exact = reference(exact.value, c[index])
        return exact

    return evaluate


def _window(c: Call) -> dict[str, Any]:
    rank, auto = c[0].ndim - 2, c.get("auto_pad", "NOTSET")
    pads = c.get("pads", [0] * 2 * rank)
    c.ignore("kernel_shape")
    return {
        "strides": c.get("strides", [1] * rank),
        "dilations": c.get("dilations", [1] * rank),
        "pads": pads if auto == "NOTSET" else auto,
    }


def _conv_transpose(c: Call) -> Exact:
    window, extra = _window(c), c.get("output_padding", [0] * (c[0].ndim - 2))
    if shape := c.get("output_shape"):
        spans = zip(c[0].shape[2:], c[1].shape[2:], window["strides"], window["dilations"], extra, shape[-len(extra) :])
        totals = [s * (n - 1) + more + (k - 1) * d + 1 - wanted for n, k, s, d, more, wanted in spans]
        window["pads"] = windows.split([max(total, 0) for total in totals], window["pads"])
        extra = [more - min(total, 0) for more, total in zip(extra, totals)]
    return windows.conv_transpose(c[0], c[1], c[2], **window, group=c.get("group", 1), output_padding=extra)


def _pool_window(c: Call) -> dict[str, Any]:
    return {"kernel": c.get("kernel_shape"), **_window(c), "ceil_mode": bool(c.get("ceil_mode"))}


def _max_pool(c: Call) -> Outputs:
    window, is_column_major = _pool_window(c), bool(c.get("storage_order"))
    values = windows.max_pool(c[0], **window)
    return values if c.outputs == 1 else (values, windows.max_pool_indices(c[0], is_column_major, **window))


def _mean_variance_norm(c: Call) -> Exact:
    axes = c.get("axes", [0, 2, 3]) or range(c[0].ndim)
    return norms.mean_variance_norm(c[0], tuple(axes), c.get("epsilon", 1e-9), c.dtype)


def _loss(c: Call) -> Outputs:
    arguments = c[0], c[1], c[2], c.get("reduction", "mean"), c.get("ignore_index")
    if c.op == "NegativeLogLikelihoodLoss":
        return losses.negative_log_likelihood(*arguments)
    return losses.cross_entropy(*arguments), softmaxes.log_softmax(c[0], 1)


def _shrink(c: Call) -> Exact:
    c.require(c[0].is_floating_point(), "integers")
    return activations.shrink(c[0], c.get("lambd", 0.5), c.get("bias", 0.0), c.dtype)


def _resize(c: Call) -> Exact:
    x, transform = c[0], c.get("coordinate_transformation_mode", "half_pixel")
    c.require(
        c.opset >= 11 and not transform.startswith("tf_"), "a TensorFlow coordinate transform, or before opset 11"
    )
    c.require(x.is_floating_point() or c.get("mode", "nearest") == "nearest", "filtered integers")
    axes = [axis % x.ndim for axis in c.get("axes", range(x.ndim))]
    sizes, scales, policy = list(x.shape), [1.0] * x.ndim, c.get("keep_aspect_ratio_policy", "stretch")
    given_sizes = c[3] is not None and c[3].numel()
    factors = [size / x.shape[axis] for axis, size in zip(axes, c[3].tolist())] if given_sizes else c[2].tolist()
    if given_sizes and policy != "stretch":
        factors = [(min if policy == "not_larger" else max)(factors)] * len(axes)
    for axis, factor in zip(axes, factors):
        length = x.shape[axis] * factor
        scales[axis], sizes[axis] = factor, math.floor(length + 0.5 if given_sizes else torch.tensor(length).float())
    c.ignore("extrapolation_value")
    filtering = c.get("cubic_coeff_a", -0.75), bool(c.get("antialias")), bool(c.get("exclude_outside"))
    form = c.get("mode", "nearest"), transform, c.get("nearest_mode", "round_prefer_floor"), *filtering
    if given_sizes and policy == "stretch":
        return resampling.resize(x, sizes, *form)
    exact = resampling.resize(x, sizes, *form, scales=scales)
    if all(size == length * scale for size, length, scale in zip(sizes, x.shape, scales)):
        return exact
    # ONNX's text defines the scale as the ratio of the two lengths, and its evaluator takes the factor as it is given.
    by_sizes = resampling.resize(x, sizes, *form)
    return replace(exact, leeway=(*exact.leeway, Leeway(True, by_sizes.value, scale=by_sizes.scale)))


def _roi_align(c: Call) -> Exact:
    size = [c.get("output_height", 1), c.get("output_width", 1)]
    half_pixel = c.get("coordinate_transformation_mode", "half_pixel" if c.opset >= 16 else "") == "half_pixel"
    sampling = c.get("mode", "avg"), c.get("sampling_ratio", 0), c.get("spatial_scale", 1.0)
    return resampling.roi_align(c[0], c[1], c[2], size, *sampling, half_pixel)


def _pad(c: Call) -> Exact:
    x, given = c[0], c.values(1, "pads")
    axes, pads = c.values(3, "axes", range(x.ndim)), [0] * 2 * x.ndim
    for axis, start, end in zip(axes, given, given[len(axes) :]):
        pads[axis % x.ndim], pads[axis % x.ndim + x.ndim] = start, end
    return indexing.pad(x, pads, c.get("mode", "constant"), c.scalar(2, "value", 0))


def _trailing_norm(c: Call, centred: bool) -> Exact:
    x, axis, eps = c[0], c.get("axis", -1) % c[0].ndim, c.get("epsilon", 1e-5)
    # The statistics are float32 by default, also in a float64 model.
    c.require(c.get("stash_type", 1) == 11 or c.dtype != "float64", "float32 statistics of float64")
    if centred:
        return norms.standardized(x, tuple(range(axis, x.ndim)), c[1], c[2], eps, c.dtype)
    exact = norms.rms_norm(x.flatten(axis), c[1].expand(x.shape).flatten(axis), eps, c.dtype)
    return reshaped(exact, lambda part: part.reshape(x.shape))


def _group_norm(c: Call) -> Exact:
    c.ignore("stash_type")
    weight, bias = (t.repeat_interleave(c[0].shape[1] // len(t)) for t in (c[1], c[2]))  # by group before opset 21
    return norms.group_norm(c[0], weight, bias, c.get("num_groups"), c.get("epsilon", 1e-5), c.dtype)


def _batch_norm(c: Call) -> Exact:
    c.ignore("momentum")
    c.require(not c.get("training_mode") and c.get("spatial", 1), "training")
    return norms.batch_norm(c[0], c[1], c[2], c[3], c[4], c.get("epsilon", 1e-5))


def split_heads(x: Tensor, heads: int) -> Tensor:
    return x if x.ndim == 4 else x.reshape(*x.shape[:2], heads, -1).transpose(1, 2)


def heads_joined(exact: Exact, like: Tensor) -> Exact:
    return exact if like.ndim == 4 else reshaped(exact, lambda part: part.transpose(1, 2).flatten(2))


def _window_size(c: Call, side: str) -> int | None:
    size: int = c.get(f"{side}_window_size", -1)
    return size if size >= 0 else None


def _attention(c: Call) -> Outputs:
    c.ignore("softmax_precision", "qk_matmul_output_mode")  # the latter shapes an output that is not given
    q, k, v = (split_heads(c[i], c.get(f"{name}_num_heads")) for i, name in enumerate(("q", "kv", "kv")))
    past = 0 if c[4] is None else c[4].shape[2]
    if c[4] is not None:
        k, v = torch.cat([c[4], k], 2), torch.cat([c[5], v], 2)
    mask = torch.zeros(q.shape[2], k.shape[2], dtype=torch.float64)
    if c[3] is not None:
        bias = torch.where(c[3], 0.0, -math.inf) if c[3].dtype == torch.bool else c[3]
        short = k.shape[2] - bias.shape[-1] if c.opset >= 24 else 0
        mask = mask + torch.nn.functional.pad(bias, (0, short), value=-math.inf)
    lengths = None if c[6] is None else c[6].reshape(-1, 1, 1, 1)
    before, after = _window_size(c, "left"), _window_size(c, "right")
    offset = past if lengths is None else lengths - q.shape[2]
    visible = attention.visible_keys(q.shape[2], k.shape[2], offset, before, 0 if c.get("is_causal") else after)
    if lengths is not None:
        visible = visible & (torch.arange(k.shape[2]) < lengths)
    mask = mask + torch.where(visible, 0.0, -math.inf)
    exact = attention.attention(q, k, v, mask, False, c.get("scale"), softcap=c.get("softcap", 0.0))
    return heads_joined(exact, c[0]), Exact(k), Exact(v)


def _rotary_embedding(c: Call) -> Exact:
    x = split_heads(c[0], c.get("num_heads"))
    pairs = (c.get("rotary_embedding_dim") or x.shape[-1]) // 2
    cos, sin = c[1][..., :pairs], c[2][..., :pairs]
    return heads_joined(attention.rotary_embedding(x, cos, sin, c[3], bool(c.get("interleaved"))), c[0])


def _recurrent(c: Call) -> Outputs:
    batch_first = c.get("layout")
    sides, rows, hidden = c[2].shape
    c.ignore("hidden_size")
    usual = ["Sigmoid", "Tanh", "Tanh"] if c.op == "LSTM" else ["Sigmoid", "Tanh"]
    c.require(c.get("activations", usual * sides) == usual * sides, "other activations")
    x = c[0].transpose(0, 1) if batch_first else c[0]

    def initial(state: Tensor | None) -> Tensor:
        if state is None:
            return torch.zeros(sides, x.shape[1], hidden, dtype=x.dtype)
        return state.transpose(0, 1) if batch_first else state

    h, cell = initial(c[5]), initial(c[6])
    shared = (x, c[1], c[2], x.new_zeros(sides, 2 * rows) if c[3] is None else c[3], c[4], h)
    if c.op == "LSTM":
        steps, *states = recurrent.lstm(*shared, cell, c.get("direction", "forward"), c[7])
    else:
        steps, *states = recurrent.gru(*shared, c.get("direction", "forward"), bool(c.get("linear_before_reset")))
    if not batch_first:
        return steps, *states
    return reshaped(steps, lambda y: y.permute(2, 0, 1, 3)), *(reshaped(s, lambda y: y.transpose(0, 1)) for s in states)


def _quantize(c: Call) -> Exact:
    named = c.get("output_dtype")
    if c[2] is not None:
        to = c.types[2]
    elif named:
        to = dtype_of(named)
    else:
        to = "uint8"
    c.ignore("saturate", "precision")
    c.require(to in ("int8", "uint8", "int16", "uint16") and dtypes.is_float(c.dtype), f"the types {c.dtype} and {to}")
    zero_point = torch.zeros_like(c[1]) if c[2] is None else c[2]
    return quantization.quantize_linear(
        c[0], c[1], zero_point, c.get("axis", 1), c.get("block_size", 0), to, c.types[1]
    )


def _dequantize(c: Call) -> Exact:
    to = dtype_of(named) if (named := c.get("output_dtype")) else c.types[1]
    zero_point = torch.zeros_like(c[1]) if c[2] is None else c[2]
    return quantization.dequantize_linear(c[0], c[1], zero_point, c.get("axis", 1), c.get("block_size", 0), to)


def _cast(c: Call) -> Exact:
    to = c.types[1] if c.op == "CastLike" else dtype_of(c.get("to"))
    c.ignore("saturate", "round_mode")
    c.require(to in (*dtypes.NAMES, "uint16", "uint32"), f"the type {to}")
    return scalar.cast(c[0], to)


def _nms(c: Call) -> Exact:
    limits = c.scalar(2, "", 0), c.scalar(3, "", 0.0), c.scalar(4, "", -math.inf)
    return suppression.multiclass_nms(c[0], c[1], *limits, bool(c.get("center_point_box")))


def _top_k(c: Call) -> Outputs:
    c.require(c.get("sorted", 1), "no order")
    return selection.top_k(c[0], c.scalar(1, "k"), c.get("axis", -1), bool(c.get("largest", 1)))


def _scatter_nd(c: Call) -> Exact:
    c.require(c.get("reduction") != "mean", "a mean")
    return indexing.scatter_nd(c[0], c[1], c[2], c.get("reduction", "none"))


def _silu(c: Call) -> Exact:
    c.require(c.get("alpha", 1.0) == 1, "an alpha")
    return activations.silu(c[0]) if c.op == "Swish" else activations.swiglu(torch.cat([c[0], c[1]], -1), c.dtype)


def _plain(reference: Callable[..., Exact]) -> Callable[[Call], Outputs]:
    return lambda c: reference(*c.inputs)


_FUNCTIONS_OF_ONE_VALUE = """Acos Acosh Asin Asinh Atan Atanh Ceil Cos Cosh Erf Expm1 Floor Log Log1p Neg Reciprocal
    Sign Sin Sinh Sqrt Tan Tanh"""
OPS: dict[str, Callable[[Call], Outputs]] = {
    **{op: _plain(getattr(scalar, op.lower())) for op in _FUNCTIONS_OF_ONE_VALUE.split()},
    **{
        op: _plain(getattr(activations, op.lower()))
        for op in ("Mish", "PRelu", "Relu", "Sigmoid", "Softplus", "Softsign")
    },
    **{op: _plain(getattr(arithmetic, op.lower())) for op in ("Add", "Div", "Mul", "Sub")},
    "Abs": _plain(scalar.absolute),
    "ArgMax": _arg(selection.arg_max),
    "ArgMin": _arg(selection.arg_min),
    "Attention": _attention,
    "AveragePool": lambda c: windows.average_pool(c[0], bool(c.get("count_include_pad")), **_pool_window(c)),
    "BatchNormalization": _batch_norm,
    "Cast": _cast,
    "CastLike": _cast,
    "Celu": lambda c: activations.celu(c[0], c.get("alpha", 1.0)),
    "Clip": lambda c: scalar.clip(c[0], c.scalar(1, "min"), c.scalar(2, "max"), c.dtype),
    "Conv": lambda c: windows.conv(c[0], c[1], c[2], **_window(c), group=c.get("group", 1)),
    "ConvTranspose": _conv_transpose,
    "CumProd": lambda c: reductions.cum_prod(
        c[0], c[1].item(), bool(c.get("exclusive")), bool(c.get("reverse")), c.dtype
    ),
    "CumSum": lambda c: reductions.cum_sum(c[0], c[1].item(), bool(c.get("exclusive")), bool(c.get("reverse"))),
    "DequantizeLinear": _dequantize,
    "Elu": lambda c: activations.elu(c[0], c.get("alpha", 1.0)),
    "Exp": lambda c: scalar.exp(c[0], c.dtype),
    "Gather": lambda c: indexing.gather(c[0], c[1], c.get("axis", 0)),
    "Gelu": lambda c: activations.gelu(c[0], c.get("approximate", "none")),
    "Gemm": lambda c: linear.gemm(
        c[0], c[1], c[2], c.get("alpha", 1.0), c.get("beta", 1.0), c.get("transA"), c.get("transB")
    ),
    "GlobalAveragePool": lambda c: reductions.reduce_mean(c[0], range(2, c[0].ndim), True),
    "GlobalLpPool": lambda c: windows.lp_pool(c[0], c.get("p", 2), **windows.unpadded(c[0].shape[2:])),
    "GlobalMaxPool": lambda c: reductions.reduce_max(c[0], range(2, c[0].ndim), True, c.dtype),
    "GridSample": lambda c: resampling.grid_sample(
        c[0], c[1], c.get("mode", "linear"), c.get("padding_mode", "zeros"), bool(c.get("align_corners"))
    ),
    "GroupNormalization": _group_norm,
    "GRU": _recurrent,
    "Hardmax": _along_axis(lambda x, axis, dtype: selection.hardmax(x, axis)),
    "HardSigmoid": lambda c: activations.hard_sigmoid(c[0], c.get("alpha", 0.2), c.get("beta", 0.5)),
    "HardSwish": _plain(activations.hard_swish),
    "InstanceNormalization": lambda c: norms.instance_norm(c[0], c[1], c[2], c.get("epsilon", 1e-5), c.dtype),
    "LayerNormalization": lambda c: _trailing_norm(c, centred=True),
    "LeakyRelu": lambda c: activations.leaky_relu(c[0], c.get("alpha", 0.01)),
    "LogSoftmax": _along_axis(lambda x, axis, dtype: softmaxes.log_softmax(x, axis)),
    "LpNormalization": lambda c: norms.lp_norm(c[0], c.get("axis", -1), c.get("p", 2)),
    "LpPool": lambda c: windows.lp_pool(c[0], c.get("p", 2), **_pool_window(c)),
    "LRN": lambda c: norms.local_response_norm(
        c[0], c.get("size"), c.get("alpha", 1e-4), c.get("beta", 0.75), c.get("bias", 1.0)
    ),
    "LSTM": _recurrent,
    "MatMul": _plain(linear.matmul),
    "MatMulInteger": lambda c: quantization.matmul_integer(c[0], c[1], c[2], c[3]),
    "Max": _folded(arithmetic.maximum),
    "MaxPool": _max_pool,
    "Mean": lambda c: arithmetic.total(c.tensors, len(c.tensors)),
    "MeanVarianceNormalization": _mean_variance_norm,
    "Min": _folded(arithmetic.minimum),
    "Mod": lambda c: arithmetic.mod(c[0], c[1], bool(c.get("fmod"))),
    "NegativeLogLikelihoodLoss": _loss,
    "NonMaxSuppression": _nms,
    "Pad": _pad,
    "Pow": lambda c: arithmetic.power(c[0], c[1], c.dtype),
    "QuantizeLinear": _quantize,
    "ReduceL1": _reduction(reductions.reduce_l1),
    "ReduceL2": _reduction(reductions.reduce_l2),
    "ReduceLogSum": _reduction(reductions.reduce_log_sum),
    "ReduceLogSumExp": _reduction(reductions.reduce_log_sum_exp),
    "ReduceMax": _reduction(reductions.reduce_max, typed=True),
    "ReduceMean": _reduction(reductions.reduce_mean),
    "ReduceMin": _reduction(reductions.reduce_min, typed=True),
    "ReduceProd": _reduction(reductions.reduce_prod, typed=True),
    "ReduceSum": _reduction(reductions.reduce_sum),
    "ReduceSumSquare": _reduction(reductions.reduce_sum_square),
    "Resize": _resize,
    "RMSNormalization": lambda c: _trailing_norm(c, centred=False),
    "RoiAlign": _roi_align,
    "RotaryEmbedding": _rotary_embedding,
    "Round": _plain(scalar.round_half_even),
    "ScatterND": _scatter_nd,
    "Selu": lambda c: activations.selu(c[0], c.get("alpha", 1.6732632), c.get("gamma", 1.050701)),
    "Shrink": _shrink,
    "Softmax": _along_axis(softmaxes.softmax),
    "SoftmaxCrossEntropyLoss": _loss,
    "Sum": lambda c: arithmetic.total(c.tensors),
    "SwiGLU": _silu,
    "Swish": _silu,
    "ThresholdedRelu": lambda c: activations.thresholded_relu(c[0], c.get("alpha", 1.0), c.dtype),
    "TopK": _top_k,
    "Where": _plain(indexing.where),
}


def evaluate(call: Call, ops: Mapping[str, Callable[[Call], Outputs]] = OPS) -> list[Exact]:
    """The node's first outputs; the references leave out extras, such as a norm's statistics."""
    if call.op not in ops:
        raise NotCovered(call.op)
    outputs = ops[call.op](call)
    unread = sorted(call.attributes.keys() - call.asked)
    call.require(not unread, f"the attribute {', '.join(unread)}")
    return [outputs] if isinstance(outputs, Exact) else list(outputs)
