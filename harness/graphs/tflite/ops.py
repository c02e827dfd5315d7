"""LiteRT's builtin ops on float64 tensors, by the catalogue's references where there is one."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from opdiff.references import (
    activations,
    indexing,
    linear,
    onnx_nodes,
    reductions,
    resampling,
    scalar,
    selection,
    softmaxes,
)
from opdiff.references.onnx_nodes import Call, NotCovered, Outputs, reshaped

from ...core.exact import Exact

OPSET = 23
"""Many ops mean what one of ONNX's does in this opset."""
_PADDINGS = ("SAME_UPPER", "VALID")
_CLAMPS = {1: (0.0, math.inf), 2: (-1.0, 1.0), 3: (0.0, 6.0)}
"""By the schema's number for a fused activation."""
_TANH = 4
_L2_EPSILON = 1e-6


def _reshape(c: Call) -> Tensor:
    has_a_shape_operand = c[1] is not None and c[1].ndim == 1
    return torch.reshape(c[0], c[1].tolist() if has_a_shape_operand else c.attributes.get("newShape") or [])


def _strided_slice(c: Call) -> Tensor:
    if c.attributes.get("offset"):
        raise NotCovered("an end that is an offset")
    index: list[Any] = []
    for place, (begin, end, stride) in enumerate(zip(c[1].tolist(), c[2].tolist(), c[3].tolist())):
        has = {name for name, mask in c.attributes.items() if name.endswith("Mask") and mask >> place & 1}
        if "ellipsisMask" in has:
            index.append(...)
        elif "newAxisMask" in has:
            index.append(None)
        elif "shrinkAxisMask" in has:
            index.append(0 if "beginMask" in has else begin)
        else:
            index.append(slice(None if "beginMask" in has else begin, None if "endMask" in has else end, stride))
    return torch.from_numpy(np.array(c[0].numpy()[tuple(index)]))  # torch has no negative strides


def _slice(c: Call) -> Tensor:
    spans = zip(c[1].tolist(), c[2].tolist())
    return torch.as_tensor(c[0][tuple(slice(begin, None if size < 0 else begin + size) for begin, size in spans)])


def _pad(c: Call, mode: str) -> Tensor:
    value = 0 if c[2] is None else c[2].item()
    return torch.as_tensor(indexing.pad(c[0], c[1].T.flatten().tolist(), mode, value).value)


def _gather(c: Call) -> Tensor:
    def gathered(table: Tensor, indices: Tensor, axis: int, batch_axes: int) -> Tensor:
        if batch_axes:
            return torch.stack([gathered(*pair, axis - 1, batch_axes - 1) for pair in zip(table, indices)])
        picked = table.index_select(axis, indices.flatten())
        return picked.reshape(*table.shape[:axis], *indices.shape, *table.shape[axis + 1 :])

    batch_axes = c.attributes.get("batchDims", 0)
    if batch_axes < 0:
        batch_axes += c[1].ndim
    return gathered(c[0], c[1], c.attributes.get("axis", 0) % c[0].ndim, batch_axes)


def _select(c: Call) -> Tensor:
    """A condition of one axis chooses whole rows."""
    return torch.where(c[0].reshape(*c[0].shape, *[1] * (c[1].ndim - c[0].ndim)), c[1], c[2])


def _split_v(c: Call) -> Sequence[Tensor]:
    sizes, axis = c[1].tolist(), int(c[2])
    rest = c[0].shape[axis] - sum(size for size in sizes if size >= 0)
    return torch.split(c[0], [rest if size < 0 else size for size in sizes], axis)


def _depth_to_space(c: Call) -> Tensor:
    (batch, height, width, _), block = c[0].shape, c.attributes["blockSize"]
    blocks = torch.reshape(c[0], (batch, height, width, block, block, -1))
    return blocks.transpose(2, 3).reshape(batch, height * block, width * block, -1)


