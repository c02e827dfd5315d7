"""Ops that move values without changing them."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from opdiff import Exact
from opdiff.core.tensor import Array

from ._base import Tensor, finite, open_nan, torch


def gather(x: Tensor, indices: Tensor, axis: int) -> Exact:
    return Exact(torch.as_tensor(np.take(x.numpy(), indices.numpy(), axis)))


def where(condition: Tensor, a: Tensor, b: Tensor) -> Exact:
    return Exact(torch.where(condition, a, b))


def scatter_nd(x: Tensor, indices: Tensor, updates: Tensor, reduction: str) -> Exact:
    """Without a reduction, no index may occur twice."""
    places = tuple(np.moveaxis(indices.numpy(), -1, 0))

    def scattered(base: Tensor, values: Tensor, combine: np.ufunc | None) -> Tensor:
        result = base.numpy().copy()
        if combine is None:
            result[places] = values.numpy()
        else:
            with np.errstate(all="ignore"):
                combine.at(result, places, values.numpy())
        return torch.as_tensor(result)

    combine = {"none": None, "add": np.add, "mul": np.multiply, "max": np.maximum, "min": np.minimum}[reduction]
    y = scattered(x, updates, combine)
    if reduction in ("max", "min"):
        return Exact(y, leeway=(open_nan(y),))
    if reduction == "none" or not x.is_floating_point():
        return Exact(y)
    # The output is the accumulator, so it is rounded to the dtype after each update.
    steps = scattered(torch.zeros_like(x), torch.ones_like(updates), np.add)
    size = scattered(finite(x), finite(updates), np.add) if reduction == "add" else finite(y)
    return Exact(y, size * steps / 16, stored=size * steps / 2)


def pad(x: Tensor, pads: Sequence[int], mode: str, value: float) -> Exact:
    """`pads` has every axis's start, then every axis's end. A negative one crops."""
    sides = list(zip(pads[: x.ndim], pads[x.ndim :]))
    widths = [(max(start, 0), max(end, 0)) for start, end in sides]

    def cropped(array: Array) -> Array:
        ends = zip(sides, array.shape)
        return array[tuple(slice(max(-start, 0), length - max(-end, 0)) for (start, end), length in ends)]

    if mode == "constant":  # a crop may reach into the other end's padding
        return Exact(torch.as_tensor(cropped(np.pad(x.numpy(), widths, constant_values=value))))
    return Exact(torch.as_tensor(np.pad(cropped(x.numpy()), widths, mode)))  # type: ignore[call-overload]
