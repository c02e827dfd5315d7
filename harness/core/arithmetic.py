"""How a device's arithmetic departs from IEEE 754. tolerances.yaml declares each; docs/arithmetic.md explains them."""

from __future__ import annotations

import math
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from enum import Enum
from typing import Any

from . import dtypes

TF32 = "tf32"
_TF32_EPS = 2.0**-10
_FLOAT32_BITS = 23
IEEE = "ieee"
GPUS = {"blackwell": 10, "hopper": 9, "ampere": 8}
"""The arithmetics of NVIDIA's GPUs, each with its first compute capability."""
FLOAT8_SUMS = "float8-sums"
UNMOVED_SUM = "its float8 sum stays in the tensor core, and is never moved to float32"
"""The cause of a failure that would pass under `FLOAT8_SUMS`."""

FUNCTIONS = ("cos", "div", "exp", "log", "sin", "sqrt", "tanh")
"""The functions whose accuracy an arithmetic can state."""
FORMULAS = ("acosh", "asinh", "atanh", "pow")
"""The functions that an arithmetic can define by their usual formula in those."""


class Sums(Enum):
    """The kinds of sums, which one device may keep in different types."""

    PRODUCTS = "products"
    """Matrix products and convolutions."""
    REDUCTIONS = "reductions"
    """Sums and means along an axis, running sums, pooling, and the denominator of a softmax."""
    NORMS = "norms"
    """The mean and the variance of a normalization."""


class Factors(Enum):
    """The kinds of factors, which a tensor core may add up in different ways."""

    HALF = "half"
    TF32 = "tf32"
    FLOAT8 = "float8"

    @classmethod
    def of(cls, dtype: str) -> Factors | None:
        if dtype.startswith("float8"):
            return cls.FLOAT8
        return cls.HALF if dtype in dtypes.HALVES else cls.TF32 if dtype == TF32 else None


@dataclass(frozen=True)
class TensorCore:
    """It adds `block` products to its sum at once, after cutting each toward zero, `bits` below the largest of them."""

    block: float
    bits: float
    moved_every: float = math.inf
    """After so many terms a kernel adds the sum to one in float32, and starts again from zero."""

    def lean(self, terms: float, coherence: Any) -> Any:
        """How far the cuts can move a sum toward zero, as its share. `coherence` is 1 if all terms have one sign."""
        terms = min(terms, self.moved_every)
        by_terms, by_blocks = terms * 2**-self.bits, math.ceil(terms / self.block) * 2 ** -min(self.bits, _FLOAT32_BITS)
        return (coherence * by_terms + by_blocks) / 2  # on its way, a sum has half its size on average

    def scatter(self, terms: float, coherence: Any) -> Any:
        """The part of the cuts' error that has no side, as a share of the root of the sum of the terms' squares."""
        return 1.5 * self.lean(terms, coherence) + math.sqrt(min(terms, self.moved_every)) * 2**-self.bits


@dataclass(frozen=True)
class FunctionAccuracy:
    """The documented error of a function of x: `absolute` + (`ulps` + `ulps_per_unit` * |x|) ulps of its value."""

    function: str
    ulps: float = 0.0
    ulps_per_unit: float = 0.0
    absolute: float = 0.0
    within: tuple[float, float] | None = None
    """The range of x on which it holds, if not everywhere."""


