"""How near a quantized model's output is to its original's, as a whole and in each part that has a size of its own."""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import dataclass, field

import numpy as np

from ..core.model_details import Fidelity
from ..core.numerics import HUGE
from ..core.tensor import Array
from ..core.text import listed
from ..core.tolerance import ModelLimits
from .output_sources import Sources

_MOST_DECIBELS = 300.0
_FEWEST_IN_A_SLICE = 4
_FEWEST_NONZERO = 8
"""Fewer values can all be small by chance."""


@dataclass(frozen=True)
class _Sums:
    """Sums over the values of some slices of an output. Each field has a number for each slice."""

    count: Array
    nonzero: Array
    originals: Array
    squared_originals: Array
    squared_outputs: Array
    squared_errors: Array

    @classmethod
    def of(cls, got: Array, exact: Array, among: Array, axis: int | None = None) -> _Sums:
        """The sums at each index of the axis, or else over everything."""
        others = tuple(other for other in range(exact.ndim) if other != axis)
        terms = (among, exact != 0, exact, np.square(exact), np.square(got), np.square(got - exact))
        return cls(*(np.atleast_1d(np.sum(term, others, np.float64, where=among)) for term in terms))

    def __add__(self, other: _Sums) -> _Sums:
        return _Sums(*map(np.add, vars(self).values(), vars(other).values()))

    def pooled(self, slices: Array) -> _Sums:
        return _Sums(*(sums[slices].sum(keepdims=True) for sums in vars(self).values()))

    @property
    def error(self) -> float:
        errors, originals = float(self.squared_errors.sum()), float(self.squared_originals.sum())
        return min(math.sqrt(errors / originals), HUGE) if originals else float(errors > 0)

    @property
    def cosine(self) -> float:
        outputs, originals = float(self.squared_outputs.sum()), float(self.squared_originals.sum())
        products = (outputs + originals - float(self.squared_errors.sum())) / 2
        return products / (math.sqrt(outputs) * math.sqrt(originals)) if outputs and originals else 0.0

    @property
    def sizes(self) -> Array:
        """The size of each slice, or 0 where there is no telling.

        If the inputs are alike, a column can be near zero in all of them by chance. It then varies as the others do.
        """
        count = np.maximum(self.count, 1)
        rms = np.sqrt(self.squared_originals / count)
        spread = np.sqrt(np.maximum(np.square(rms) - np.square(self.originals / count), 0.0))
        is_filled = (self.count >= _FEWEST_IN_A_SLICE) & (rms > 0)
        usual_variation = float(np.median(spread[is_filled] / rms[is_filled])) if is_filled.any() else 0.0
        if usual_variation < math.sqrt(np.finfo(np.float32).eps):
            return np.zeros(rms.shape)
        return np.where(is_filled, np.maximum(rms, spread / usual_variation), 0.0)


@dataclass(frozen=True)
class Part:
    """Some of an output's elements: those that one node gives, or those at some indices of an axis."""

    output: str
    source: str | None = None
    axis: int | None = None
    indices: tuple[int, ...] = ()

    def __str__(self) -> str:
        if self.source is not None:
            return f"the part of {self.output} that {self.source} gives"
        if self.axis is not None:
            return f"{self.output} at {listed(map(str, self.indices), 4)} of axis {self.axis}"
        return self.output

    @property
    def is_within_an_output(self) -> bool:
        return self.source is not None or self.axis is not None

    def among(self, sources: Sources) -> Array:
        """Where it lies in an output whose elements come from these nodes."""
        if self.source is not None:
            return sources.given_by(self.source)
        shape = sources.numbers.shape
        if self.axis is None or self.axis >= len(shape):
            return np.ones(shape, bool)
        is_inside = np.isin(np.arange(shape[self.axis]), self.indices)
        return np.broadcast_to(is_inside.reshape(-1, *[1] * (len(shape) - self.axis - 1)), shape)


@dataclass
class OutputFidelity:
    """Gathers one output over any number of sets of inputs."""

    name: str
    limits: ModelLimits
    _by_source: dict[str | None, _Sums] = field(default_factory=dict)
    _by_axis: dict[tuple[int, int], _Sums] = field(default_factory=dict)
    """By an axis and its length."""
    _rows: int = 0
    _agreeing_rows: int = 0
    _has_labels: bool = False

    def add_labels(self, got: Array, exact: Array) -> None:
        self._has_labels = True
        self._rows += got.size
        self._agreeing_rows += int(np.count_nonzero(got == exact))

    def add(self, got: Array, exact: Array, sources: Sources) -> None:
        if exact.ndim and exact.shape[-1] > 1:
            agrees = got.argmax(-1) == exact.argmax(-1)
            self._rows += agrees.size
            self._agreeing_rows += int(np.count_nonzero(agrees))
        is_finite = np.isfinite(exact)
        got, exact = np.nan_to_num(got, nan=HUGE), np.where(is_finite, exact, 0.0)
        got = np.where(is_finite, exact + np.clip(got - exact, -HUGE, HUGE), 0.0)
        is_computed = is_finite & ~sources.is_filled_in
        for source in (None, *sources.parts):
            sums = _Sums.of(got, exact, is_finite if source is None else is_finite & sources.given_by(source))
            self._by_source[source] = self._by_source[source] + sums if source in self._by_source else sums
        for axis, length in enumerate(exact.shape):
            if length > 1:
                sums, key = _Sums.of(got, exact, is_computed & ~sources.is_a_probability, axis), (axis, length)
                self._by_axis[key] = self._by_axis[key] + sums if key in self._by_axis else sums

    def _along(self, axis: int, sums: _Sums, max_error: float) -> Iterator[tuple[Part, _Sums, float]]:
        """Each group of slices that is far smaller or larger than the rest, and the slice that has lost the most."""
        sizes = sums.sizes
        by_size = np.argsort(sizes)[np.count_nonzero(sizes == 0) :]
        gaps = np.flatnonzero(sizes[by_size[1:]] > self.limits.other_size * sizes[by_size[:-1]])
        for group in np.split(by_size, gaps + 1) if gaps.size else ():
            if sums.nonzero[group].sum() >= _FEWEST_NONZERO:
                yield Part(self.name, axis=axis, indices=tuple(sorted(group.tolist()))), sums.pooled(group), max_error
        telling = by_size[sums.nonzero[by_size] >= np.maximum(_FEWEST_NONZERO, sums.count[by_size] / 2)]
        if telling.size:
            losses = np.sqrt(sums.squared_errors[telling] / sums.count[telling]) / sizes[telling]
            worst, most = telling[[losses.argmax()]], max(self.limits.quantization_loss, max_error)
            if losses.max() > most:
                yield Part(self.name, axis=axis, indices=(int(worst[0]),)), sums.pooled(worst), most

    def worst(self, max_error: float) -> tuple[Part, Fidelity]:
        """The part that uses most of what it may be off by."""
        agreement = self._agreeing_rows / self._rows if self._rows else None
        if self._has_labels:
            share = 1.0 if agreement is None else agreement
            return Part(self.name), Fidelity(1 - share, max_error, _decibels(1 - share), share, agreement)
        parts = [(Part(self.name, source), sums, max_error) for source, sums in self._by_source.items()]
        for (axis, _), sums in self._by_axis.items():
            parts += self._along(axis, sums, max_error)
        part, sums, most = max(parts, key=lambda one: one[1].error / one[2])
        where = str(part) if part.is_within_an_output else ""
        return part, Fidelity(sums.error, most, _decibels(sums.error), sums.cosine, agreement, where)


def _decibels(error: float) -> float:
    return -20 * math.log10(error) if error else _MOST_DECIBELS
