"""Convolution and pooling on [batch, channels, ...], with ONNX's attributes. `pads` is every start, then every end."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, TypedDict

from opdiff import Exact, Leeway

from ._base import Tensor, finite, growth, torch
from ._device import Sums, sum_error
from .linear import dot_scale, overflowed_sums, product_scale, start_scale

if TYPE_CHECKING:
    from typing import Unpack

Pads = Sequence[int] | str
"""Or SAME_UPPER, SAME_LOWER or VALID."""


def split(totals: Sequence[int], mode: Pads) -> list[int]:
    starts = [total // 2 if mode == "SAME_UPPER" else total - total // 2 for total in totals]
    return [*starts, *(total - start for total, start in zip(totals, starts))]


def unpadded(kernel: Sequence[int]) -> Window:
    """Every window of this size that lies inside the tensor."""
    ones = [1] * len(kernel)
    return Window(kernel=kernel, strides=ones, dilations=ones, pads="VALID", ceil_mode=False)


def _reaches(kernel: Sequence[int], dilations: Sequence[int]) -> list[int]:
    return [(size - 1) * dilation + 1 for size, dilation in zip(kernel, dilations)]


def explicit_pads(
    lengths: Sequence[int], kernel: Sequence[int], strides: Sequence[int], dilations: Sequence[int], pads: Pads
) -> list[int]:
    if not isinstance(pads, str):
        return list(pads)
    totals = [
        0 if pads == "VALID" else max((math.ceil(length / stride) - 1) * stride + reach - length, 0)
        for length, stride, reach in zip(lengths, strides, _reaches(kernel, dilations))
    ]
    return split(totals, pads)


def last_axis_first(pads: Sequence[int]) -> list[int]:
    """In the order that torch's pad takes."""
    rank = len(pads) // 2
    return [pads[axis + side] for axis in reversed(range(rank)) for side in (0, rank)]


def _biased(apply: Callable[[Tensor, Tensor], Tensor], x: Tensor, w: Tensor, bias: Tensor | None, terms: int) -> Exact:
    y = apply(x, w)
    scale, leeway = product_scale(apply, x, w, y, terms), overflowed_sums(apply, x, w, y)
    if bias is None:
        return Exact(y, scale, leeway=leeway)
    bias = bias.reshape(-1, *[1] * (x.ndim - 2))
    # The sum may start from the bias, or be rounded before the bias is added.
    return Exact(y + bias, scale + start_scale(bias, terms), stored=y, leeway=leeway)


def conv(
    x: Tensor, w: Tensor, bias: Tensor | None, strides: Sequence[int], dilations: Sequence[int], pads: Pads, group: int
) -> Exact:
    padding = last_axis_first(explicit_pads(x.shape[2:], w.shape[2:], strides, dilations, pads))
    convolve = getattr(torch.nn.functional, f"conv{x.ndim - 2}d")

    def apply(x: Tensor, w: Tensor) -> Tensor:
        return torch.as_tensor(convolve(torch.nn.functional.pad(x, padding), w, None, strides, 0, dilations, group))

    return _biased(apply, x, w, bias, w[0].numel())


