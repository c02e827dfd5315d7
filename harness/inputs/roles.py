"""Guesses what an input is for, from its name and its values, and makes the masks that examples seldom have."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from ..core import dtypes
from ..core.numerics import MASKED_BELOW
from ..core.tensor import Array
from ..graphs.values import is_float

_HIDDEN_PARTS = {"padded at the start": (0, 0.25), "with a hole": (0.25, 0.5), "with an empty row": (0, 1)}
"""From which share of a row to which a mask hides."""


def is_named_as_a_mask(name: str) -> bool:
    return "mask" in name.lower()


def is_named_as_positions(name: str) -> bool:
    return "position" in name.lower()


def may_hold_positions(name: str) -> bool:
    """This guess is wider, so it may only add inputs: `pos_item` is no position."""
    return is_named_as_positions(name) or not {"pos", "offset"}.isdisjoint(name.split("_"))


def is_named_as_lengths(name: str) -> bool:
    return re.search(r"len(gth)?s?($|_)", name.lower()) is not None


def hides_scores(values: Any) -> bool:
    """Whether an array or a torch tensor of floats is a mask that is added to scores."""
    return bool((values <= MASKED_BELOW).any() and (values == 0).any())


@dataclass(frozen=True)
class Convention:
    """The values by which a mask keeps a place and hides one."""

    kept: float
    hidden: float

    def with_last_row(self, mask: Array, hides: Array, in_every_matrix: bool = False) -> Array:
        """A copy of the mask whose last row hides just these places."""
        changed = mask.copy()
        row = (..., -1, slice(None)) if in_every_matrix else (-1,) * (mask.ndim - 1)
        changed[row] = dtypes.cast(np.where(hides, self.hidden, self.kept), mask.dtype.name)
        return changed


ONES_KEEP, ONES_HIDE = Convention(1, 0), Convention(0, 1)


def conventions_of(name: str, values: Array) -> list[Convention]:
    """Those that an input may follow. It has none if it cannot be a mask."""
    if not values.ndim or values.shape[-1] < 2 or not values.size:
        return []
    if values.dtype == bool:  # attention keeps where it is true, and a padding mask hides there
        return [one for one in (ONES_KEEP, ONES_HIDE) if (values == one.kept).any()]
    lowest, highest = float(values.min()), float(values.max())
    is_steady = lowest == highest
    if is_float(values) and hides_scores(values):
        return [Convention(0, lowest)]
    if not np.isin(values, (lowest, highest)).all():
        return []
    if is_steady and is_float(values) and not is_named_as_a_mask(name):
        return []
    if highest == 1 and lowest in (0, 1):
        return [ONES_KEEP]
    if highest == 0 and is_float(values):  # it is added to the scores
        return [Convention(0, lowest or -np.inf)]
    return [ONES_HIDE] if is_steady and highest == 0 and is_named_as_a_mask(name) else []


def masks_beside(inputs: Mapping[str, Array]) -> Iterator[tuple[str, dict[str, Array]]]:
    """Other values for the last row of one mask at a time, each with a name."""
    for name, values in inputs.items():
        for convention in conventions_of(name, values):
            shares = np.arange(values.shape[-1]) / values.shape[-1]
            for kind, (start, end) in _HIDDEN_PARTS.items():
                yield f"{name} {kind}", {name: convention.with_last_row(values, (shares >= start) & (shares < end))}
