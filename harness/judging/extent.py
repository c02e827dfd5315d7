"""How much of an output is wrong, in the measures by which a known issue is bounded."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from .. import dtypes
from ..config.tolerances import Tolerance
from ..worker.wire import Array
from .elements import Errors, integer_distance


@dataclass(frozen=True, slots=True)
class Extent:
    share: float
    """The share of the elements that are wrong, NaNs and infinities included."""
    gross_share: float
    """The share of the values that are off by half their size or more. It is 1 for zeros, and near 1 for garbage."""
    integer_error: float
    """The largest difference between integers."""
    out_of_range: bool
    """Some finite error is more than twice the largest exact value."""

    @classmethod
    def of(cls, errors: Errors, tolerance: Tolerance) -> Extent:
        wrong = errors.used(tolerance) > 1
        got, exact = errors.got.astype("float64"), errors.exact.astype("float64")
        is_float = dtypes.is_float(errors.dtype)
        integer_errors = np.zeros(0) if is_float else integer_distance(errors.got[wrong], errors.exact[wrong])
        with np.errstate(all="ignore"):
            distance = np.abs(got - exact)
            largest_error = distance[wrong & np.isfinite(distance)].max(initial=0.0)
            largest_value = np.abs(exact[np.isfinite(exact)]).max(initial=0.0)
            return cls(
                share=float(wrong.mean()),
                gross_share=_gross_share(got, exact, wrong, errors.allowance(tolerance), errors.dtype),
                integer_error=float(integer_errors.max(initial=0.0)),
                out_of_range=bool(largest_error > 2 * largest_value),
            )

    @classmethod
    def uncounted(cls, before: Extent | None) -> Extent:
        """The extent under a tighter tolerance than the one it was measured under: any element may now be wrong."""
        return replace(before or cls(0.0, 0.0, 0.0, out_of_range=False), share=1.0)

    def worst_of(self, other: Extent | None) -> Extent:
        """The worse of two outputs in each measure, so that a large right output cannot dilute a small wrong one."""
        if other is None:
            return self
        return Extent(
            max(self.share, other.share),
            max(self.gross_share, other.gross_share),
            max(self.integer_error, other.integer_error),
            self.out_of_range or other.out_of_range,
        )


def _gross_share(got: Array, exact: Array, wrong: Array, allowance: Array, dtype: str) -> float:
    counts = (np.abs(exact) > allowance) | (wrong & ~np.isfinite(got) & np.isfinite(exact))
    if dtypes.is_float(dtype):  # the largest finite number is close to an infinity
        top = dtypes.limits(dtype).max
        got, exact = np.clip(got, -top, top), np.clip(exact, -top, top)
    close = np.abs(got - exact) < np.abs(exact) / 2
    gross = wrong & counts & ~close
    return float(gross.sum() / max(counts.sum(), 1))
