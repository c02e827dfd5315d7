"""Dtype names, their common spellings, and the limits of each."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cache
from importlib import import_module
from typing import Any

import numpy as np

from .errors import unknown
from .tensor import Array, Tensor
from .tensor import name_of as name_of

HALVES = ("float16", "bfloat16")
FLOATS = ("float32", *HALVES)
ALL_FLOATS = (*FLOATS, "float64")
INTEGERS = ("int8", "uint8", "int16", "int32", "int64")
QUANTIZED = ("qint8", "qint16", "float8")
NAMES = (*ALL_FLOATS, *INTEGERS, "bool")
"""The dtypes of tensors. A check may also be in one of QUANTIZED."""

SENDABLE = (*NAMES, "uint16", "uint32", "uint64")
"""The dtypes that a model may take from opdiff, and give to it."""

_FLOAT64_EXPONENT_BITS = 0x7FF << 52
_SPELLINGS = {
    **dict.fromkeys(("fp32", "f32", "float", "single"), "float32"),
    **dict.fromkeys(("fp16", "f16", "half"), "float16"),
    "bf16": "bfloat16",
    **dict.fromkeys(("fp64", "f64", "double"), "float64"),
    **{f"i{bits}": f"int{bits}" for bits in (8, 16, 32, 64)},
    **dict.fromkeys(("fp8", "e4m3", "float8_e4m3fn", "qfloat8"), "float8"),
    "16x8": "qint16",
    "u8": "uint8",
    "long": "int64",
}


def parse(dtype: Any, where: str = "") -> str:
    """The name of a dtype given as text in any common spelling, or as a numpy, torch or TensorFlow dtype."""
    text = str(getattr(dtype, "name", getattr(dtype, "__name__", dtype))).strip().lower().removeprefix("torch.")
    name = _SPELLINGS.get(text, text)
    if name not in (*NAMES, *QUANTIZED):
        raise unknown("dtype", dtype, (*NAMES, *QUANTIZED), where)
    return name


def is_float(name: str) -> bool:
    return "float" in name and name not in QUANTIZED


def has_tolerance(name: str) -> bool:
    return is_float(name) or name in QUANTIZED


def _library_of(name: str) -> Any:
    """ml_dtypes is loaded only for its own types: it is slow to import, and a worker may have only numpy."""
    return np if name in ("bool", "object") or hasattr(np, name) else import_module("ml_dtypes")


@cache
def numpy_dtype(name: str) -> np.dtype[Any]:
    return np.dtype(name if _library_of(name) is np else getattr(_library_of(name), name, name))


@dataclass(frozen=True)
class FloatLimits:
    eps: float
    smallest_normal: float
    smallest_subnormal: float
    max: float


_BFLOAT16 = FloatLimits(2.0**-7, 2.0**-126, 2.0**-133, (2 - 2.0**-7) * 2.0**127)


@cache
def limits(name: str) -> FloatLimits:
    if name == "bfloat16":  # reading tolerances.yaml asks for these, and ml_dtypes takes half a second to import
        return _BFLOAT16
    info = _library_of(name).finfo(numpy_dtype(name))
    return FloatLimits(float(info.eps), float(info.smallest_normal), float(info.smallest_subnormal), float(info.max))


def integer_range(name: str) -> tuple[int, int]:
    info = _library_of(name).iinfo(numpy_dtype(name))
    return int(info.min), int(info.max)


@cache
def overflow(name: str) -> float:
    """The least magnitude that `cast` makes infinite."""
    low, high = limits(name).max, 2 * limits(name).max
    while low < (middle := (low + high) / 2) < high:
        low, high = (low, middle) if np.isinf(cast(middle, name)) else (middle, high)
    return high


def rounded(values: Any, name: str) -> Array:
    """The values as the dtype holds them, in float64 or int64."""
    return widen(cast(values, name))


def cast(values: Any, name: str) -> Array:
    """Round to the dtype; a float that is too large becomes infinite and an integer wraps."""
    with np.errstate(all="ignore"):
        return np.asarray(values).astype(numpy_dtype(name))


def widen(values: Array) -> Array:
    """The values without loss, as float64 or int64; the array itself if it is that already."""
    if (name := name_of(values.dtype)) in ("bool", "uint64", "int64", "float64"):
        return np.asarray(values)
    return cast(values, "float64" if is_float(name) else "int64")


def ulp(exact: Array, name: str) -> Array:
    """The spacing of the dtype's values at each exact value."""
    info = limits(name)
    size = np.asarray(np.fmin(np.fmax(np.abs(exact, dtype=np.float64), info.smallest_normal), info.max))
    power_of_two_below = np.asarray(size.view(np.int64) & _FLOAT64_EXPONENT_BITS).view(np.float64)
    return np.asarray(power_of_two_below * info.eps)


def from_wire(tensor: Tensor) -> Array:
    return tensor.array.view(numpy_dtype(tensor.dtype))
