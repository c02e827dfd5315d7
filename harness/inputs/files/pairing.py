"""Pairs the tensors of two dumps. What one file does not say of its dtype and shape, the other may."""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from ...core import dtypes
from ...core.tensor import Array
from .loading import RawLayout, Saved, as_array, shape_of, with_commas_settled
from .text import Printed


@dataclass(frozen=True)
class Dump:
    """A file or folder, by the name that the user gave."""

    source: str
    tensors: Mapping[str, Saved]


@dataclass(frozen=True)
class Pair:
    actual: Array
    expected: Array
    printed: tuple[Printed, ...]
    """The sides that were read from text with rounded digits."""


def with_one_name(actual: Dump, expected: Dump) -> tuple[Dump, Dump]:
    """A lone tensor without a name is the other dump's only one."""
    names = [*actual.tensors, *expected.tensors]
    if len(actual.tensors) != 1 or len(expected.tensors) != 1 or "" not in names:
        return actual, expected
    name = max(names) or "tensor"
    first, second = (Dump(dump.source, {name: next(iter(dump.tensors.values()))}) for dump in (actual, expected))
    return first, second


def _sure_shape(saved: Saved) -> tuple[int, ...] | None:
    if isinstance(saved, Printed):
        return None if saved.as_one_column else saved.values.shape
    return shape_of(saved)


def _borrowed_shape(saved: Saved, other: Saved) -> tuple[int, ...] | None:
    """The other tensor's shape, if this one's lines of text do not contradict it."""
    shape = _sure_shape(other)
    if shape is None or not isinstance(saved, Printed) or saved.has_shape:
        return shape
    own = saved.values.shape
    row_lengths = {math.prod(shape[axis:]) for axis in range(len(shape))}
    fits = math.prod(own) == math.prod(shape) and (len(own) == 1 or own[1] in row_lengths)
    says_more = shape_of(other) is not None or len(shape) > len(own)
    return shape if fits and says_more else None


def _dtype_of_text(actual: Printed, expected: Saved) -> str:
    """Text does not say in which dtype it was computed. The expected tensor does, unless it is a float64 reference."""
    if isinstance(expected, np.ndarray):
        expected_dtype = expected.dtype.name
    else:
        expected_dtype = expected.likely_dtype if isinstance(expected, Printed) else "float32"
    if not dtypes.is_float(expected_dtype):
        is_whole = np.array_equal(actual.values, np.round(actual.values))
        fits = is_whole and np.array_equal(dtypes.cast(actual.values, expected_dtype), actual.values)
        return expected_dtype if fits else actual.likely_dtype
    if expected_dtype == "float64":
        return "float64" if actual.likely_dtype == "float64" else "float32"
    return expected_dtype


def paired(name: str, actual: Dump, expected: Dump, layout: RawLayout) -> Pair:
    got, wanted = actual.tensors[name], expected.tensors[name]
    got = with_commas_settled(got, layout.shape or _sure_shape(wanted))
    wanted = with_commas_settled(wanted, layout.shape or _sure_shape(got))
    dtype = layout.dtype
    if isinstance(got, Printed) and dtype is None:
        dtype = _dtype_of_text(got, wanted)
    got_array = as_array(got, RawLayout(dtype, layout.shape or _borrowed_shape(got, wanted)), actual.source)

    dtype = layout.dtype
    describes_expected = dtype is not None and isinstance(got, np.ndarray)
    if isinstance(wanted, Printed) and not describes_expected:
        # Expected digits are kept as they are.
        dtype = "float64" if dtypes.is_float(got_array.dtype.name) else _dtype_of_text(wanted, got_array)
    wanted_array = as_array(wanted, RawLayout(dtype, layout.shape or _borrowed_shape(wanted, got)), expected.source)
    return Pair(got_array, wanted_array, tuple(side for side in (got, wanted) if isinstance(side, Printed)))