def conv_transpose(
    x: Tensor,
    w: Tensor,
    bias: Tensor | None,
    strides: Sequence[int],
    dilations: Sequence[int],
    pads: Pads,
    group: int,
    output_padding: Sequence[int],
) -> Exact:
    rank = x.ndim - 2
    if isinstance(pads, str):  # the output is the input times the stride
        reaches = _reaches(w.shape[2:], dilations)
        totals = [0 if pads == "VALID" else extra + r - s for extra, r, s in zip(output_padding, reaches, strides)]
        pads = split(totals, pads)
    growing = [*(-start for start in pads[:rank]), *(extra - end for extra, end in zip(output_padding, pads[rank:]))]
    convolve = getattr(torch.nn.functional, f"conv_transpose{rank}d")

    def apply(x: Tensor, w: Tensor) -> Tensor:
        return torch.nn.functional.pad(convolve(x, w, None, strides, 0, 0, group, dilations), last_axis_first(growing))

    return _biased(apply, x, w, bias, w[:, 0].numel() // group)


class Window(TypedDict):
    """The attributes that all pools have."""

    kernel: Sequence[int]
    strides: Sequence[int]
    dilations: Sequence[int]
    pads: Pads
    ceil_mode: bool


def _windows(x: Tensor, window: Window, padding: float, overhang: float) -> Tensor:
    """Each output's inputs along a new last axis. `overhang` fills what `ceil_mode` reads beyond the padding."""
    kernel, strides, dilations = window["kernel"], window["strides"], window["dilations"]
    rank, lengths = len(kernel), x.shape[2:]
    pads = explicit_pads(lengths, kernel, strides, dilations, window["pads"])
    x = torch.nn.functional.pad(x, last_axis_first(pads), value=padding)
    for axis, (stride, reach) in enumerate(zip(strides, _reaches(kernel, dilations))):
        padded = x.shape[2 + axis]
        last = (math.ceil if window["ceil_mode"] else math.floor)((padded - reach) / stride)
        if window["ceil_mode"] and last * stride >= lengths[axis] + pads[axis]:  # no window starts in the end's padding
            last -= 1
        extension = [0, 0] * (x.ndim - 3 - axis) + [0, last * stride + reach - padded]
        spans = torch.nn.functional.pad(x, extension, value=overhang).unfold(2 + axis, reach, stride)
        x = spans[..., :: dilations[axis]]
    return x.flatten(2 + rank)


def max_pool(x: Tensor, **window: Unpack[Window]) -> Exact:
    lowest = -math.inf if x.is_floating_point() else -(2**53)
    y = _windows(x, window, lowest, lowest).amax(-1)
    return Exact(y, leeway=(Leeway(y.isnan(), under=("onnx", "tensorflow")),))  # only torch has a rule for NaN here


def max_pool_indices(x: Tensor, is_column_major: bool, **window: Unpack[Window]) -> Exact:
    """Flat indices that count through all channels. Any of a window's tied values may be named."""
    spatial = tuple(range(2, x.ndim))
    places = torch.arange(x.numel()).reshape(x.shape)
    if is_column_major:
        places = places.reshape(*x.shape[:2], *x.shape[:1:-1]).permute(0, 1, *reversed(spatial))
    values, candidates = _windows(x.double(), window, -math.inf, -math.inf), _windows(places, window, -1, -1)
    largest = values.amax(-1, keepdim=True)
    is_right = (values == largest) & (candidates >= 0)
    first = candidates.gather(-1, is_right.int().argmax(-1, keepdim=True))[..., 0]
    ties = (Leeway(is_right[..., one], candidates[..., one]) for one in range(values.shape[-1]))
    return Exact(first, dtype="int64", leeway=(Leeway(~largest[..., 0].isfinite()), *ties))


def lp_pool(x: Tensor, p: int, **window: Unpack[Window]) -> Exact:
    y = _windows(x.abs() ** p, window, 0.0, 0.0).sum(-1) ** (1 / p)
    # The root is taken through a logarithm.
    return Exact(y, y * (1 + growth(math.prod(window["kernel"])) + finite(y.log()) / 8), stored=y)


def average_pool(x: Tensor, count_include_pad: bool, **window: Unpack[Window]) -> Exact:
    terms = _windows(x, window, 0.0, 0.0)
    count = _windows(torch.ones_like(x[:1, :1]), window, float(count_include_pad), 0.0).sum(-1)
    y = terms.sum(-1) / count
    # ONNX does not say whether ceil_mode's overhang counts as padding: its own test counts it, and most runtimes don't.
    whole_window = Leeway(count_include_pad, terms.mean(-1), under=("onnx",))
    scale = dot_scale(2 * finite(terms).sum(-1) / count, y, math.prod(window["kernel"]))
    return Exact(y, scale * (1 + sum_error(Sums.REDUCTIONS)), leeway=(whole_window,))
