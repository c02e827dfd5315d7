"""The samples that are made from one that passed: its values in other layouts, and the arguments of a second call."""

from __future__ import annotations

from collections.abc import Collection, Iterator
from typing import Any

import torch
from torch import Tensor

from ..core import dtypes
from ..inputs.for_calls.edges import sort_direction
from ..inputs.for_calls.refilling import is_plain_data
from ..inputs.for_calls.sample import Sample
from ..inputs.for_calls.segments import is_index
from ..worker.layouts import Layout, LayoutKind, kinds_for
from ..worker.torch_tensors import dtype_name
from .evaluation import UPSTREAM

_AN_EPSILON = 1e-2
_NAMES_OF_AXES = ("dim", "axis")


def in_other_layouts(
    base: Sample, written: Collection[str], upstream_shape: tuple[int, ...] | None
) -> Iterator[Sample]:
    """One tensor at a time, so that a kernel cannot get by with another tensor's strides."""
    shapes = {name: tuple(values.shape) for name, values in base.arguments.tensors.items()}
    if upstream_shape is not None:
        shapes[UPSTREAM] = upstream_shape
    for name, shape in shapes.items():
        for kind in kinds_for(shape):
            if kind is not LayoutKind.BROADCAST or (name not in written and _may_repeat(base, name)):
                yield base.varied(f"{kind}-{name}", {}, Layout(name, kind))


def _may_repeat(base: Sample, name: str) -> bool:
    """A list of integers, such as offsets or slots, need not stay valid if its first one is repeated."""
    values = base.arguments.tensors.get(name)
    return values is None or values.is_floating_point() or values.ndim > 1


def _other_value(name: str, value: Any) -> Any:
    """None for an argument that has no other value which is likely to be valid."""
    if isinstance(value, bool):
        return not value
    if isinstance(value, float):
        return 0.25 if 0 <= value < _AN_EPSILON else value / 2
    if isinstance(value, int) and value >= 2 and name not in _NAMES_OF_AXES:
        return value // 2
    return None


def _other_tensor(values: Tensor) -> Tensor | None:
    if is_plain_data(values) or (is_index(values) and not sort_direction(values)):
        return values.flatten().roll(1).view(values.shape)
    if values.dtype is torch.bool and values.ndim > 1:
        return values.roll(1, 0)
    return values / 2 if values.numel() == 1 and dtype_name(values) in dtypes.ALL_FLOATS else None


def second_calls(base: Sample) -> dict[str, Sample]:
    """For each argument that can have another value, the sample with that one changed."""
    others = {
        name: _other_tensor(value) if isinstance(value, Tensor) else _other_value(name, value)
        for name, value in base.arguments.values.items()
    }
    return {name: base.varied(f"other-{name}", {name: other}) for name, other in others.items() if other is not None}
