"""Derived allowances: how far honest rounding can move a tensor that several nodes compute."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING

import numpy as np

from ..core import dtypes
from ..core.exact import Exact, Leeway
from ..core.numerics import magnitudes
from ..core.tensor import Array
from ..core.tolerance import ModelLimits, Tolerance
from ..graphs.graph import Graph, Trait
from ..graphs.values import is_array, is_float
from .interpreter import Values
from .noise import Noise

if TYPE_CHECKING:
    from torch import Tensor

    from .deviations import Deviations

BUDGET = Tolerance(0.0, 0.0, 1.0, "the model's noise budget")
"""The tolerance for an `Exact` whose scale is its whole allowance."""

Run = Callable[[], Values]

_SHORTEST_ROW = 8
_FEW_ELEMENTS = 64


def _tensor(values: Array) -> Tensor:
    import torch

    return torch.tensor(np.asarray(values, np.float64 if is_float(values) else np.int64, order="C"))


def _pooled(own: Array, exact: Array) -> Array:
    """A few runs say little about one element's spread, so each also takes its row's, and the tensor's."""
    if not own.size:
        return own
    with np.errstate(all="ignore"):
        size = magnitudes(exact)
        relative = np.median(own[size > 0] / size[size > 0]) if size.any() else 0.0
        has_rows = own.ndim and own.shape[-1] >= _SHORTEST_ROW
        of_row = np.sqrt(np.mean(np.square(own), axis=-1 if has_rows else None, keepdims=True))
        return np.asarray(np.maximum(np.maximum(own, of_row), relative * size))


class Budget:
    """The allowances of some tensors, from runs with random roundings."""

    def __init__(
        self, exact: Values, noise: Noise, run: Run, is_rough: bool = False, control: Run | None = None
    ) -> None:
        """`run` computes the tensors once more, through `noise`, and `control` in the rounded run.

        A rough budget has one run until it is refined.
        """
        from .deviations import Deviations  # it imports torch, which loads while the backend starts

        self.limits: ModelLimits = noise.limits
        self._exact = {name: value for name, value in exact.items() if is_array(value) and value.dtype.kind in "biufV"}
        self.deviations = {name: Deviations(_tensor(value), self.limits) for name, value in self._exact.items()}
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

    def _beside_the_exact(self, run: Values) -> Iterator[tuple[Deviations, Tensor]]:
        for name, value in run.items():
            deviations = self.deviations.get(name)
            if deviations and is_array(value) and value.shape == deviations.exact.shape:
                yield deviations, _tensor(value)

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
            deviations.add_control(rounded)
        is_near_miss = wrong > 0 and (elements <= _FEW_ELEMENTS or wrong <= self.limits.near_miss * elements)
        if self._is_thorough or not is_near_miss:
            return control is not None
        self.look_closer()
        return True

    def covers(self, name: str) -> bool:
        """False for a tensor that is not known, or whose shape the noise changes."""
        return name in self.deviations and self.deviations[name].runs > 0

    def allowance(self, name: str) -> Array:
        deviations = self.deviations[name]
        spread = _pooled(deviations.by_noise.numpy(), self._exact[name])
        return deviations.allowance(_tensor(spread)).numpy()

    def other_integers(self, name: str) -> list[Array]:
        others = self.deviations[name].other_integers if name in self.deviations else []
        return [other.numpy().astype(self._exact[name].dtype) for other in others]

    def expected(self, graph: Graph, name: str) -> Exact:
        """The tensor's exact value, with its allowance under `BUDGET`."""
        value, dtype = self._exact[name], graph.dtypes.get(name)
        if is_float(value) and dtype in dtypes.ALL_FLOATS:
            info = dtypes.limits(dtype)
            flushed = info.smallest_subnormal if dtype == "float16" else info.smallest_normal
            return Exact(value, self.allowance(name) + info.eps * magnitudes(value) + flushed, dtype=dtype)
        # Any integer that rounding gave is right, and so is a quantized value's neighbour.
        others = self.other_integers(name)
        if others and name in graph.producers and graph.producers[name].has(Trait.QUANTIZES):
            others = [*others, value - 1, value + 1]
        return Exact(value, dtype=dtype, leeway=tuple(Leeway(np.True_, other) for other in others))
