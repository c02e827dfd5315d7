"""The values that flow through a graph, and the form in which the judge takes them."""

from __future__ import annotations

import warnings
from dataclasses import replace
from typing import Any, TypeGuard

import numpy as np

from ..core import dtypes
from ..core.exact import INDEX, Exact, Leeway
from ..core.numerics import magnitudes, spread_over
from ..core.tensor import Array, name_of
from ..references._base import Tensor, torch
from .graph import Value


def is_array(value: object) -> TypeGuard[Array]:
    return isinstance(value, np.ndarray)


def is_float(value: object) -> TypeGuard[Array]:
    return is_array(value) and name_of(value.dtype) in dtypes.ALL_FLOATS


def widened(value: Value) -> Value:
    """The value in float64 or int64. Booleans, strings and types narrower than a byte stay as they are."""
    if isinstance(value, list):
        return [widened_array(item) for item in value]
    return widened_array(value) if is_array(value) else value


def widened_array(array: Array) -> Array:
    is_number = name_of(array.dtype) in dtypes.ALL_FLOATS or array.dtype.kind in "iu"
    return dtypes.widen(array) if is_number else array


def is_finite(value: Value) -> bool:
    return not is_float(value) or bool(np.isfinite(value).all())


def in_torch(value: Any) -> Tensor:
    """An array or a tensor as a tensor. It shares the memory where it can."""
    if isinstance(value, torch.Tensor):
        return value
    return torch.from_numpy(np.require(widened_array(value), requirements=["C", "W"]))


def for_a_reference(value: Value) -> Any:
    """An operand in float64 or int64. It shares even memory that is read-only, since no reference writes to any."""
    if not is_array(value):
        return None
    array = widened_array(value)
    if not array.flags.c_contiguous or min(array.strides, default=0) < 0:  # a reversed axis of length 1 is both
        array = array.copy()
    with warnings.catch_warnings(action="ignore"):
        return torch.from_numpy(array)


def in_the_form_of(value: Value, tensor: Tensor) -> Value:
    return tensor.numpy() if is_array(value) else tensor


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
