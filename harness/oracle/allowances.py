"""Derived allowances: how far honest rounding can move a tensor that several nodes compute."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Mapping

import numpy as np

from ..core import dtypes
from ..core.exact import Exact, Leeway
from ..core.numerics import magnitudes
from ..core.tensor import Array
from ..core.tolerance import NoiseLimits, Tolerance
from ..graphs.graph import Graph, Trait
from ..graphs.values import is_array, is_float
from ..references._base import Tensor, torch
from .interpreter import Values
from .noise import Noise

BUDGET = Tolerance(0.0, 0.0, 1.0, "the model's noise budget")
"""The tolerance for an `Exact` whose scale is its whole allowance."""

Run = Callable[[], Values]
"""Computes some tensors once more. It leaves out those that it cannot compute."""

_LARGEST = 1e150
"""A run counts as at most so far off, since an allowance whose square has overflowed would be lost."""
_SHORTEST_ROW = 8
_FEW_ELEMENTS = 64


def _tensor(values: Array | Tensor) -> Tensor:
    if is_array(values):
        return torch.tensor(np.asarray(values, np.float64 if is_float(values) else np.int64, order="C"))
    assert isinstance(values, torch.Tensor)
    return values


class Deviations:
    """How the noisy runs and the rounded run differ from one exact tensor, on that tensor's own device."""

    def __init__(self, exact: Tensor, limits: NoiseLimits) -> None:
        self.exact = exact
        self.limits = limits
        self.runs = 0
        self.other_integers: list[Tensor] = []
        """Each other answer, if the tensor holds no floats."""
        self._squares = self._largest = self._least_spread = torch.zeros((), device=exact.device)

    def of(self, other: Tensor) -> Tensor:
        """It is 0 where either side is not finite."""
        return (other - self.exact).nan_to_num_(0.0, 0.0, 0.0).clamp_(-_LARGEST, _LARGEST)

    def _add_integers(self, other: Tensor) -> None:
        if not torch.equal(other, self.exact):
            self.other_integers.append(other)

    def add(self, noisy: Tensor, gain: float) -> None:
        """`gain` is the factor on the run's noise."""
        self.runs += 1
        if not self.exact.is_floating_point():
            self._add_integers(noisy)
            return
        deviation = self.of(noisy).abs_()
        self._squares = torch.addcmul(self._squares, deviation, deviation, value=gain**-2)
        if gain > 1:
            self._largest = torch.maximum(self._largest, deviation)

    def add_control(self, rounded: Tensor) -> None:
        """The rounded run's error must fit, both element by element and as a whole."""
        if self.exact.is_floating_point():
            self._least_spread = self.of(rounded).abs_() / self.limits.control_spreads
        else:
            self._add_integers(rounded)

    @property
    def by_noise(self) -> Tensor:
        """Each element's root mean square deviation in the noisy runs."""
        return (self._squares / max(self.runs, 1)).sqrt_().expand(self.exact.shape)

    def allowance(self, spread: Tensor) -> Tensor:
        """The largest deviation counts too, since a decision that tips is no multiple of a spread."""
        by_spread = self.limits.spreads * torch.maximum(spread, self._least_spread)
        return torch.maximum(by_spread, self.limits.largest_deviations * self._largest)


