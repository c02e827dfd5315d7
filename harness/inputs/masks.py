"""Tells a mask by its name or its values, and makes those that examples seldom have."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from ..core.numerics import MASKED_BELOW
from ..core.tensor import Array
from ..graphs.values import is_float

_HIDDEN_SHARES = {"padded at the start": 0.25, "with an empty row": 1.0}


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
            for kind, share in _HIDDEN_SHARES.items():
                changed = values.copy()
                row = changed[(-1,) * (changed.ndim - 1)]
                row[:] = np.where(np.arange(row.size) < share * row.size, hidden, kept)
                yield f"{name} {kind}", {name: changed}
