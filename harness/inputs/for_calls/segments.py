"""The integers that cut one axis into packed sequences, as `cu_seqlens` does, or into an expert's groups."""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import dataclass
from enum import Enum, auto
from typing import Any

import torch
from torch import Tensor

from .sample import Arguments

_LONGEST = re.compile(r"max_?\w*len")
"""The names of the ints that bound a segment's length, such as `max_seqlen_q`."""


class Form(Enum):
    BORDERS = auto()
    """From 0 to the total."""
    ENDS = auto()
    LENGTHS = auto()


@dataclass(frozen=True)
class Segments:
    name: str
    form: Form
    ends: Tensor

    @property
    def total(self) -> int:
        return int(self.ends[-1])

    @property
    def lengths(self) -> Tensor:
        return self.ends.diff(prepend=self.ends.new_zeros(1))

    @property
    def values(self) -> Tensor:
        if self.form is Form.BORDERS:
            return torch.cat([self.ends.new_zeros(1), self.ends])
        return self.ends if self.form is Form.ENDS else self.lengths


def is_index(values: Tensor) -> bool:
    return values.dtype in (torch.int32, torch.int64) and values.numel() > 0


def _as_segments(name: str, values: Tensor, totals: set[int]) -> Segments | None:
    if not is_index(values) or values.ndim != 1 or len(values) < 2 or int(values.min()) < 0:
        return None
    longer = {total for total in totals if total > len(values)}
    if bool((values.diff() >= 0).all()) and int(values[-1]) in longer:
        return Segments(name, Form.ENDS, values) if values[0] else Segments(name, Form.BORDERS, values[1:])
    if int(values.sum()) in longer:
        return Segments(name, Form.LENGTHS, values.cumsum(0, dtype=values.dtype))
    return None


def _token_axis_lengths(shape: Sequence[int]) -> Sequence[int]:
    """Packed tokens lie along the first axis, or along the second behind a batch of one."""
    return shape[:2] if shape and shape[0] == 1 else shape[:1]


def segments_in(arguments: Arguments) -> list[Segments]:
    """Tokens are packed along the first axis or, behind a batch of one, along the second."""
    floats = [values for values in arguments.tensors.values() if values.is_floating_point()]
    totals = {length for values in floats for length in _token_axis_lengths(values.shape)}
    found = (_as_segments(name, values, totals) for name, values in arguments.tensors.items())
    return [segments for segments in found if segments]


def stretched(arguments: Arguments, before: int, total: int) -> dict[str, Any] | None:
    """The arguments that change when a total does: the segments, and an int that bounds their lengths.

    None if a segment would become empty.
    """
    changes: dict[str, Any] = {}
    longest = 0
    for old in segments_in(arguments):
        if old.total != before:
            continue
        new = Segments(old.name, old.form, (old.ends.long() * total // before).to(old.ends.dtype))
        if new.lengths.count_nonzero() < old.lengths.count_nonzero():
            return None
        longest = max(longest, int(new.lengths.max()))
        bounds = [name for name, value in arguments.values.items() if type(value) is int and _LONGEST.search(name)]
        changes |= {new.name: new.values, **dict.fromkeys(bounds, longest)}
    return changes
