"""The standard for a tensor of which only the expected values are known: no op, and so no reference."""

from __future__ import annotations

import math
from collections.abc import Mapping

import numpy as np

from .. import dtypes
from ..catalog.exact import Exact
from ..config.tolerances import Tolerance, Tolerances
from ..errors import UsageError
from ..worker.wire import Array
from .outputs import ToleranceFor

_LARGEST_GUESSED_SCALE = 4.0


def _guessed_scale(expected: Array) -> Array:
    """Without the op, the terms behind a value are unknown: take the value itself, or the tensor's typical one.

    The cap keeps large neighbours from excusing an error in a small element.
    """
    sizes = np.where(np.isfinite(expected), np.abs(expected), 0.0)
    typical = np.quantile(sizes, 0.75, method="lower") if sizes.size else 0.0
    return np.asarray(np.maximum(sizes, min(typical, _LARGEST_GUESSED_SCALE)))


def standard(got: Array, wanted: Array, scale: Array | None = None, any_dtype: bool = False) -> Exact:
    """The dtypes must be equal, but the expected tensor may be a wider float."""
    both_float = dtypes.is_float(got.dtype.name) and dtypes.is_float(wanted.dtype.name)
    is_wider = both_float and wanted.dtype.itemsize > got.dtype.itemsize
    value = dtypes.widen(wanted)
    sizes = _guessed_scale(value) if scale is None else np.abs(dtypes.widen(scale))
    fits = sizes.ndim <= value.ndim and all(n in (1, m) for n, m in zip(sizes.shape[::-1], value.shape[::-1]))
    if not fits or not np.isfinite(sizes).all():
        raise UsageError(f"scale must be finite, and broadcast to the shape {value.shape}")
    return Exact(value, sizes, dtype=got.dtype.name if is_wider or any_dtype else wanted.dtype.name)


def rows(
    tolerances: Tolerances, given: Mapping[str, float | None], source: str, as_dtype: str | None = None
) -> ToleranceFor:
    """Each dtype's row. Any of the given terms replaces the whole of it."""
    for name, value in given.items():
        if value is not None and not (math.isfinite(value) and value >= 0):
            raise UsageError(f"{name} must be finite and not negative, but is {value}")
    if all(value is None for value in given.values()):
        return lambda dtype: tolerances.find(None, None, as_dtype if as_dtype and dtypes.is_float(dtype) else dtype)
    tolerance = Tolerance(given["atol"] or 0.0, given["rtol"] or 0.0, given["stol"] or 0.0, source)
    return lambda dtype: tolerance
