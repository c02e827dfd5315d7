"""LiteRT's builtin ops on float64 tensors, by the catalogue's references where there is one."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from opdiff.references import (
    activations,
    arithmetic,
    indexing,
    linear,
    reductions,
    resampling,
    scalar,
    selection,
    softmaxes,
    windows,
)
from opdiff.references.onnx_nodes import NotCovered, reshaped

from ...core.exact import Exact

Outputs = Exact | Sequence[Exact]

_PADDINGS = ("SAME_UPPER", "VALID")
_CLAMPS = {1: (0.0, math.inf), 2: (-1.0, 1.0), 3: (0.0, 6.0)}
"""By the schema's number for a fused activation."""
_TANH = 4
_L2_EPSILON = 1e-6


@dataclass(frozen=True)
class OperatorCall:
    """An operator with its inputs as float64, int64 or bool tensors."""

    inputs: Sequence[Any]
    options: Mapping[str, Any]
    dtype: str
    """The dtype that its first input has in the model."""
    output_dtype: str

    def __getitem__(self, index: int) -> Any:
        return self.inputs[index] if index < len(self.inputs) else None


def _reshape(c: OperatorCall) -> Tensor:
    has_a_shape_operand = c[1] is not None and c[1].ndim == 1
    return torch.reshape(c[0], c[1].tolist() if has_a_shape_operand else c.options.get("newShape") or [])


def _strided_slice(c: OperatorCall) -> Tensor:
    if c.options.get("offset"):
        raise NotCovered("an end that is an offset")
    index: list[Any] = []
    for place, (begin, end, stride) in enumerate(zip(c[1].tolist(), c[2].tolist(), c[3].tolist())):
        has = {name for name, mask in c.options.items() if name.endswith("Mask") and mask >> place & 1}
        if "ellipsisMask" in has:
            index.append(...)
        elif "newAxisMask" in has:
            index.append(None)
        elif "shrinkAxisMask" in has:
            index.append(0 if "beginMask" in has else begin)
        else:
            index.append(slice(None if "beginMask" in has else begin, None if "endMask" in has else end, stride))
    return torch.from_numpy(np.array(c[0].numpy()[tuple(index)]))  # torch has no negative strides


def _slice(c: OperatorCall) -> Tensor:
    spans = zip(c[1].tolist(), c[2].tolist())
    return torch.as_tensor(c[0][tuple(slice(begin, None if size < 0 else begin + size) for begin, size in spans)])


def _pad(c: OperatorCall, mode: str) -> Tensor:
    if mode == "symmetric":
        return torch.from_numpy(np.pad(c[0].numpy(), c[1].tolist(), "symmetric"))
    value = 0 if c[2] is None else c[2].item()
    return torch.as_tensor(indexing.pad(c[0], c[1].T.flatten().tolist(), mode, value).value)


def _gather(c: OperatorCall) -> Tensor:
    def gathered(table: Tensor, indices: Tensor, axis: int, batch_axes: int) -> Tensor:
        if batch_axes:
            return torch.stack([gathered(*pair, axis - 1, batch_axes - 1) for pair in zip(table, indices)])
        picked = table.index_select(axis, indices.flatten())
        return picked.reshape(*table.shape[:axis], *indices.shape, *table.shape[axis + 1 :])

    batch_axes = c.options.get("batchDims", 0)
    if batch_axes < 0:
        batch_axes += c[1].ndim
    return gathered(c[0], c[1], c.options.get("axis", 0) % c[0].ndim, batch_axes)


def _select(c: OperatorCall) -> Tensor:
    """A condition of one axis chooses whole rows."""
    return torch.where(c[0].reshape(*c[0].shape, *[1] * (c[1].ndim - c[0].ndim)), c[1], c[2])


def _split_v(c: OperatorCall) -> Sequence[Tensor]:
    sizes, axis = c[1].tolist(), int(c[2])
    rest = c[0].shape[axis] - sum(size for size in sizes if size >= 0)
    return torch.split(c[0], [rest if size < 0 else size for size in sizes], axis)


def _depth_to_space(c: OperatorCall) -> Tensor:
    (batch, height, width, _), block = c[0].shape, c.options["blockSize"]
    blocks = torch.reshape(c[0], (batch, height, width, block, block, -1))
    return blocks.transpose(2, 3).reshape(batch, height * block, width * block, -1)


