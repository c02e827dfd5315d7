"""Other tools' default tolerances, for comparison. They get opdiff's checks of shapes, NaNs and selections for free."""

from __future__ import annotations

from collections.abc import Callable, Sequence

import numpy as np

from ...core import dtypes
from ...core.tensor import Array
from ...judge.outputs import Comparison, ToleranceFor

OURS = "opdiff"
# (atol, rtol), as torch.testing.assert_close documents them.
_TORCH = {"float16": (1e-5, 1e-3), "bfloat16": (1e-5, 1.6e-2), "float32": (1e-5, 1.3e-6), "float64": (1e-7, 1e-7)}

PEERS: dict[str, Callable[[Array, str], Array]] = {
    "torch.testing": lambda size, dtype: _TORCH[dtype][0] + _TORCH[dtype][1] * size,
    "Polygraphy": lambda size, dtype: np.maximum(1e-5, 1e-5 * size),  # an element fails only if it breaks both
    "flat 1e-2": lambda size, dtype: 1e-2 + 1e-2 * size,
}
NAMES = (OURS, *PEERS)


def failing(comparisons: Sequence[Comparison], tolerance_for: ToleranceFor) -> set[str]:
    """The rules under which these outputs fail. The peers compare with the exact value rounded to the dtype."""
    failed = set() if all(comparison.passes(tolerance_for) for comparison in comparisons) else {OURS}
    for comparison in comparisons:
        errors = comparison.errors
        if comparison.defect or (errors is not None and np.isinf(errors.error).any()):
            return set(NAMES)
        if errors is not None and errors.error.any():
            differs = errors.error > 0
            rounded = dtypes.rounded(errors.exact[differs], errors.dtype)
            with np.errstate(all="ignore"):
                gap = np.abs(errors.got[differs] - rounded)
            failed |= {name for name, allowed in PEERS.items() if (gap > allowed(np.abs(rounded), errors.dtype)).any()}
    return failed
