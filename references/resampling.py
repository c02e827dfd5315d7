"""Ops that read a tensor between its elements. A coordinate's own rounding moves the result, so it is in each scale."""

from __future__ import annotations

import math
from collections.abc import Sequence

from opdiff import Exact, Leeway

from ._base import Tensor, finite, torch

_LEAST_WEIGHT = 1e-3
"""A smaller one may be 0 from a coordinate in float32."""


def _source_coordinates(length: int, size: int, scale: float, transform: str) -> Tensor:
    x = torch.arange(size, dtype=torch.float64)
    if transform == "align_corners":
        return x * (length - 1) / (size - 1) if size > 1 else x
    if transform == "asymmetric" or (transform == "pytorch_half_pixel" and size == 1):
        return x / scale
    if transform not in ("half_pixel", "pytorch_half_pixel", "half_pixel_symmetric"):
        raise NotImplementedError(f"the coordinate transform {transform}")
    shift = length / 2 * (1 - size / (scale * length)) if transform == "half_pixel_symmetric" else 0.0
    return shift + (x + 0.5) / scale - 0.5


def _nearest(coordinates: Tensor, length: int, rounding: str) -> Tensor:
    chosen = {
        "floor": coordinates.floor(),
        "ceil": coordinates.ceil(),
        "round_prefer_floor": (coordinates - 0.5).ceil(),
        "round_prefer_ceil": (coordinates + 0.5).floor(),
    }[rounding]
    return chosen.clamp(0, length - 1).long()


def _nearest_or_open(
    coordinates: Tensor, length: int, rounding: str, step: float, has_exact_ties: bool
) -> tuple[Tensor, Tensor]:
    """Each output's source, and whether float32 may place it on the other side of a border.

    A ratio of two sizes can lie exactly between two sources. The modes that say which one to prefer decide that.
    """
    halves = coordinates.floor() + 0.5
    is_decided = ((coordinates - halves).abs() < 1e-9) & (has_exact_ties and rounding.startswith("round_prefer"))
    chosen = _nearest(torch.where(is_decided, halves, coordinates), length, rounding)
    before, after = (_nearest(coordinates + nudge * length, length, rounding) for nudge in (-4e-7, 4e-7))
    is_a_power_of_two = math.frexp(step)[0] == 0.5
    return chosen, (before != after) & ~is_decided & (not is_a_power_of_two)


def _filter(coordinates: Tensor, length: int, stretch: float, cubic_a: float | None, exclude_outside: bool) -> Tensor:
    """The weight of each input for each output. Taps outside the tensor read its edge, or are left out."""
    radius = math.ceil((1 if cubic_a is None else 2) * stretch)
    taps = coordinates.floor()[:, None] + torch.arange(-radius, radius + 2)
    d = (taps - coordinates[:, None]).abs() / stretch
    if cubic_a is None:
        weights = (1 - d).clamp(min=0)
    else:
        inner, outer = ((cubic_a + 2) * d - (cubic_a + 3)) * d * d + 1, cubic_a * (d - 1) * (d - 2) ** 2
        weights = torch.where(d < 1, inner, torch.where(d < 2, outer, 0.0))
    if exclude_outside:
        weights = weights * ((taps >= 0) & (taps < length))
    matrix = torch.zeros(len(coordinates), length, dtype=torch.float64)
    return matrix.scatter_add(1, taps.clamp(0, length - 1).long(), weights / weights.sum(1, keepdim=True))


def _along(x: Tensor, matrix: Tensor, axis: int) -> Tensor:
    return (x.movedim(axis, -1) @ matrix.T).movedim(-1, axis)


def _reached(marked: Tensor, taps: Tensor, axis: int) -> Tensor:
    return _along(marked.double(), taps.double(), axis) > 0


def _filtered(x: Tensor, weights: Tensor, axis: int) -> Tensor:
    """A plain product would take a NaN or an infinity along the whole axis, by the weights of zero."""
    if x.isfinite().all():
        return _along(x, weights, axis)
    y = _along(x.nan_to_num(0.0, 0.0, 0.0), weights, axis)
    for special, is_special in ((math.nan, x.isnan()), (math.inf, x.isposinf()), (-math.inf, x.isneginf())):
        for sign in (1, -1):
            y = y + torch.where(_reached(is_special, sign * weights > _LEAST_WEIGHT, axis), sign * special, 0.0)
    return y


