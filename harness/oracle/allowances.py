"""Derived allowances: how far honest rounding can move a tensor that several nodes compute."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator

import numpy as np

from ..core import dtypes
from ..core.exact import Exact, Leeway
from ..core.numerics import LARGEST_DEVIATION, magnitudes
from ..core.tensor import Array
from ..core.tolerance import ModelLimits, Tolerance
from ..graphs.graph import Graph, Trait
from ..graphs.values import is_array, is_float
from .interpreter import Values
from .noise import Noise

BUDGET = Tolerance(0.0, 0.0, 1.0, "the model's noise budget")
"""The tolerance for an `Exact` whose scale is its whole allowance."""

Run = Callable[[], Values]

_SHORTEST_ROW = 8
_FEW_ELEMENTS = 64


class Deviations:
    """How the noisy runs differ from one exact tensor."""

    def __init__(self, exact: Array) -> None:
        self.exact = exact
        self.runs = 0
        self.other_integers: list[Array] = []
        self._squares: Array | float = 0.0
        self._largest: Array | float = 0.0
        self._least_spread: Array | float = 0.0

    def add(self, noisy: Array, gain: float) -> None:
        self.runs += 1
        if not is_float(self.exact):
            if not np.array_equal(noisy, self.exact):
                self.other_integers.append(noisy)
            return
        with np.errstate(all="ignore"):
            deviation = np.minimum(magnitudes(noisy - self.exact), LARGEST_DEVIATION)
            self._squares = self._squares + np.square(deviation / gain)
        if gain > 1:
            self._largest = np.maximum(self._largest, deviation)

    def add_control(self, rounded: Array, limits: ModelLimits) -> None:
        """The rounded run's error must fit, both element by element and as a whole."""
        if is_float(self.exact):
            with np.errstate(all="ignore"):
                self._least_spread = magnitudes(rounded - self.exact) / limits.control_spreads
        elif not np.array_equal(rounded, self.exact):
            self.other_integers.append(rounded)

    def spread(self) -> Array:
        """A few runs say little about one element, so each also takes its row's spread, and the tensor's."""
        with np.errstate(all="ignore"):
            own = magnitudes(np.sqrt(np.broadcast_to(self._squares, self.exact.shape) / max(self.runs, 1)))
            if not own.size:
                return own
            size = magnitudes(self.exact)
            relative = np.median(own[size > 0] / size[size > 0]) if size.any() else 0.0
            has_rows = own.ndim and own.shape[-1] >= _SHORTEST_ROW
            of_row = np.sqrt(np.mean(np.square(own), axis=-1 if has_rows else None, keepdims=True))
            pooled = np.maximum(np.maximum(own, magnitudes(of_row)), relative * size)
            return np.asarray(np.maximum(pooled, self._least_spread))

    def allowance(self, limits: ModelLimits) -> Array:
        """The largest deviation counts too, since a decision that tips is no multiple of a spread."""
        return np.asarray(np.maximum(limits.spreads * self.spread(), limits.largest_deviations * self._largest))


class Budget:
    """The allowances of some tensors, from runs with random roundings."""

    def __init__(
        self, exact: Values, noise: Noise, run: Run, is_rough: bool = False, control: Run | None = None
    ) -> None:
        """`run` computes the tensors once more, through `noise`, and `control` in the rounded run.

        A rough budget has one run until it is refined.
        """
        self.limits: ModelLimits = noise.limits
        self.deviations = {name: Deviations(value) for name, value in exact.items() if is_array(value)}
        self._noise = noise
        self._run = run
        self._control = control
        self._is_thorough = False
        self.is_rough = is_rough
        self._draw(1 if is_rough else int(self.limits.runs), gain=1.0)

    def _draw(self, runs: int, gain: float) -> None:
        self._noise.gain = gain
        for _ in range(runs if self.deviations else 0):
            for deviations, noisy in self._beside_the_exact(self._run()):
                deviations.add(noisy, gain)

    def _beside_the_exact(self, run: Values) -> Iterator[tuple[Deviations, Array]]:
        for name, value in run.items():
            deviations = self.deviations.get(name)
            if deviations and is_array(value) and value.shape == deviations.exact.shape:
                yield deviations, value

    @property
    def safe_share(self) -> float:
        """The share of a rough allowance that is left of it even if the other runs move nothing."""
        return 1 / math.sqrt(self.limits.runs)

    def refine(self) -> None:
        if self.is_rough:
            self.is_rough = False
            self._draw(int(self.limits.runs) - 1, gain=1.0)

    def look_closer(self) -> None:
        """Adds runs with louder noise, once."""
        self.refine()
        if not self._is_thorough:
            self._is_thorough = True
            self._draw(int(self.limits.most_runs - self.limits.runs), self.limits.gain)

    def after_a_closer_look(self, wrong: int, elements: int) -> bool:
        """Adds the control, and more runs if this is a near miss. Returns whether the allowances have changed."""
        control, self._control = self._control, None
        for deviations, rounded in self._beside_the_exact(control() if control else {}):
            deviations.add_control(rounded, self.limits)
        is_near_miss = wrong > 0 and (elements <= _FEW_ELEMENTS or wrong <= self.limits.near_miss * elements)
        if self._is_thorough or not is_near_miss:
            return control is not None
        self.look_closer()
        return True

    def covers(self, name: str) -> bool:
        """False for a tensor that is not known, or whose shape the noise changes."""
        return name in self.deviations and self.deviations[name].runs > 0

    def expected(self, graph: Graph, name: str) -> Exact:
        """The tensor's exact value, with its allowance under `BUDGET`."""
        deviations, dtype = self.deviations[name], graph.dtypes.get(name)
        value = deviations.exact
        if is_float(value) and dtype in dtypes.ALL_FLOATS:
            info = dtypes.limits(dtype)
            flushed = info.smallest_subnormal if dtype == "float16" else info.smallest_normal
            return Exact(value, deviations.allowance(self.limits) + info.eps * magnitudes(value) + flushed, dtype=dtype)
        # Any integer that rounding gave is right, and so is a quantized value's neighbour.
        others = deviations.other_integers
        if others and name in graph.producers and graph.producers[name].has(Trait.QUANTIZES):
            others = [*others, value - 1, value + 1]
        return Exact(value, dtype=dtype, leeway=tuple(Leeway(np.True_, other) for other in others))
