"""How near a quantized model's output is to its original's, as a whole and in each part that has a size of its own."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from ...core.model_details import Fidelity
from ...core.numerics import HUGE
from ...core.tensor import Array
from ...core.text import listed
from ...core.tolerance import ModelLimits, UnknownOpLimits
from ...graphs import cutting
from ...graphs.graph import Graph, Node, Trait
from ...graphs.values import is_array, is_float
from ...judge import histogram
from ...oracle.interpreter import Interpreter
from ...oracle.trace import Trace
from ..conversion.readings import WithoutCasts

_PROBABILITIES = ("sigmoid", "softmax")
_MARK = 1 / np.pi
"""It is added to a node's number, so that no constant is taken for one."""
_MOST_DECIBELS = 300.0
_FEWEST_IN_A_SLICE = 4
"""Fewer values do not show how much a slice varies."""


@dataclass(frozen=True)
class Sources:
    nodes: Sequence[Node]
    numbers: Array
    """For each element, its node's place among them, from 1. A mask, or a constant that fills a place in, has 0."""

    @property
    def parts(self) -> list[str]:
        """The names of the nodes, unless one of them gives everything."""
        counts = np.bincount(self.numbers.ravel(), minlength=len(self.nodes) + 1)[1:]
        return [node.name for node, count in zip(self.nodes, counts) if 0 < count < self.numbers.size]

    def given_by(self, name: str) -> Array:
        return np.isin(self.numbers, [number for number, node in enumerate(self.nodes, 1) if node.name == name])

    @property
    def is_filled_in(self) -> Array:
        return np.asarray(self.numbers == 0)

    @property
    def is_a_probability(self) -> Array:
        numbers = [number for number, node in enumerate(self.nodes, 1) if node.case in _PROBABILITIES]
        return np.isin(self.numbers, numbers)


def _only_moves(graph: Graph, name: str) -> bool:
    node = graph.producers.get(name)
    if node is None or not graph.is_float(name) or node.bodies:
        return False
    return node.has(Trait.MOVES | Trait.COPIES | Trait.CASTS) and not node.has(Trait.BOUNDS | Trait.STEPS)


def _is_masked(values: Array, limits: UnknownOpLimits) -> Array:
    """Whether a value is in a group of huge ones that stands above all the others."""
    *lower, top = histogram.groups_in(histogram.counts_of(values), limits) or [slice(0, 0)]
    if not lower or top.start < histogram.binades_of(limits.largest_ordinary):
        return np.zeros(values.shape, bool)
    return np.asarray(histogram.binades_of(values) >= top.start)


def sources_of(trace: Trace, output: str, exact: Array, limits: UnknownOpLimits) -> Sources:
    """Runs the last nodes, which only move values, on tensors that hold the numbers of the nodes before them."""
    graph = trace.graph
    moves = cutting.ancestors(graph, [output], lambda name: not _only_moves(graph, name))
    moves = [node for node in moves if any(_only_moves(graph, name) for name in node.writes)]
    read = {name for node in moves for name in node.reads} | {output}
    starts = trace.values(sorted(read.difference(name for node in moves for name in node.writes)))
    computed = {name: x for name, x in starts.items() if is_array(x) and is_float(x) and name in graph.producers}
    marks = _MARK + np.arange(1, len(computed) + 1)
    marked = {name: np.full(values.shape, mark) for (name, values), mark in zip(computed.items(), marks)}
    moved = Interpreter(graph, WithoutCasts()).run({**starts, **marked}, moves, [output]).get(output)
    if not computed or not is_array(moved) or moved.shape != exact.shape:
        return Sources([], np.ones(exact.shape, np.int64))
    is_computed = np.isin(np.abs(moved), marks) & ~_is_masked(exact, limits)
    numbers = np.where(is_computed, np.abs(moved), 0).astype(np.int64)
    return Sources([graph.producers[name] for name in computed], numbers)


@dataclass(frozen=True)
class _Sums:
    """Sums over the values of some slices of an output. Each field has a number for each slice."""

    count: Array
    nonzero: Array
    originals: Array
    outputs: Array
    squared_originals: Array
    squared_outputs: Array
    squared_errors: Array
    originals_where_likely: Array
    outputs_where_likely: Array
    """Over the places at which the original's value is a likely probability."""

    @classmethod
    def of(cls, got: Array, exact: Array, among: Array, likely: float, axis: int | None = None) -> _Sums:
        """The sums at each index of the axis, or else over everything."""
        others = tuple(other for other in range(exact.ndim) if other != axis)
        terms = (among, exact != 0, exact, got, np.square(exact), np.square(got), np.square(got - exact))
        of_likely = (np.where(exact >= likely, values, 0.0) for values in (exact, got))
        return cls(*(np.atleast_1d(np.sum(term, others, np.float64, where=among)) for term in (*terms, *of_likely)))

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
    def rms(self) -> Array:
        return np.asarray(np.sqrt(self.squared_originals / np.maximum(self.count, 1)))

    @property
    def sizes_by_variation(self) -> Array | None:
        """The size of each slice; None if the slices are too short or too steady to tell.

        If the inputs are alike, a column can be near zero in all of them by chance. It then varies as the others do.
        """
        rms = self.rms
        spread = np.sqrt(np.maximum(np.square(rms) - np.square(self.originals / np.maximum(self.count, 1)), 0.0))
        is_filled = (self.count >= _FEWEST_IN_A_SLICE) & (rms > 0)
        usual_variation = float(np.median(spread[is_filled] / rms[is_filled])) if is_filled.any() else 0.0
        is_rounding = usual_variation < math.sqrt(np.finfo(np.float32).eps)
        return None if is_rounding else np.maximum(rms, spread / usual_variation)


