"""Whether a tensor of an unknown op is off as a matrix product is under a device's arithmetic.

Tensor cores cut their sums toward zero. How far follows from the number of terms, which is not known here, so it is
read from the errors. It is granted only up to that of the longest sum, and to errors that look like cuts throughout.
"""

from __future__ import annotations

import numpy as np

from ..core import dtypes
from ..core.arithmetic import Arithmetic, Factors, Sums, TensorCore
from ..core.numerics import magnitudes
from ..core.tensor import Array
from ..core.tolerance import Tolerance, UnknownOpLimits
from . import term_sizes
from .elements import Errors


def _declared_share(arithmetic: Arithmetic, limits: UnknownOpLimits) -> float:
    """What narrow factors and narrow sums may cost, as a share of a product's value and terms."""
    core = arithmetic.tensor_core if arithmetic.factors else None
    by_cuts = core.lean(limits.longest_sum, 1.0) if core else 0.0
    return float(2 * arithmetic.factor_error + arithmetic.sum_error(Sums.PRODUCTS) + by_cuts)


def _half_core(arithmetic: Arithmetic) -> TensorCore | None:
    """A result of any dtype may come from half-precision factors."""
    return dict(arithmetic.tensor_cores).get(Factors.HALF)


def changes_products(arithmetic: Arithmetic) -> bool:
    return bool(
        arithmetic.multiplies_in or arithmetic.sum_error(Sums.PRODUCTS) or arithmetic.factors or _half_core(arithmetic)
    )


def _noise(exact: Array, errors: Array) -> Array:
    """How the errors of each row's neighbours by value differ. Under a wrong factor or formula they hardly do."""
    shares = np.divide(errors, exact, out=np.zeros(exact.shape), where=exact != 0)
    rest = errors - np.median(shares, -1, keepdims=True) * exact
    return np.asarray(np.median(np.abs(np.diff(np.take_along_axis(rest, np.argsort(exact), -1))), -1, keepdims=True))


def _was_narrowed(errors: Errors) -> bool:
    """A cast that truncates cuts toward zero too."""
    narrower = (dtype for dtype in dtypes.HALVES if dtype != errors.dtype)
    return any(np.array_equal(dtypes.rounded(errors.got, dtype), errors.got) for dtype in narrower)


def _is_cut(errors: Errors, allowed: Array, terms: Array, core: TensorCore, limits: UnknownOpLimits) -> bool:
    exact, signed = errors.exact, errors.got - errors.exact
    is_larger = (np.abs(exact) >= np.median(np.abs(exact))) & (exact != 0)
    cut = -float(np.median(signed[is_larger] / exact[is_larger])) if is_larger.any() else 0.0
    low, middle, high = np.quantile(exact, (0.25, 0.5, 0.75), -1, keepdims=True)
    # Sums whose terms have one sign lie close together.
    coherence = max(1 - float(np.median(high - low)) / (float(np.median(np.abs(middle))) or 1.0), 0.0)
    if not 0 < cut <= core.lean(limits.longest_sum, coherence) or _was_narrowed(errors):
        return False
    scatter = limits.cut_variation * np.abs(exact) + limits.cut_scatter * np.minimum(terms, high - low)
    is_noisy = np.median(_noise(exact, signed) - limits.least_cut_noise * cut * (high - low)) > 0
    return bool(is_noisy and (np.abs(signed + cut * exact) <= allowed + cut * scatter).all())


def fits(errors: Errors, tolerance: Tolerance, arithmetic: Arithmetic, limits: UnknownOpLimits) -> bool:
    """`errors` are those of some rows."""
    if errors.got.size < limits.fewest_elements or not np.isfinite([errors.got, errors.exact]).all():
        return False
    sizes = term_sizes.of_rows(errors.exact, limits.chance / errors.got.size, limits).sizes
    terms, allowed = np.minimum(sizes, term_sizes.most_by_channel(errors.exact, limits)), errors.allowance(tolerance)
    if share := _declared_share(arithmetic, limits):
        return bool((errors.error <= allowed + share * (magnitudes(errors.exact) + terms)).all())
    core = _half_core(arithmetic)
    return core is not None and _is_cut(errors, allowed, terms, core, limits)