@dataclass(frozen=True)
class Arithmetic:
    """What a device does with tensors of one dtype. The defaults are IEEE 754, with sums in float32 or wider."""

    dtype: str
    computes_in: str | None = None
    """The tensors, and each step of an op, are rounded to this type."""
    holds_float32_in: str | None = None
    """The type in which the same device holds float32 tensors, such as the result of a cast, if that is narrower."""
    step_ulps: float = 0.0
    """What the steps of one op may cost together, in ulps of its scale."""
    multiplies_in: str | None = None
    """The factors of matrix products and convolutions are cut to this type."""
    sums_in: tuple[tuple[Sums, str], ...] = ()
    sum_ulps: float = 0.0
    """What a sum may cost, in ulps of its scale."""
    counts_scatter: bool = True
    """If not, a reference adds only the part of a narrow sum's error that can lean to one side."""
    tensor_cores: tuple[tuple[Factors, TensorCore], ...] = ()
    factors: Factors | None = None
    """Those of the product at hand, where the tensors' dtype does not tell."""
    casts_to_nearest: bool = True
    """If not, a cast to a narrower float may give either neighbour."""
    flushes_subnormals: bool = False
    has_special_values: bool = True
    accuracies: tuple[FunctionAccuracy, ...] = ()
    """For each x, the first that holds there applies."""
    formulas: frozenset[str] = frozenset()

    @property
    def is_ieee(self) -> bool:
        return self == Arithmetic(self.dtype)

    @property
    def rounds_without_bias(self) -> bool:
        """Whether only its slack can move all of an output's values one way. A constant in a half type can too."""
        return self.casts_to_nearest and not (self.computes_in or self.sums_in)

    @property
    def working_dtype(self) -> str:
        return self.computes_in or self.dtype

    @property
    def narrows_to(self) -> str | None:
        """The type in which it computes, if that is not the tensors' own."""
        return self.computes_in if self.computes_in != self.dtype else None

    @property
    def changes_references(self) -> bool:
        """Whether any reference gives another scale or leeway when it assumes this arithmetic."""
        in_products = self.computes_in or self.multiplies_in or self.sums_in or self.tensor_core
        return bool(in_products or self.accuracies or self.formulas or not self.casts_to_nearest)

    @property
    def tensor_core(self) -> TensorCore | None:
        """The one that adds up its products."""
        factors = self.factors or Factors.of(self.multiplies_in or self.working_dtype)
        return dict(self.tensor_cores).get(factors) if factors else None

    @property
    def keeps_long_float8_sums(self) -> bool:
        """Whether its float8 sums need not be moved to float32."""
        core = dict(self.tensor_cores).get(Factors.FLOAT8)
        return core is not None and core.moved_every == math.inf

    @property
    def has_wide_scatter(self) -> bool:
        """Whether its products' errors without a side are so large that a common error could hide in them."""
        rounds_narrow_sums = bool(self.sum_error(Sums.PRODUCTS)) and self.casts_to_nearest
        return rounds_narrow_sums or self.factors is Factors.FLOAT8

    @property
    def underflow(self) -> float:
        """What one step may lose at the bottom of its range, where steps are rounded to a half type."""
        if not self.computes_in:
            return 0.0
        limits = dtypes.limits(self.computes_in)
        return limits.smallest_normal if self.flushes_subnormals else limits.smallest_subnormal

    def sum_error(self, kind: Sums) -> float:
        """The error that its accumulator adds to a sum of this kind, as a share of the sum's scale."""
        accumulator = dict(self.sums_in).get(kind)
        return self.sum_ulps * eps_of(accumulator) if accumulator else 0.0

    @property
    def factor_error(self) -> float:
        """The relative error of a factor that is cut."""
        return eps_of(self.multiplies_in) if self.multiplies_in else 0.0


def eps_of(name: str) -> float:
    return _TF32_EPS if name == TF32 else dtypes.limits(name).eps


def of_a_gpu(compute_capability: int) -> tuple[str, ...]:
    """The name of an NVIDIA GPU's arithmetic, by its major compute capability. Those before Ampere have none."""
    return next(((name,) for name, first in GPUS.items() if compute_capability >= first), ())


_ASSUMED = ContextVar("arithmetic", default=Arithmetic("float64"))  # noqa: B039  (it is frozen)


def assumed() -> Arithmetic:
    """The arithmetic whose errors a reference adds to its scale."""
    return _ASSUMED.get()


@contextmanager
def assuming(arithmetic: Arithmetic) -> Iterator[None]:
    token = _ASSUMED.set(arithmetic)
    try:
        yield
    finally:
        _ASSUMED.reset(token)
