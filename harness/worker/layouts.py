"""The ways in which a tensor can lie in memory besides the contiguous one."""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import dataclass
from enum import Enum

import torch
from torch import Tensor

Order = tuple[int, ...]
"""The axes of a tensor, from the outermost in memory to the innermost."""

_PADDING = 8
"""The number of guard elements beside a tensor or a row."""


class LayoutKind(str, Enum):
    TRANSPOSED = "transposed"
    """The last two axes are swapped in memory."""
    PERMUTED = "permuted"
    """The second and third axes are, as when heads are split off by a view."""
    CHANNELS_LAST = "channels-last"
    SLICED = "sliced"
    """Its rows are parts of longer ones."""
    STRIDED = "strided"
    """It is every second element of a tensor."""
    SHIFTED = "shifted"
    """It is contiguous, but starts at an odd offset into its storage."""
    BROADCAST = "broadcast"
    """Its first axis that is longer than 1 has a stride of 0."""

    __str__ = str.__str__  # a worker's Python may have no StrEnum


_MOVED_AXES = {LayoutKind.TRANSPOSED: (-2, -1), LayoutKind.PERMUTED: (1, 2), LayoutKind.CHANNELS_LAST: (1, -1)}
"""For each layout that moves an axis in memory, that axis and its new place."""


@dataclass(frozen=True)
class Layout:
    tensor: str
    kind: LayoutKind


def kinds_for(shape: tuple[int, ...]) -> Iterator[LayoutKind]:
    if math.prod(shape) == 0:
        return
    yield LayoutKind.SHIFTED
    if math.prod(shape) == 1:
        return
    yield from (LayoutKind.STRIDED, LayoutKind.BROADCAST)
    if len(shape) >= 2:
        yield from (LayoutKind.TRANSPOSED, LayoutKind.SLICED)
    if len(shape) >= 4:
        yield from (LayoutKind.PERMUTED, LayoutKind.CHANNELS_LAST)


def _first_slice(values: Tensor) -> Tensor:
    axis = next((axis for axis, length in enumerate(values.shape) if length > 1), None)
    return values if axis is None else values.narrow(axis, 0, 1)


def values_under(layout: Layout | None, name: str, values: Tensor) -> Tensor:
    """The values that the named tensor has in this layout. Only broadcasting changes them."""
    if layout == Layout(name, LayoutKind.BROADCAST):
        return _first_slice(values).expand(values.shape).contiguous()
    return values


def _guard(values: Tensor, shape: tuple[int, ...]) -> Tensor:
    """Memory around a tensor, filled so that a kernel that reads it gives a wrong result."""
    filler = math.nan if values.is_floating_point() else 1
    return torch.full(shape, filler, device=values.device).to(values.dtype)


def order_in_memory(values: Tensor) -> Order | None:
    """None unless the tensor is a contiguous one with its axes swapped, as a column-major matrix is."""
    order = tuple(sorted(range(values.ndim), key=values.stride, reverse=True))
    return order if not values.is_contiguous() and values.permute(order).is_contiguous() else None


def laid_out(values: Tensor, kind: LayoutKind | None, order: Order | None = None) -> tuple[Tensor, Tensor]:
    """A copy of the values in this layout, and the contiguous buffer of which it is a view.

    With an `order`, the layout starts from that order of the axes.
    """
    if order and kind is not LayoutKind.BROADCAST:
        view, buffer = laid_out(values.permute(order), kind)
        return view.movedim(tuple(range(len(order))), order), buffer
    if kind is None or kind not in kinds_for(tuple(values.shape)):
        buffer = values.clone(memory_format=torch.contiguous_format)
        return buffer, buffer
    if kind is LayoutKind.BROADCAST:
        buffer = _guard(values, (values.numel(),))
        first = _first_slice(values)
        return buffer[: first.numel()].view(first.shape).copy_(first).expand(values.shape), buffer
    if kind is LayoutKind.SHIFTED:
        buffer = _guard(values, (values.numel() + 2 * _PADDING,))
        view = buffer[_PADDING - 1 : -_PADDING - 1].view(values.shape)
    elif kind is LayoutKind.SLICED:
        buffer = _guard(values, (*values.shape[:-1], values.shape[-1] + _PADDING))
        view = buffer[..., :-_PADDING]
    elif kind is LayoutKind.STRIDED:
        buffer = _guard(values, (*values.shape[:-1], 2 * values.shape[-1]))
        view = buffer[..., ::2]
    else:
        axis, place = _MOVED_AXES[kind]
        buffer = _guard(values, tuple(values.movedim(axis, place).shape))
        view = buffer.movedim(place, axis)
    return view.copy_(values), buffer