def _space_to_depth(c: Call) -> Tensor:
    (batch, height, width, _), block = c[0].shape, c.attributes["blockSize"]
    blocks = torch.reshape(c[0], (batch, height // block, block, width // block, block, -1))
    return blocks.transpose(2, 3).reshape(batch, height // block, width // block, -1)


def _one_hot(c: Call) -> Tensor:
    return torch.where(c[0][..., None] == torch.arange(int(c[1])), c[2], c[3]).movedim(-1, c.attributes["axis"])


def _axes(values: Tensor) -> list[int]:
    return list(values.flatten().tolist())


MOVES: Mapping[str, Callable[[Call], Tensor | Sequence[Tensor]]] = {
    "BROADCAST_TO": lambda c: c[0].expand(c[1].tolist()),
    "CONCATENATION": lambda c: torch.cat(c.tensors, c.attributes["axis"]),
    "DEPTH_TO_SPACE": _depth_to_space,
    "EMBEDDING_LOOKUP": lambda c: c[1].index_select(0, c[0]),
    "EXPAND_DIMS": lambda c: c[0].unsqueeze(int(c[1])),
    "FILL": lambda c: c[1].expand(c[0].tolist()),
    "GATHER": _gather,
    "GATHER_ND": lambda c: c[0][c[1].unbind(-1)],
    "MIRROR_PAD": lambda c: _pad(c, "symmetric" if c.attributes["mode"] else "reflect"),
    "ONE_HOT": _one_hot,
    "PACK": lambda c: torch.stack(c.tensors, c.attributes["axis"]),
    "PAD": lambda c: _pad(c, "constant"),
    "PADV2": lambda c: _pad(c, "constant"),
    "QUANTIZE": lambda c: c[0],
    "RELU6": lambda c: c[0].clamp(0, 6),
    "RELU_0_TO_1": lambda c: c[0].clamp(0, 1),
    "RELU_N1_TO_1": lambda c: c[0].clamp(-1, 1),
    "RESHAPE": _reshape,
    "REVERSE_V2": lambda c: c[0].flip(_axes(c[1])),
    "SELECT": _select,
    "SELECT_V2": lambda c: torch.where(c[0], c[1], c[2]),
    "SLICE": _slice,
    "SPACE_TO_DEPTH": _space_to_depth,
    "SPLIT": lambda c: c[1].chunk(c.attributes["numSplits"], int(c[0])),
    "SPLIT_V": _split_v,
    "SQUEEZE": lambda c: (
        c[0].squeeze(c.attributes["squeezeDims"]) if c.attributes.get("squeezeDims") else c[0].squeeze()
    ),
    "STRIDED_SLICE": _strided_slice,
    "TILE": lambda c: c[0].repeat(c[1].tolist()),
    "TRANSPOSE": lambda c: c[0].permute(c[1].tolist()),
    "UNPACK": lambda c: c[0].unbind(c.attributes["axis"]),
    "ZEROS_LIKE": lambda c: torch.zeros_like(c[0]),
}
"""These only move values, and the next only decide, so neither rounds anything."""
_DECISIONS: Mapping[str, Callable[[Call], Tensor]] = {
    "BROADCAST_ARGS": lambda c: torch.tensor(np.broadcast_shapes(c[0].tolist(), c[1].tolist()), dtype=torch.int64),
    "EQUAL": lambda c: c[0] == c[1],
    "GREATER": lambda c: c[0] > c[1],
    "GREATER_EQUAL": lambda c: c[0] >= c[1],
    "LESS": lambda c: c[0] < c[1],
    "LESS_EQUAL": lambda c: c[0] <= c[1],
    "LOGICAL_AND": lambda c: c[0] & c[1],
    "LOGICAL_NOT": lambda c: ~c[0],
    "LOGICAL_OR": lambda c: c[0] | c[1],
    "NOT_EQUAL": lambda c: c[0] != c[1],
    "RANK": lambda c: torch.tensor(c[0].ndim),
    "REDUCE_ALL": lambda c: c[0].all(_axes(c[1]), bool(c.attributes.get("keepDims"))),
    "REDUCE_ANY": lambda c: c[0].any(_axes(c[1]), bool(c.attributes.get("keepDims"))),
    "SHAPE": lambda c: torch.tensor(c[0].shape, dtype=torch.int64),
    "WHERE": lambda c: c[0].nonzero(),
}


def _activated(exact: Exact, activation: int) -> Exact:
    if activation == _TANH:
        return Exact(exact.value.tanh(), exact.scale + 1)
    if activation not in _CLAMPS:
        raise NotCovered(f"the fused activation {activation}")
    low, high = _CLAMPS[activation]
    leeway = tuple(
        one if one.value is None else replace(one, value=torch.as_tensor(one.value).clamp(low, high))
        for one in exact.leeway
    )
    return replace(exact, value=exact.value.clamp(low, high).to(exact.value.dtype), leeway=leeway)


def _on_an_image(op: str, c: Call, image: Tensor, *operands: Tensor, **attributes: object) -> Exact:
    """By one of ONNX's ops with a window. Those have the channels before the height and the width."""
    strides = [c.attributes["strideH"], c.attributes["strideW"]]
    attributes = {"strides": strides, "auto_pad": _PADDINGS[c.attributes["padding"]], **attributes}
    (exact,) = onnx_nodes.evaluate(Call(op, [image.movedim(-1, 1), *operands], c.types, attributes, OPSET))
    return reshaped(exact, lambda part: part.movedim(1, -1))


def _conv(c: Call, weight: Tensor) -> Exact:
    """`weight` is in torch's layout."""
    dilations = [c.attributes["dilationHFactor"], c.attributes["dilationWFactor"]]
    return _on_an_image("Conv", c, c[0], weight, c[2], dilations=dilations, group=c[0].shape[-1] // weight.shape[1])


def _transpose_conv(c: Call) -> Exact:
    weight, wanted = c[1].permute(3, 0, 1, 2), c[0].tolist()[1:3]
    return _on_an_image("ConvTranspose", c, c[2], weight, c[3], output_shape=wanted, auto_pad="SAME_UPPER")


def _pool(op: str, c: Call) -> Exact:
    return _on_an_image(op, c, c[0], kernel_shape=[c.attributes["filterHeight"], c.attributes["filterWidth"]])


def _fully_connected(c: Call) -> Exact:
    if c.attributes.get("weightsFormat"):
        raise NotCovered("shuffled weights")
    x = c[0] if c.attributes.get("keepNumDims") else c[0].reshape(-1, c[1].shape[1])
    return linear.gemm(x, c[1], c[2], 1.0, 1.0, False, True)


def _batch_matmul(c: Call) -> Exact:
    return linear.matmul(c[0].mT if c.attributes["adjX"] else c[0], c[1].mT if c.attributes["adjY"] else c[1])


def _reduction(reference: Callable[..., Exact], typed: bool = False) -> Callable[[Call], Exact]:
    def evaluate(c: Call) -> Exact:
        axes = sorted({axis % c[0].ndim for axis in c[1].flatten().tolist()})
        if not axes:
            return Exact(c[0])
        return reference(c[0], axes, bool(c.attributes.get("keepDims")), *([c.dtype] if typed else []))

    return evaluate


def _coordinate_transform(c: Call) -> str:
    if c.attributes["alignCorners"]:
        return "align_corners"
    return "half_pixel" if c.attributes["halfPixelCenters"] else "asymmetric"


def _resize(mode: str, c: Call) -> Exact:
    transform = _coordinate_transform(c)
    rounding = "floor" if transform == "asymmetric" else "round_prefer_ceil"
    x = c[0].movedim(-1, 1)
    exact = resampling.resize(x, [*x.shape[:2], *c[1].tolist()], mode, transform, rounding, -0.75, False, False)
    return reshaped(exact, lambda part: part.movedim(1, -1))


def _l2_normalization(c: Call) -> Exact:
    norm = reductions.reduce_l2(c[0], [c[0].ndim - 1], True)
    divisor = norm.value.clamp(min=_L2_EPSILON)
    value = c[0] / divisor
    return Exact(value, value.abs() * (1 + norm.scale / divisor))


def _own_scale(function: Callable[..., Tensor]) -> Callable[[Call], Exact]:
    """The result is its own scale, as suits an op of a few roundings in which nothing cancels."""

    def evaluate(c: Call) -> Exact:
        value = function(*c.inputs)
        return Exact(value, value if value.is_floating_point() else 0.0)

    return evaluate


def _moving(function: Callable[[Call], Tensor | Sequence[Tensor]]) -> Callable[[Call], Outputs]:
    def evaluate(c: Call) -> Outputs:
        moved = function(c)
        return Exact(moved) if isinstance(moved, Tensor) else [Exact(one) for one in moved]

    return evaluate


_NAMED_AS_IN_ONNX = "Abs Add Ceil Cos CumSum Div Elu Exp Floor Log Mul Neg Pow Relu Round Sin Sqrt Sub Tanh"
_IN_ONNX = {
    **{op.upper(): op for op in _NAMED_AS_IN_ONNX.split()},
    "FLOOR_MOD": "Mod",
    "HARD_SWISH": "HardSwish",
    "LOG_SOFTMAX": "LogSoftmax",
    "LOGISTIC": "Sigmoid",
    "MAXIMUM": "Max",
    "MINIMUM": "Min",
    "TOPK_V2": "TopK",
}
"""The ops that take the operands and the options of one of ONNX's, or mean what its defaults do."""
OPS: Mapping[str, Callable[[Call], Outputs]] = {
    **{op: onnx_nodes.OPS[name] for op, name in _IN_ONNX.items()},
    **{op: _moving(function) for op, function in (*MOVES.items(), *_DECISIONS.items())},
    "ADD_N": lambda c: reductions.reduce_sum(torch.stack(c.tensors), [0], False),
    "ARG_MAX": lambda c: selection.arg_max(c[0], int(c[1]), False, False),
    "ARG_MIN": lambda c: selection.arg_min(c[0], int(c[1]), False, False),
    "ATAN2": _own_scale(torch.atan2),
    "AVERAGE_POOL_2D": lambda c: _pool("AveragePool", c),
    "BATCH_MATMUL": _batch_matmul,
    "CAST": lambda c: scalar.cast(c[0], c.types[1]),
    "CONV_2D": lambda c: _conv(c, c[1].permute(0, 3, 1, 2)),
    "DEPTHWISE_CONV_2D": lambda c: _conv(c, c[1].permute(3, 0, 1, 2)),
    "FLOOR_DIV": lambda c: Exact(torch.div(c[0], c[1], rounding_mode="floor")),
    "FULLY_CONNECTED": _fully_connected,
    "GELU": lambda c: activations.gelu(c[0], "tanh" if c.attributes.get("approximate") else "none"),
    "L2_NORMALIZATION": _l2_normalization,
    "LEAKY_RELU": lambda c: activations.leaky_relu(c[0], c.attributes["alpha"]),
    "MAX_POOL_2D": lambda c: _pool("MaxPool", c),
    "MEAN": _reduction(reductions.reduce_mean),
    "PRELU": _own_scale(lambda x, alpha: torch.where(x >= 0, x, alpha * x)),
    "RANGE": _own_scale(lambda start, end, step: start + step * torch.arange(math.ceil((end - start) / step))),
    "REDUCE_MAX": _reduction(reductions.reduce_max, typed=True),
    "REDUCE_MIN": _reduction(reductions.reduce_min, typed=True),
    "REDUCE_PROD": _reduction(reductions.reduce_prod, typed=True),
    "RESIZE_BILINEAR": lambda c: _resize("linear", c),
    "RESIZE_NEAREST_NEIGHBOR": lambda c: _resize("nearest", c),
    "RSQRT": _own_scale(torch.rsqrt),
    "SIGN": lambda c: Exact(torch.where(c[0].isnan(), c[0], c[0].sign())),
    "SOFTMAX": lambda c: softmaxes.softmax(c[0] * c.attributes["beta"], -1, c.dtype),
    "SQUARE": _own_scale(torch.square),
    "SQUARED_DIFFERENCE": _own_scale(lambda a, b: (a - b).square()),
    "SUM": _reduction(reductions.reduce_sum),
    "TRANSPOSE_CONV": _transpose_conv,
}


def evaluate(call: Call) -> list[Exact]:
    """Raises `NotCovered`. The call's types are those of its first input and its first output."""
    if call.op not in OPS:
        raise NotCovered(call.op)
    outputs = OPS[call.op](call)
    if not isinstance(outputs, Exact):
        return list(outputs)
    activation = call.attributes.get("fusedActivationFunction")
    return [_activated(outputs, activation) if activation else outputs]
