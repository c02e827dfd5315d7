"""An explanation as one screen of text: the cause first."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from ..core import dtypes
from ..core.tensor import Array
from ..core.verdicts import Symptom, Verdict
from ..diagnosis.patterns import Mismatch
from ..judge.assessment import number
from ..ops.causes.experiments import tensors_of
from ..ops.causes.explanation import Explanation
from . import failures

_WORST = 3
_LISTED_VALUES = 32
_SELF_EXPLAINING = {Symptom.PADDED, Symptom.OUTPUTS, Symptom.DTYPE, Symptom.SELECTION}


def worst_elements(mismatch: Mismatch) -> list[str]:
    errors = mismatch.errors
    used = errors.used(mismatch.tolerance).ravel()
    count = min(_WORST, int(mismatch.bad.sum()))
    top = np.argpartition(-used, count - 1)[:count]
    in_ulps = errors.ulps(errors.error).ravel() if dtypes.is_float(errors.dtype) else None
    lines = []
    for flat in top[np.lexsort((top, -used[top]))]:
        place = ", ".join(str(int(index)) for index in np.unravel_index(flat, errors.got.shape))
        fed = "" if mismatch.input is None else f"input {number(mismatch.input.flat[flat], errors.dtype)}, "
        got, exact = (number(values.flat[flat], errors.dtype) for values in (errors.got, errors.exact))
        off = f", {in_ulps[flat]:.3g} ulps" if in_ulps is not None and np.isfinite(used[flat]) else ""
        lines.append(f"[{place}] {fed}got {got}, exact {exact}{off}")
    return lines


def _values(array: Array, dtype: str = "") -> str:
    """A small tensor as nested lists, and a large one by its shape."""
    if not 0 < array.size <= _LISTED_VALUES:
        return f"a tensor of shape {array.shape}"

    def written(item: Any) -> str:
        if isinstance(item, list):
            return f"[{', '.join(map(written, item))}]"
        return number(item, dtype or array.dtype.name)

    return written(dtypes.widen(array).tolist())


def _small_case(tensors: Mapping[str, Array], outputs: Sequence[Array], expected: Sequence[Array]) -> list[str]:
    lines = [", ".join(f"{name} = {_values(array)}" for name, array in tensors.items())]
    for got, exact in list(zip(outputs, expected))[:2]:
        lines.append(f"gives {_values(got)}, not {_values(exact, got.dtype.name)}")
    return lines


def lines_of(found: Explanation, rerun: Sequence[str] | None) -> list[str]:
    """With `rerun` None, no command to write a reproduction is suggested."""
    result = found.result
    facts: list[failures.Fact] = []
    if result.verdict is Verdict.PASS:
        facts.append(("worst", f"{result.max_ulps:.3g} ulps, and {result.used:.0%} of the tolerance"))
    if result.verdict is Verdict.MISMATCH and not result.causes and _SELF_EXPLAINING.isdisjoint(result.symptoms):
        facts.append(failures.NO_KNOWN_CAUSE)
    if found.reading.mismatch:
        facts += failures.under_label("worst", worst_elements(found.reading.mismatch))
    facts.append(("passes on", ", ".join(other.backend for other in found.others if other.verdict is Verdict.PASS)))
    facts.append(("fails on", ", ".join(other.backend for other in found.others if other.verdict.wrong)))
    if found.shrunk:
        trial = found.shrunk[0]
        exact = [] if trial.outcome.failure else [one.value for one in trial.sample.expected]
        facts += failures.under_label("shrunk to", _small_case(tensors_of(trial), trial.outcome.outputs, exact))
    if result.verdict.wrong and rerun is not None:
        facts.append(("next", f"{failures.next_command(result, rerun)} --repro repro"))
    return failures.details(result, None, facts)