def _space_to_depth(c: OperatorCall) -> Tensor:
    (batch, height, width, _), block = c[0].shape, c.options["blockSize"]
    blocks = torch.reshape(c[0], (batch, height // block, block, width // block, block, -1))
    return blocks.transpose(2, 3).reshape(batch, height // block, width // block, -1)


def _one_hot(c: OperatorCall) -> Tensor:
    return torch.where(c[0][..., None] == torch.arange(int(c[1])), c[2], c[3]).movedim(-1, c.options["axis"])


def _axes(values: Tensor) -> list[int]:
    return list(values.flatten().tolist())


MOVES: Mapping[str, Callable[[OperatorCall], Tensor | Sequence[Tensor]]] = {
    "BROADCAST_TO": lambda c: c[0].expand(c[1].tolist()),
    "CONCATENATION": lambda c: torch.cat(list(c.inputs), c.options["axis"]),
    "DEPTH_TO_SPACE": _depth_to_space,
    "EMBEDDING_LOOKUP": lambda c: c[1].index_select(0, c[0]),
    "EXPAND_DIMS": lambda c: c[0].unsqueeze(int(c[1])),
    "FILL": lambda c: c[1].expand(c[0].tolist()),
    "GATHER": _gather,
    "GATHER_ND": lambda c: c[0][c[1].unbind(-1)],
    "MIRROR_PAD": lambda c: _pad(c, "symmetric" if c.options["mode"] else "reflect"),
    "ONE_HOT": _one_hot,
    "PACK": lambda c: torch.stack(list(c.inputs), c.options["axis"]),
    "PAD": lambda c: _pad(c, "constant"),
    "PADV2": lambda c: _pad(c, "constant"),
    "QUANTIZE": lambda c: c[0],
    "RELU6": lambda c: c[0].clamp(0, 6),
    "RELU_0_TO_1": lambda c: c[0].clamp(0, 1),
    "RELU_N1_TO_1": lambda c: c[0].clamp(-1, 1),
    "RESHAPE": _reshape,
    "REVERSE_V2": lambda c: c[0].flip(_axes(c[1])),
    "SELECT": _select,
    "SELECT_V2": lambda c: torch.where(*c.inputs),
    "SLICE": _slice,
    "SPACE_TO_DEPTH": _space_to_depth,
    "SPLIT": lambda c: c[1].chunk(c.options["numSplits"], int(c[0])),
    "SPLIT_V": _split_v,
    "SQUEEZE": lambda c: c[0].squeeze(c.options["squeezeDims"]) if c.options.get("squeezeDims") else c[0].squeeze(),
    "STRIDED_SLICE": _strided_slice,
    "TILE": lambda c: c[0].repeat(c[1].tolist()),
    "TRANSPOSE": lambda c: c[0].permute(c[1].tolist()),
    "UNPACK": lambda c: c[0].unbind(c.options["axis"]),
    "ZEROS_LIKE": lambda c: torch.zeros_like(c[0]),
}
"""These only move values, and the next only decide, so neither rounds anything."""
_DECISIONS: Mapping[str, Callable[[OperatorCall], Tensor]] = {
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
    "REDUCE_ALL": lambda c: c[0].all(_axes(c[1]), bool(c.options.get("keepDims"))),
    "REDUCE_ANY": lambda c: c[0].any(_axes(c[1]), bool(c.options.get("keepDims"))),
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


def _channels_last(exact: Exact) -> Exact:
    return reshaped(exact, lambda part: part.movedim(1, -1))


def _strides(c: OperatorCall) -> list[int]:
    return [c.options["strideH"], c.options["strideW"]]


def _conv(c: OperatorCall, weight: Tensor) -> Exact:
    """`weight` is in torch's layout."""
    dilations = [c.options["dilationHFactor"], c.options["dilationWFactor"]]
    groups, pads = c[0].shape[-1] // weight.shape[1], _PADDINGS[c.options["padding"]]
    return _channels_last(windows.conv(c[0].movedim(-1, 1), weight, c[2], _strides(c), dilations, pads, groups))


def _transpose_conv(c: OperatorCall) -> Exact:
    x, weight, wanted = c[2].movedim(-1, 1), c[1].permute(3, 0, 1, 2), c[0].tolist()[1:3]
    spans = zip(x.shape[2:], weight.shape[2:], _strides(c), wanted)
    totals = [stride * (length - 1) + kernel - size for length, kernel, stride, size in spans]
    pads = windows.split([max(total, 0) for total in totals], "SAME_UPPER")
    output_padding = [-min(total, 0) for total in totals]
    return _channels_last(windows.conv_transpose(x, weight, c[3], _strides(c), [1, 1], pads, 1, output_padding))


def _pool(reference: Callable[..., Exact], **modes: bool) -> Callable[[OperatorCall], Exact]:
    def evaluate(c: OperatorCall) -> Exact:
        kernel, pads = [c.options["filterHeight"], c.options["filterWidth"]], _PADDINGS[c.options["padding"]]
        window = {"strides": _strides(c), "dilations": [1, 1], "pads": pads}
        return _channels_last(reference(c[0].movedim(-1, 1), kernel, **window, ceil_mode=False, **modes))

    return evaluate


def _fully_connected(c: OperatorCall) -> Exact:
    if c.options.get("weightsFormat"):
        raise NotCovered("shuffled weights")
    x = c[0] if c.options.get("keepNumDims") else c[0].reshape(-1, c[1].shape[1])
    return linear.gemm(x, c[1], c[2], 1.0, 1.0, False, True)


def _batch_matmul(c: OperatorCall) -> Exact:
    return linear.matmul(c[0].mT if c.options["adjX"] else c[0], c[1].mT if c.options["adjY"] else c[1])


def _reduction(reference: Callable[..., Exact], typed: bool = False) -> Callable[[OperatorCall], Exact]:
    def evaluate(c: OperatorCall) -> Exact:
        axes = sorted({axis % c[0].ndim for axis in c[1].flatten().tolist()})
        if not axes:
            return Exact(c[0])
        return reference(c[0], axes, bool(c.options.get("keepDims")), *([c.dtype] if typed else []))

    return evaluate


def _coordinate_transform(c: OperatorCall) -> str:
    if c.options["alignCorners"]:
        return "align_corners"
    return "half_pixel" if c.options["halfPixelCenters"] else "asymmetric"


def _resize(mode: str) -> Callable[[OperatorCall], Exact]:
    def evaluate(c: OperatorCall) -> Exact:
        transform = _coordinate_transform(c)
        rounding = "floor" if transform == "asymmetric" else "round_prefer_ceil"
        x = c[0].movedim(-1, 1)
        sizes = [*x.shape[:2], *c[1].tolist()]
        return _channels_last(resampling.resize(x, sizes, mode, transform, rounding, -0.75, False, False))

    return evaluate


def _l2_normalization(c: OperatorCall) -> Exact:
    norm = reductions.reduce_l2(c[0], [c[0].ndim - 1], True)
    divisor = norm.value.clamp(min=_L2_EPSILON)
    value = c[0] / divisor
    return Exact(value, value.abs() * (1 + norm.scale / divisor))


def _own_scale(function: Callable[..., Tensor]) -> Callable[[OperatorCall], Exact]:
    """The result is its own scale, as suits an op of a few roundings in which nothing cancels."""

    def evaluate(c: OperatorCall) -> Exact:
        value = function(*c.inputs)
        return Exact(value, value if value.is_floating_point() else 0.0)

    return evaluate


def _plain(reference: Callable[..., Exact]) -> Callable[[OperatorCall], Exact]:
    return lambda c: reference(*c.inputs)


def _arg(reference: Callable[..., Exact]) -> Callable[[OperatorCall], Exact]:
    return lambda c: reference(c[0], int(c[1]), False, False)


def _cum_sum(c: OperatorCall) -> Exact:
    return reductions.cum_sum(c[0], int(c[1]), bool(c.options["exclusive"]), bool(c.options["reverse"]))


def _moving(function: Callable[[OperatorCall], Tensor | Sequence[Tensor]]) -> Callable[[OperatorCall], Outputs]:
    def evaluate(c: OperatorCall) -> Outputs:
        moved = function(c)
        return Exact(moved) if isinstance(moved, Tensor) else [Exact(one) for one in moved]

    return evaluate


OPS: Mapping[str, Callable[[OperatorCall], Outputs]] = {
    **{op: _moving(function) for op, function in (*MOVES.items(), *_DECISIONS.items())},
    **{op: _plain(getattr(scalar, op.lower())) for op in ("COS", "FLOOR", "LOG", "NEG", "SIN", "SQRT", "TANH")},
    **{op: _plain(getattr(arithmetic, op.lower())) for op in ("ADD", "DIV", "MUL", "SUB")},
    "ABS": _plain(scalar.absolute),
    "ADD_N": lambda c: reductions.reduce_sum(torch.stack(list(c.inputs)), [0], False),
    "ARG_MAX": _arg(selection.arg_max),
    "ARG_MIN": _arg(selection.arg_min),
    "ATAN2": _own_scale(torch.atan2),
    "AVERAGE_POOL_2D": _pool(windows.average_pool, count_include_pad=False),
    "BATCH_MATMUL": _batch_matmul,
    "CAST": lambda c: scalar.cast(c[0], c.output_dtype),
    "CEIL": lambda c: Exact(c[0].ceil()),
    "CONV_2D": lambda c: _conv(c, c[1].permute(0, 3, 1, 2)),
    "CUMSUM": _cum_sum,
    "DEPTHWISE_CONV_2D": lambda c: _conv(c, c[1].permute(3, 0, 1, 2)),
    "ELU": lambda c: activations.elu(c[0], 1.0),
    "EXP": lambda c: scalar.exp(c[0], c.dtype),
    "FLOOR_DIV": lambda c: Exact(torch.div(c[0], c[1], rounding_mode="floor")),
    "FLOOR_MOD": lambda c: arithmetic.mod(c[0], c[1], False),
    "FULLY_CONNECTED": _fully_connected,
    "GELU": lambda c: activations.gelu(c[0], "tanh" if c.options.get("approximate") else "none"),
    "HARD_SWISH": _plain(activations.hard_swish),
    "L2_NORMALIZATION": _l2_normalization,
    "LEAKY_RELU": lambda c: activations.leaky_relu(c[0], c.options["alpha"]),
    "LOG_SOFTMAX": lambda c: softmaxes.log_softmax(c[0], -1),
    "LOGISTIC": _plain(activations.sigmoid),
    "MAX_POOL_2D": _pool(windows.max_pool),
    "MAXIMUM": _plain(arithmetic.maximum),
    "MEAN": _reduction(reductions.reduce_mean),
    "MINIMUM": _plain(arithmetic.minimum),
    "POW": lambda c: arithmetic.power(c[0], c[1], c.dtype),
    "PRELU": _own_scale(lambda x, alpha: torch.where(x >= 0, x, alpha * x)),
    "RANGE": _own_scale(lambda start, end, step: start + step * torch.arange(math.ceil((end - start) / step))),
    "REDUCE_MAX": _reduction(reductions.reduce_max, typed=True),
    "REDUCE_MIN": _reduction(reductions.reduce_min, typed=True),
    "REDUCE_PROD": _reduction(reductions.reduce_prod, typed=True),
    "RELU": _plain(activations.relu),
    "RESIZE_BILINEAR": _resize("linear"),
    "RESIZE_NEAREST_NEIGHBOR": _resize("nearest"),
    "ROUND": _plain(scalar.round_half_even),
    "RSQRT": _own_scale(torch.rsqrt),
    "SIGN": lambda c: Exact(torch.where(c[0].isnan(), c[0], c[0].sign())),
    "SOFTMAX": lambda c: softmaxes.softmax(c[0] * c.options["beta"], -1, c.dtype),
    "SQUARE": _own_scale(torch.square),
    "SQUARED_DIFFERENCE": _own_scale(lambda a, b: (a - b).square()),
    "SUM": _reduction(reductions.reduce_sum),
    "TOPK_V2": lambda c: selection.top_k(c[0], int(c[1]), -1, True),
    "TRANSPOSE_CONV": _transpose_conv,
}


def evaluate(op: str, call: OperatorCall) -> list[Exact]:
    """Raises `NotCovered`."""
    if op not in OPS:
        raise NotCovered(op)
    outputs = OPS[op](call)
    if not isinstance(outputs, Exact):
        return list(outputs)
    activation = call.options.get("fusedActivationFunction")
    return [_activated(outputs, activation) if activation else outputs]
