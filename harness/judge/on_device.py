"""The rule for two large torch tensors on their own device. Only a few numbers come to the host."""

from __future__ import annotations

import math
import sys
from typing import Any

import torch

from ..core import dtypes
from ..core.numerics import coordinates, pieces
from ..core.tensor import Array
from ..core.tolerance import Tolerance
from ..worker.torch_tensors import dtype_name, from_torch
from .elements import HARD, Tally
from .histogram import BINADES

_PIECE = 1 << 22
_LARGEST = sys.float_info.max
_EXPONENT_BITS = 0x7FF << 52
"""The bits of a float64 that hold its exponent."""


def _magnitudes(values: Any) -> Any:
    return values.abs().nan_to_num(0.0, 0.0)


def _binades(doubles: Any) -> Any:
    return (doubles.view(torch.int64) & _EXPONENT_BITS) >> 52


class DeviceTensors:
    def __init__(self, got: Any, wanted: Any) -> None:
        self.got, self.wanted = got.detach(), wanted.detach()

    def take(self, flat: Array) -> tuple[Array, Array]:
        where = tuple(torch.tensor(index, device=self.got.device) for index in coordinates(flat, self.got.shape))
        return dtypes.from_wire(from_torch(self.got[where])), dtypes.from_wire(from_torch(self.wanted[where]))

    def counts(self) -> Array:
        """How many expected values lie in each binade."""
        parts = (self.wanted[index].double().flatten() for _, index in pieces(self.wanted.shape, _PIECE))
        counts = torch.stack([torch.bincount(_binades(part), minlength=BINADES) for part in parts])
        return counts.sum(0).numpy(force=True)

    def places_below(self, size: float) -> Array:
        """The flat indices of the expected values that are smaller than this, and not 0."""
        found = []
        for start, index in pieces(self.got.shape, _PIECE):
            sizes = self.wanted[index].double().abs().flatten()
            found.append(start + ((sizes < size) & (sizes > 0)).nonzero().flatten())
        return torch.cat(found).numpy(force=True)

    def _part(self, start: int, got: Any, exact: Any, scale: Any, tolerance: Tolerance) -> Tally:
        dtype = dtype_name(self.got)
        limits = dtypes.limits(dtype)
        rounded = torch.where(exact.abs() >= dtypes.overflow(dtype), exact * math.inf, exact)
        is_finite = got.isfinite() & rounded.isfinite()
        error = torch.where(is_finite, (got - exact).abs().clamp(max=_LARGEST), 0.0)
        allowed = (tolerance.atol + tolerance.rtol * _magnitudes(exact) + tolerance.stol * scale).clamp(max=_LARGEST)
        used = torch.where(error == 0, 0.0, (error / allowed).clamp(max=_LARGEST))
        binade = _magnitudes(exact).clamp(limits.smallest_normal, limits.max).view(torch.int64) & _EXPONENT_BITS
        ulps = (error / (binade.view(torch.float64) * limits.eps)).clamp(max=_LARGEST)
        unmet = ~is_finite & (got != rounded) & ~(got.isnan() & exact.isnan())
        hard = {}
        if unmet.any():
            kind = torch.where(got.isnan(), 0, torch.where(exact.isnan(), 2, torch.where(rounded.isinf(), 3, 1)))
            masks = {symptom: (unmet & (kind == index)).byte() for index, symptom in enumerate(HARD)}
            hard = {one: (int(mask.sum()), start + int(mask.argmax())) for one, mask in masks.items() if mask.any()}
        figures = torch.stack([used.max(), error.max(), ulps.max()]).tolist()
        return Tally(int((used > 1).sum()), hard, start + int(used.argmax()), *figures)

    def tally(self, tolerance: Tolerance, least_scales: Array, scale: Any) -> Tally:
        parts, least = [], torch.tensor(least_scales, device=self.got.device)
        for start, index in pieces(self.got.shape, _PIECE):
            got, exact = self.got[index].double().flatten(), self.wanted[index].double().flatten()
            if scale is None:
                own = torch.maximum(_magnitudes(exact), least[_binades(exact)])
            else:
                own = scale.expand(self.got.shape)[index].double().abs().flatten()
            parts.append(self._part(start, got, exact, own, tolerance))
        return Tally.of_parts(parts)