def resize(
    x: Tensor,
    sizes: Sequence[int],
    mode: str,
    transform: str,
    rounding: str,
    cubic_a: float,
    antialias: bool,
    exclude_outside: bool,
    scales: Sequence[float] | None = None,
) -> Exact:
    """The last axes get `sizes`. `scales` stand in for size / length where the model gives factors."""
    y, size_of_terms, nearby, undecided = x, finite(x), finite(x), torch.zeros(x.shape, dtype=torch.bool)
    reach = 0.0
    is_near_a_special = ~x.isfinite()
    for index, size in enumerate(sizes):
        axis = x.ndim - len(sizes) + index
        length = x.shape[axis]
        scale = scales[index] if scales else size / length
        if size == length and scale == 1:
            if axis > 1 and is_near_a_special.any():  # a kernel may filter this axis too, with weights of 1 and 0
                places = torch.arange(length)
                is_near_a_special = _reached(is_near_a_special, (places - places[:, None]).abs() <= 2, axis)
            continue
        coordinates = _source_coordinates(length, size, scale, transform)
        if mode == "nearest":
            step = (length - 1) / max(size - 1, 1) if transform == "align_corners" else scale
            chosen, is_open = _nearest_or_open(coordinates, length, rounding, step, has_exact_ties=not scales)
            y = y.index_select(axis, chosen)
            undecided = undecided.index_select(axis, chosen) | is_open.reshape(-1, *[1] * (x.ndim - 1 - axis))
            continue
        stretch = max(1 / scale, 1.0) if antialias else 1.0
        weights = _filter(coordinates, length, stretch, cubic_a if mode == "cubic" else None, exclude_outside)
        distances = (torch.arange(length) - coordinates[:, None]).abs()
        radius = stretch * (2 if mode == "cubic" else 1)
        within = distances <= radius
        y, size_of_terms = _filtered(y, weights, axis), _along(size_of_terms, weights.abs(), axis)
        nearby, reach = _along(nearby, within.double() / stretch, axis), reach + length
        is_near_a_special = _reached(is_near_a_special, distances <= radius + 1, axis)
    if mode == "nearest":
        return Exact(y, leeway=(Leeway(undecided),))
    error_scale = size_of_terms / 2 + nearby * (1 + reach / 16) / 2  # one axis, then the next
    is_open = is_near_a_special & ~y.isnan()  # a kernel may skip a weight of zero, or multiply by it
    return Exact(y, error_scale, stored=size_of_terms, leeway=(Leeway(is_open),))


def grid_sample(x: Tensor, grid: Tensor, mode: str, padding_mode: str, align_corners: bool) -> Exact:
    name = {"linear": "bilinear", "cubic": "bicubic"}.get(mode, mode)
    y = torch.nn.functional.grid_sample(x, grid, name, padding_mode, align_corners)
    if mode == "nearest":
        return Exact(y)
    largest = finite(x).amax(tuple(range(2, x.ndim)), keepdim=True)
    return Exact(y, largest * (1 + max(x.shape[2:]) * (1 + grid.abs().amax(-1)[:, None]) / 8))


def _bin_samples(
    start: float, end: float, bins: int, ratio: int, length: int, at_least: float
) -> tuple[Tensor, Tensor]:
    """Along one axis: the two neighbours of each sample of each bin, and their weights, as [bin, sample, 2]."""
    width = max(end - start, at_least) / bins
    count = max(ratio or math.ceil(width), 0)
    offsets = (torch.arange(count, dtype=torch.float64) + 0.5) / max(count, 1)
    at = start + (torch.arange(bins)[:, None] + offsets) * width
    inside, at = (at >= -1) & (at <= length), at.clamp(0, length - 1)
    neighbours = torch.stack([at.floor(), (at.floor() + 1).clamp(max=length - 1)], -1).long()
    return neighbours, torch.stack([1 - at.frac(), at.frac()], -1) * inside[..., None]


def roi_align(
    x: Tensor,
    rois: Tensor,
    batch_indices: Tensor,
    size: Sequence[int],
    mode: str,
    sampling_ratio: int,
    spatial_scale: float,
    half_pixel: bool,
) -> Exact:
    """A region is (x1, y1, x2, y2)."""
    y, corner_maxima = (x.new_zeros(len(rois), x.shape[1], *size) for _ in range(2))
    at_least = -math.inf if half_pixel else 1.0
    for index, (x1, y1, x2, y2) in enumerate((rois * spatial_scale - 0.5 * half_pixel).tolist()):
        rows, row_weights = _bin_samples(y1, y2, size[0], sampling_ratio, x.shape[2], at_least)
        columns, column_weights = _bin_samples(x1, x2, size[1], sampling_ratio, x.shape[3], at_least)
        if rows.numel() and columns.numel():
            # [channel, bin, sample, neighbour] down, then the same three across.
            terms = x[batch_indices[index]][:, rows][..., columns] * row_weights[..., None, None, None] * column_weights
            samples = terms.sum((3, 6))
            y[index] = samples.mean((2, 4)) if mode == "avg" else samples.amax((2, 4))
            corner_maxima[index] = terms.amax((2, 3, 5, 6))
    scale = finite(x).amax((2, 3), keepdim=True)[batch_indices] * (1 + max(x.shape[2:]) / 8)
    # ONNX's text takes the largest sample, and its own test the largest weighted corner.
    return Exact(y, scale, leeway=(Leeway(mode == "max", corner_maxima, under=("onnx",)),))
