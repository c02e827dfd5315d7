"""The masks that a model's examples seldom have, and on which its export may differ."""

from __future__ import annotations

from collections.abc import Iterator, Mapping

import numpy as np

from ..core.tensor import Array
from ..graphs.values import is_float


def _kept_and_hidden(name: str, values: Array) -> tuple[float, float] | None:
    """What an input holds for the places that it keeps and for those that it hides, if it may be a mask."""
    if not values.ndim or values.shape[-1] < 2 or not values.size:
        return None
    kept = float(values.flat[0])
    others = values[values != values.flat[0]]
    if others.size:
        hidden = float(others[0])
        has_two_values = bool((others == others[0]).all()) and 0 in (kept, hidden)
        return (kept, hidden) if has_two_values and (is_float(values) or kept + hidden == 1) else None
    if kept not in (0, 1) or (is_float(values) and "mask" not in name.lower()):
        return None
    return kept, -np.inf if is_float(values) and not kept else 1 - kept


def masks_beside(inputs: Mapping[str, Array]) -> Iterator[tuple[str, dict[str, Array]]]:
    """For each kind, its name and the changed inputs. Only the last row of each mask changes."""
    masks = {name: pair for name, values in inputs.items() if (pair := _kept_and_hidden(name, values))}
    for kind, share in (("padded at the start", 0.25), ("with an empty row", 1.0)) if masks else ():
        changed = {name: inputs[name].copy() for name in masks}
        for name, (kept, hidden) in masks.items():
            row = changed[name][(-1,) * (changed[name].ndim - 1)]
            row[:] = np.where(np.arange(row.size) < share * row.size, hidden, kept)
        yield f"{', '.join(masks)} {kind}", changed