class NoisyRuns:
    """The runs from which allowances come. Few runs mostly make one too small, so more are drawn only on demand."""

    def __init__(self, exact: Values, noise: Noise, run: Run, control: Run | None, limits: NoiseLimits) -> None:
        """`run` goes through `noise`, and `control` is the rounded run."""
        self.deviations = {name: Deviations(_tensor(value), limits) for name, value in exact.items()}  # type: ignore[arg-type]
        self.tries = 0
        self._noise, self._run, self._control, self._limits = noise, run, control, limits
        self._expected: dict[str, Exact] = {}
        """The outputs with their allowances, kept until another run is made."""

    def _beside_the_exact(self, run: Run) -> Iterator[tuple[Deviations, Tensor]]:
        self._expected = {}
        for name, value in run().items() if self.deviations else ():
            if name in self.deviations and getattr(value, "shape", None) == self.deviations[name].exact.shape:
                yield self.deviations[name], _tensor(value)  # type: ignore[arg-type]

    def draw_up_to(self, tries: float) -> None:
        while self.tries < tries:
            self.tries += 1
            for deviations, noisy in self._beside_the_exact(self._run):
                deviations.add(noisy, self._noise.gain)

    def look_closer(self, is_in_doubt: bool = True) -> bool:
        """Adds the control and, in doubt, as many runs again with louder noise. False if there is nothing to add."""
        tries, control, self._control = self.tries, self._control, None
        for deviations, rounded in self._beside_the_exact(control) if control else ():
            deviations.add_control(rounded)
        self.draw_up_to(self._limits.runs)
        if is_in_doubt:
            self._noise.gain = self._limits.gain
            self.draw_up_to(min(2 * self.tries, self._limits.most_runs))
        return control is not None or self.tries > tries

    def look_closest(self) -> None:
        while self.look_closer():
            pass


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


class Budget(NoisyRuns):
    """The allowances of some of a graph's tensors."""

    def __init__(
        self, graph: Graph, exact: Values, noise: Noise, run: Run, control: Run | None = None, is_rough: bool = False
    ) -> None:
        """A rough budget has one run until it is refined."""
        self.graph, self.limits = graph, noise.limits
        self._exact = {name: value for name, value in exact.items() if is_array(value) and value.dtype.kind in "biufV"}
        super().__init__(self._exact, noise, run, control, self.limits)
        self.draw_up_to(1 if is_rough else self.limits.runs)

    @property
    def is_rough(self) -> bool:
        return self.tries < self.limits.runs

    @property
    def safe_share(self) -> float:
        """The share of a rough allowance that is left of it even if the other runs move nothing."""
        return 1 / math.sqrt(self.limits.runs)

    def refine(self) -> None:
        self.draw_up_to(self.limits.runs)

    def is_a_near_miss(self, wrong: int, elements: int) -> bool:
        return wrong > 0 and (elements <= _FEW_ELEMENTS or wrong <= self.limits.near_miss * elements)

    def covers(self, name: str) -> bool:
        """False for a tensor that is not known, or whose shape the noise changes."""
        return name in self.deviations and self.deviations[name].runs > 0

    def allowance(self, name: str) -> Array:
        deviations = self.deviations[name]
        spread = _pooled(deviations.by_noise.numpy(), self._exact[name])
        return deviations.allowance(_tensor(spread)).numpy()

    def other_integers(self, name: str) -> list[Array]:
        return [other.numpy().astype(self._exact[name].dtype) for other in self.deviations[name].other_integers]

    def _exact_of(self, name: str) -> Exact:
        graph, value, dtype = self.graph, self._exact[name], self.graph.dtypes.get(name)
        if is_float(value) and dtype in dtypes.ALL_FLOATS:
            info = dtypes.limits(dtype)
            flushed = info.smallest_subnormal if dtype == "float16" else info.smallest_normal
            return Exact(value, self.allowance(name) + info.eps * magnitudes(value) + flushed, dtype=dtype)
        # Any integer that rounding gave is right, and so is a quantized value's neighbour.
        others = self.other_integers(name)
        if others and name in graph.producers and graph.producers[name].has(Trait.QUANTIZES):
            others = [*others, value - 1, value + 1]
        return Exact(value, dtype=dtype, leeway=tuple(Leeway(np.True_, other) for other in others))

    @property
    def expected(self) -> Mapping[str, Exact]:
        """The exact value of each tensor that it covers, with its allowance under `BUDGET`."""
        self._expected = self._expected or {name: self._exact_of(name) for name in self._exact if self.covers(name)}
        return self._expected
