"""Tells a mask by its name or its values, and makes those that examples seldom have."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from ..core.numerics import MASKED_BELOW
from ..core.tensor import Array
from ..graphs.values import is_float

_HIDDEN_PARTS = {"padded at the start": (0, 0.25), "with a hole": (0.25, 0.5), "with an empty row": (0, 1)}
"""From which share of a row to which a mask hides."""


def is_named_as_a_mask(name: str) -> bool:
    return "mask" in name.lower()


def hides_scores(values: Any) -> bool:
    """Whether an array or a torch tensor of floats is a mask that is added to scores."""
    return bool((values <= MASKED_BELOW).any() and (values == 0).any())


def _conventions(name: str, values: Array) -> list[tuple[float, float]]:
    """The values by which an input may keep a place and hide one. It has none if it cannot be a mask."""
    if not values.ndim or values.shape[-1] < 2 or not values.size:
        return []
    if values.dtype == bool:  # attention keeps where it is true, and a padding mask hides there
        return [(kept, 1 - kept) for kept in (1, 0) if (values == kept).any()]
    lowest, highest = float(values.min()), float(values.max())
    is_steady = lowest == highest
    if not np.isin(values, (lowest, highest)).all() or (
        is_steady and is_float(values) and not is_named_as_a_mask(name)
    ):
        return []
    if highest == 1 and lowest in (0, 1):
        return [(1, 0)]
    if highest == 0 and is_float(values):  # it is added to the scores
        return [(0, lowest or -np.inf)]
    return [(0, 1)] if is_steady and highest == 0 and is_named_as_a_mask(name) else []


def masks_beside(inputs: Mapping[str, Array]) -> Iterator[tuple[str, dict[str, Array]]]:
    """Other values for the last row of one mask at a time, each with a name."""
    for name, values in inputs.items():
        for kept, hidden in _conventions(name, values):
            for kind, (start, end) in _HIDDEN_PARTS.items():
                changed = values.copy()
                row = changed[(-1,) * (changed.ndim - 1)]
                shares = np.arange(row.size) / row.size
                row[:] = np.where((shares >= start) & (shares < end), hidden, kept)
                yield f"{name} {kind}", {name: changed}
