"""The errors that a device's declared arithmetic adds. A reference adds them to its scale; under IEEE they are 0."""

from __future__ import annotations

from opdiff import Leeway, dtypes
from opdiff.core.arithmetic import Sums as Sums
from opdiff.core.arithmetic import assumed

from ._base import Tensor, finite, torch


def sum_error(kind: Sums) -> float:
    """The error that a narrow accumulator adds, as a share of the sum's scale."""
    return assumed().sum_error(kind)


def underflow() -> float:
    """What one step in a half type may lose at the bottom of its range."""
    return assumed().underflow


def working_eps() -> float:
    return dtypes.limits(assumed().working_dtype).eps


def uses_formula(function: str) -> bool:
    return function in assumed().formulas


def _holds(within: tuple[float, float] | None, x: Tensor) -> Tensor:
    return torch.ones_like(x, dtype=torch.bool) if within is None else (within[0] <= x) & (x <= within[1])


def function_error(function: str, x: Tensor, y: Tensor) -> Tensor | float:
    """The documented error of the device's function, where it maps x to y. For a division, x is the divisor."""
    error: Tensor | float = 0.0
    for accuracy in reversed(assumed().accuracies):
        if accuracy.function == function:
            ulps = accuracy.ulps + accuracy.ulps_per_unit * finite(x)
            error = torch.where(_holds(accuracy.within, x), accuracy.absolute + ulps * working_eps() * finite(y), error)
    return error


def undocumented(function: str, x: Tensor) -> tuple[Leeway, ...]:
    """Where a device documents a function on some ranges only, its value elsewhere is open."""
    ranges = [_holds(accuracy.within, x) for accuracy in assumed().accuracies if accuracy.function == function]
    return (Leeway(~torch.stack(ranges).any(0)),) if ranges else ()


def error_of_log_near_one() -> Tensor | float:
    """A logarithm of a sum of exponentials, the largest of which is 1, has this absolute error at worst."""
    return function_error("log", torch.ones(()).double(), torch.zeros(()).double())


def relative_error_of_exp(x: Tensor) -> Tensor | float:
    return function_error("exp", x, torch.ones_like(x))
