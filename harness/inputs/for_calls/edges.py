"""Other values for the arguments that are not refilled, such as positions, indices and masks, and for a second call."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Mapping
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ...core import dtypes
from ...graphs.aten.arrays import as_array, as_torch
from ...graphs.aten.program import Program
from ...worker.torch_tensors import dtype_name
from ..roles import ONES_HIDE, ONES_KEEP, conventions_of, may_hold_positions
from .axes import counts_up
from .refilling import is_plain_data
from .sample import Arguments, Sample
from .segments import is_index, segments_in

NAMES = ("late-positions", "restarted-positions", "round-integers", "same-rows", "late-mask", "early-mask")
_AN_EPSILON = 1e-2
_NAMES_OF_AXES = ("dim", "axis")
_LATE = 4099
"""The number that is added to each position to make it a late one."""


def _positions(arguments: Arguments) -> dict[str, Any]:
    def is_a_position(name: str, value: Any) -> bool:
        is_whole = type(value) is int or (isinstance(value, Tensor) and is_index(value))
        return is_whole and may_hold_positions(name)

    return {name: value for name, value in arguments.values.items() if is_a_position(name, value)}


def _restarted(positions: Mapping[str, Any]) -> dict[str, Tensor]:
    """Positions that go back to their start half way, as those of two packed sequences do."""
    counting = {name: values for name, values in positions.items() if isinstance(values, Tensor) and counts_up(values)}
    return {name: values.roll(values.shape[-1] // 2, -1) for name, values in counting.items()}


def _with_same_rows(arguments: Arguments, free: Collection[str]) -> dict[str, Tensor]:
    """Every token is the first one over again, so that a router sends them all to the same experts."""
    given = arguments.given_tensors
    matrices = {
        name: x for name, x in given.items() if x.ndim > 1 and len(x) > 1 and (name in free or is_plain_data(x))
    }
    tokens = next((len(values) for values in matrices.values()), 0)
    return {name: x[:1].expand(x.shape).contiguous() for name, x in matrices.items() if len(x) == tokens}


def free_integers(arguments: Arguments, indexing: Collection[str]) -> list[str]:
    """The tensors of integers whose values no other argument must agree with.

    Two lists of lengths may depend on each other, as those of the queries and of the keys do.
    """
    integers = {name: values for name, values in arguments.tensors.items() if is_index(values)}
    if segments_in(arguments):
        return []
    lengths = [name for name, values in integers.items() if name not in indexing and values.ndim == 1]
    unordered = [name for name, values in integers.items() if values.numel() > 1 and not counts_up(values)]
    return [name for name in unordered if name in indexing or lengths == [name] or integers[name].ndim > 1]


def sort_direction(values: Tensor) -> int:
    """1 if the values never fall, -1 if they never rise, and otherwise 0."""
    steps = values.flatten().diff()
    if (steps >= 0).all():
        return 1
    return -1 if (steps <= 0).all() else 0


def _with_round_numbers(values: Tensor, may_be_zero: bool) -> Tensor:
    """The first values become the powers of two below the largest. Values that were distinct, or sorted, stay so."""
    powers = [1 << exponent for exponent in reversed(range(max(int(values.max()), 0).bit_length()))]
    missing = [number for number in ([0, *powers] if may_be_zero else powers) if number not in values]
    flat = values.flatten().clone()
    count = min(len(missing), len(flat))
    flat[:count] = torch.tensor(missing[:count])
    if direction := sort_direction(values):
        flat = flat.sort(descending=direction < 0).values
    return flat.view(values.shape)


def _masks_of_one_element(arguments: Arguments) -> tuple[dict[str, Tensor], dict[str, Tensor]]:
    """Masks whose last row keeps only its last element: where ones keep or the mask is added, and where ones hide.

    The last query sees every key under a causal mask too, so its row never becomes empty.
    """
    late, early = dict[str, Tensor](), dict[str, Tensor]()
    for name, values in arguments.given_tensors.items():
        if values.ndim < 2 or is_plain_data(values) or dtype_name(values) not in dtypes.NAMES:
            continue
        mask, all_but_the_last = as_array(values), np.arange(values.shape[-1]) < values.shape[-1] - 1
        for convention in (ONES_KEEP, ONES_HIDE) if mask.dtype == bool else conventions_of(name, mask):
            changed = convention.with_last_row(mask, all_but_the_last, in_every_matrix=True)
            (early if convention == ONES_HIDE else late)[name] = as_torch(changed)
    return late, early


def at_edges(sample: Sample, program: Program | None, keeps: Collection[str]) -> Iterator[Sample]:
    """`program` is the reference's on this sample."""
    arguments, indexing = sample.arguments, program.indexing_inputs if program else frozenset()
    free = {name: arguments.values[name] for name in free_integers(arguments, indexing)}
    positions = _positions(arguments)
    routes = bool(free) or (program is not None and program.picks)
    changes = (
        {name: value + _LATE for name, value in positions.items()},
        _restarted(positions),
        {name: _with_round_numbers(values, name in indexing) for name, values in free.items()},
        _with_same_rows(arguments, free) if routes else {},
        *_masks_of_one_element(arguments),
    )
    for edge, values in zip(NAMES, changes, strict=True):
        if allowed := {name: value for name, value in values.items() if name not in keeps}:
            yield sample.varied(edge, allowed)


def shifted(values: Tensor) -> Tensor:
    """Each value in the place of the next."""
    return values.flatten().roll(1).view(values.shape)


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
        return shifted(values)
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
