"""LiteRT's ops that only move values or decide, and so round nothing."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor

from opdiff.references import indexing
from opdiff.references.onnx_nodes import NotCovered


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
DECISIONS: Mapping[str, Callable[[OperatorCall], Tensor]] = {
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
