"""Questions about the values that flow through a graph."""

from __future__ import annotations

from typing import Any, TypeGuard

import numpy as np

from ..core import dtypes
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


def in_the_form_of(value: Value, tensor: Tensor) -> Value:
    return tensor.numpy() if is_array(value) else tensor
