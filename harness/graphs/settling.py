"""Brings what a reference returns into the form that the judge takes."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import numpy as np

from ..core import dtypes
from ..core.exact import INDEX, Exact, Leeway
from ..core.numerics import magnitudes, spread_over
from ..core.tensor import Array


def _default_dtype(value: Array, dtype_under_test: str) -> str:
    """The dtype of an output for which the reference names none."""
    if value.dtype.kind == "b":
        return "bool"
    if value.dtype.kind == "f":
        return dtype_under_test if dtypes.is_float(dtype_under_test) else "float32"
    return INDEX if dtypes.is_float(dtype_under_test) else dtype_under_test


def as_numpy(exact: Exact, dtype_under_test: str) -> Exact:
    """The output with its dtype settled, and with its scales as arrays of the value's shape."""
    value = np.asarray(exact.value)
    if dtypes.name_of(value.dtype) not in ("float64", "int64", "bool"):
        raise TypeError(f"a reference must return float64, int64 or bool, not {value.dtype.name}")
    dtype = exact.dtype or _default_dtype(value, dtype_under_test)

    def size(amounts: Any) -> Array:
        return spread_over(magnitudes(amounts), value.shape)

    leeway = [
        Leeway(
            spread_over(where, value.shape),
            None if one.value is None else np.asarray(one.value),
            one.under,
            size(one.scale),
        )
        for one in exact.leeway
        if value.size and (where := np.asarray(one.where)).any()
    ]
    if dtype in dtypes.INTEGERS:
        wrapped = dtypes.rounded(value, dtype)
        if (overflows := wrapped != value).any():
            leeway.append(Leeway(overflows, under=("onnx",)))  # ONNX does not define integer overflow
        value = wrapped
    scale, stored = size(exact.scale), size(exact.stored)
    step_scale = None if exact.step_scale is None else size(exact.step_scale)
    return replace(
        exact, value=value, scale=scale, stored=stored, dtype=dtype, leeway=tuple(leeway), step_scale=step_scale
    )