@dataclass(frozen=True)
class OutputPart:
    """Some of an output's elements: those that one node gives, or those at some indices of an axis."""

    output: str
    source: str | None = None
    axis: int | None = None
    indices: tuple[int, ...] = ()
    may_be_small_by_chance: bool = False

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


class _Axis(NamedTuple):
    place: int
    length: int
    has_probabilities: bool


class _Measured(NamedTuple):
    part: OutputPart
    sums: _Sums
    max_error: float

    @property
    def used(self) -> float:
        return self.sums.error / self.max_error


@dataclass
class OutputFidelity:
    """Gathers one output over any number of sets of inputs."""

    name: str
    limits: ModelLimits
    _by_source: dict[str | None, _Sums] = field(default_factory=dict)
    _by_axis: dict[_Axis, _Sums] = field(default_factory=dict)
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
        is_finite, likely = np.isfinite(exact), self.limits.likely_probability
        got, exact = np.nan_to_num(got, nan=HUGE), np.where(is_finite, exact, 0.0)
        got = np.where(is_finite, exact + np.clip(got - exact, -HUGE, HUGE), 0.0)
        for source in (None, *sources.parts):
            sums = _Sums.of(got, exact, is_finite if source is None else is_finite & sources.given_by(source), likely)
            self._by_source[source] = self._by_source[source] + sums if source in self._by_source else sums
        for has_probabilities in (False, True):
            among = is_finite & ~sources.is_filled_in & (sources.is_a_probability == has_probabilities)
            axes = [_Axis(place, length, has_probabilities) for place, length in enumerate(exact.shape) if length > 1]
            for axis in axes if among.any() else ():
                sums = _Sums.of(got, exact, among, likely, axis.place)
                self._by_axis[axis] = self._by_axis[axis] + sums if axis in self._by_axis else sums

    def _groups(self, axis: int, sums: _Sums, max_error: float) -> Iterator[_Measured]:
        """The slices below each gap in their sizes, down to the next gap."""
        by_variation = sums.sizes_by_variation
        sizes = sums.rms if by_variation is None else by_variation
        by_size = np.argsort(sizes)[np.count_nonzero(sizes == 0) :]
        ratios = sizes[by_size[:-1]] / sizes[by_size[1:]]
        gaps = np.flatnonzero(ratios < 1 / self.limits.other_size)
        for group, ratio in zip(np.split(by_size, gaps + 1), ratios[gaps]):
            draws = group.size if by_variation is None else sums.nonzero[group].sum()
            chance, doubt = ratio**draws, self.limits.other_size_chance
            if chance < doubt:
                part = OutputPart(
                    self.name, None, axis, tuple(sorted(group.tolist())), may_be_small_by_chance=chance > doubt**2
                )
                yield _Measured(part, sums.pooled(group), max_error)

    def _most_lost(self, axis: _Axis, sums: _Sums, max_error: float) -> Iterator[_Measured]:
        """The one slice that is furthest off, if that is by a large share of its size."""
        sizes, most = sums.sizes_by_variation, max(self.limits.quantization_loss, max_error)
        if sizes is None:
            return
        is_telling = sums.nonzero >= np.maximum(2 * _FEWEST_IN_A_SLICE, sums.count / 2)
        if axis.has_probabilities:  # a class that is likely in one sample alone moves far with its logit
            is_telling &= sums.originals >= self.limits.least_probability * sums.count
            is_telling &= sums.squared_outputs < most**4 * sums.squared_originals
        if (telling := np.flatnonzero(is_telling)).size:
            losses = np.sqrt(sums.squared_errors[telling] / sums.count[telling]) / sizes[telling]
            worst = telling[[losses.argmax()]]
            if losses.max() > most:
                yield _Measured(OutputPart(self.name, None, axis.place, (int(worst[0]),)), sums.pooled(worst), most)

    def _vanished(self, axis: int, sums: _Sums, max_error: float) -> Iterator[_Measured]:
        """The classes that the copy makes unlikely wherever the original makes them likely."""
        most = max(self.limits.quantization_loss, max_error)
        is_gone = sums.outputs_where_likely < self.limits.likely_keeps * sums.originals_where_likely
        if np.allclose(sums.originals, sums.originals[0]):  # each slice is a sample, whose classes add up to 1
            is_gone &= sums.originals - sums.outputs > sums.originals_where_likely / 2
        for index in np.flatnonzero(is_gone).tolist():
            yield _Measured(OutputPart(self.name, None, axis, (index,)), sums.pooled(np.array([index])), most)

    def worst(self, max_error: float) -> tuple[OutputPart, Fidelity]:
        """The part that uses most of what it may be off by."""
        agreement = self._agreeing_rows / self._rows if self._rows else None
        if self._has_labels:
            share = 1.0 if agreement is None else agreement
            return OutputPart(self.name), Fidelity(1 - share, max_error, _decibels(1 - share), share, agreement)
        parts = [_Measured(OutputPart(self.name, source), sums, max_error) for source, sums in self._by_source.items()]
        for axis, sums in self._by_axis.items():
            parts += self._most_lost(axis, sums, max_error)
            if axis.has_probabilities:
                parts += self._vanished(axis.place, sums, max_error)
            else:
                parts += self._groups(axis.place, sums, max_error)
        part, sums, most = max(parts, key=lambda one: rank(one.part, one.used))
        where = str(part) if part.is_within_an_output else ""
        return part, Fidelity(sums.error, most, _decibels(sums.error), sums.cosine, agreement, where)


def rank(part: OutputPart, used: float) -> tuple[bool, float]:
    """Orders parts by how bad they are. One that surely fails is worse than one that may."""
    return used > 1 and not part.may_be_small_by_chance, used


def _decibels(error: float) -> float:
    return -20 * math.log10(error) if error else _MOST_DECIBELS
