"""Measures how much of an output is wrong."""

from __future__ import annotations

import numpy as np

from ..core import dtypes
from ..core.result import Extent
from ..core.tensor import Array
from ..core.tolerance import Tolerance
from .elements import Errors, integer_distance


def extent_of(errors: Errors, tolerance: Tolerance) -> Extent:
    wrong = errors.used(tolerance) > 1
    got, exact = errors.got.astype("float64"), errors.exact.astype("float64")
    is_float = dtypes.is_float(errors.dtype)
    integer_errors = np.zeros(0) if is_float else integer_distance(errors.got[wrong], errors.exact[wrong])
    with np.errstate(all="ignore"):
        distance = np.abs(got - exact)
        largest_error = distance[wrong & np.isfinite(distance)].max(initial=0.0)
        largest_value = np.abs(exact[np.isfinite(exact)]).max(initial=0.0)
        return Extent(
            share=float(wrong.mean()),
            gross_share=_gross_share(got, exact, wrong, errors.allowance(tolerance), errors.dtype),
            integer_error=float(integer_errors.max(initial=0.0)),
            out_of_range=bool(largest_error > 2 * largest_value),
        )


def _gross_share(got: Array, exact: Array, wrong: Array, allowance: Array, dtype: str) -> float:
    """Among the elements that are large enough to tell, the share that is off by half its value or more."""
    is_telling = (np.abs(exact) > allowance) | (wrong & ~np.isfinite(got) & np.isfinite(exact))
    if dtypes.is_float(dtype):  # the largest finite number is close to an infinity
        top = dtypes.limits(dtype).max
        got, exact = np.clip(got, -top, top), np.clip(exact, -top, top)
    close = np.abs(got - exact) < np.abs(exact) / 2
    gross = wrong & is_telling & ~close
    return float(gross.sum() / max(is_telling.sum(), 1))
