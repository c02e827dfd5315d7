"""Tests whether an output is what a kernel gives that keeps its sums in a half type.

The reference runs again with every sum rounded at each step, in each order that kernels commonly use.
"""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from enum import Enum, auto
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

from ...core import dtypes
from ...core.numerics import magnitudes
from ...core.tensor import Array
from ...core.verdicts import Pattern
from ...diagnosis.patterns import Clue, Mismatch
from ...judge.elements import Errors, distance
from ..runner import SharedInputs
from .experiments import exact_output

_MOST_TERMS = 1 << 22
_WIDTHS = (2, 4, 8, 16, 32, 64, 128, 256)
_MOST_SLOW_STEPS = 512
"""numpy cannot add unrounded terms, so those orders take a loop in Python."""
_REGISTER_WIDTHS = (1, 4, 8, 16, 32)
_IMITATED = ("sum", "mean", "cumsum", "matmul", "conv2d", "softmax", "log_softmax")
"""The torch functions for which `HalfSums` has a method of the same name."""
_ENOUGH_ELEMENTS = 4
_CLEARLY_WRONG = 8
"""An error of so many allowances tells the order of a sum even in a few elements."""
_MATCHING_SHARE = 0.9
"""A kernel's other roundings tip a few of its sums the other way."""


class Rounding(Enum):
    NEAREST = auto()
    TOWARD_ZERO = auto()
    DOWN_TO_EVEN = auto()
    """Toward zero whenever that neighbour is even, and not only on a tie, as OpenVINO's bfloat16 does."""


_MOST_EXCESS = {Rounding.NEAREST: 4, Rounding.TOWARD_ZERO: 512, Rounding.DOWN_TO_EVEN: 512}
"""How many times more an order may err than adding one term after the other does. Biased rounding errs the most."""


@dataclass(frozen=True)
class Order:
    """A way to add up terms. The default is one after the other."""

    lanes: int = 1
    """Term i goes to the sum of lane i % lanes, as in a vector register, and the lanes are added up last."""
    lanes_in_a_tree: bool = False
    registers: int = 0
    """The loop of a CPU kernel: this many registers of `lanes` each, then single registers, and a scalar tail apart."""
    block: int = 1
    """This many terms are added exactly before each rounding, as a tensor core does."""
    pairwise: bool = False
    only_the_total: bool = False
    """The sum is exact, and rounded once. That is no sum in a half type, and must not be taken for one."""
    rounds_terms: bool = True
    """Each term, or block, is rounded before it is added. A fused multiply-add does not do that."""
    rounding: Rounding = Rounding.NEAREST


def other_orders(longest_sum: int, dtype: str) -> Iterator[Order]:
    """The common orders besides the default one, for sums of up to this many terms."""
    widths = [width for width in _WIDTHS if width < 2 * longest_sum]
    if longest_sum <= _MOST_SLOW_STEPS:
        yield Order(rounds_terms=False)
    if dtype == "bfloat16":  # it is the upper half of a float32, and so invites shortcuts
        yield Order(rounding=Rounding.TOWARD_ZERO)
        yield Order(rounding=Rounding.DOWN_TO_EVEN)
    yield Order(pairwise=True)
    for width in widths:
        yield Order(block=width)
        if longest_sum <= _MOST_SLOW_STEPS * width:
            yield Order(block=width, rounds_terms=False)
        yield Order(lanes=width)
        yield Order(lanes=width, lanes_in_a_tree=True)
    for width, registers, in_a_tree in itertools.product(_REGISTER_WIDTHS, (1, 4), (False, True)):
        if width <= longest_sum:
            yield Order(lanes=width, lanes_in_a_tree=in_a_tree, registers=registers)


class HalfSums(TorchFunctionMode):
    """While it is active, torch's float64 sums, products and softmaxes round after each addition."""

    def __init__(self, dtype: str, order: Order) -> None:
        super().__init__()
        self.dtype: torch.dtype = getattr(torch, dtype)
        self.dtype_name = dtype
        self.order = order
        self.longest_sum = 0

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Sequence[Any] = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        exact = func(*args, **(kwargs or {}))
        name = getattr(func, "__name__", "").strip("_")
        if name not in _IMITATED or exact.dtype != torch.float64 or not args[0].numel():
            return exact
        try:
            return getattr(self, name)(*args, **(kwargs or {})).reshape(exact.shape)
        except TypeError:  # a call in a form that is not imitated
            return exact

    def _round(self, x: Tensor) -> Tensor:
        nearest = x.to(self.dtype)
        if self.order.rounding is Rounding.NEAREST:
            return nearest.double()
        lower = torch.where(nearest.abs() > x.abs(), nearest.nextafter(torch.zeros_like(nearest)), nearest)
        if self.order.rounding is Rounding.TOWARD_ZERO:
            return lower.double()
        return torch.where(lower.view(torch.int16) % 2 == 0, lower, nearest).double()

    def _terms(self, terms: Tensor) -> Tensor:
        return self._round(terms) if self.order.rounds_terms else terms

    def _running(self, terms: Tensor) -> Tensor:
        """Every partial sum along the last axis."""
        if self.order.rounding is Rounding.NEAREST and ((self._round(terms) == terms) | terms.isnan()).all():
            with np.errstate(all="ignore"):  # numpy rounds each step of this, and is far quicker than the loop
                sums = np.add.accumulate(dtypes.cast(terms.numpy(), self.dtype_name), -1)
            return torch.from_numpy(dtypes.widen(sums))
        partial_sums = [torch.zeros_like(terms[..., 0])]
        for term in terms.unbind(-1):
            partial_sums.append(self._round(partial_sums[-1] + term))
        return torch.stack(partial_sums[1:], -1)

    def _one_by_one(self, terms: Tensor) -> Tensor:
        return self._running(terms)[..., -1] if terms.shape[-1] else terms.sum(-1)

    def _in_lanes(self, terms: Tensor, lanes: int) -> Tensor:
        return self._one_by_one(_in_rows_of(terms, lanes).mT)

    def _by_halves(self, lanes: Tensor) -> Tensor:
        while lanes.shape[-1] > 1:
            low, high = lanes.chunk(2, -1)
            lanes = self._round(low + high)
        return lanes.squeeze(-1)

    def _in_registers(self, terms: Tensor) -> Tensor:
        lanes, count = self.order.lanes, terms.shape[-1]
        stride = lanes * self.order.registers
        unrolled_end, vector_end = count - count % stride, count - count % lanes
        registers = self._in_lanes(terms[..., :unrolled_end], stride)
        register = self._in_lanes(torch.cat([registers, terms[..., unrolled_end:vector_end]], -1), lanes)
        total = self._by_halves(register) if self.order.lanes_in_a_tree else self._round(register.sum(-1))
        return self._round(total + self._one_by_one(terms[..., vector_end:]))

    def _add_up(self, terms: Tensor) -> Tensor:
        """The sum along the last axis."""
        order = self.order
        self.longest_sum = max(self.longest_sum, terms.shape[-1])
        if order.only_the_total:
            return self._round(terms.sum(-1))
        terms = self._terms(_in_rows_of(terms, order.block).sum(-1))
        if order.registers:
            return self._in_registers(terms)
        while order.pairwise and terms.shape[-1] > 1:
            terms = self._round(_in_rows_of(terms, 2).sum(-1))
        lanes = self._in_lanes(terms, order.lanes)
        return self._by_halves(lanes) if order.lanes_in_a_tree else self._one_by_one(lanes)

    def sum(self, x: Tensor, dim: int | Sequence[int] | None = None, keepdim: bool = False) -> Tensor:
        return self._add_up(_summed_axes_last(x, dim))

    def mean(self, x: Tensor, dim: int | Sequence[int] | None = None, keepdim: bool = False) -> Tensor:
        terms = _summed_axes_last(x, dim)
        return self._add_up(terms) / terms.shape[-1]

    def cumsum(self, x: Tensor, dim: int) -> Tensor:
        self.longest_sum = max(self.longest_sum, 1)  # a running sum has only one order
        if self.order.only_the_total:
            return self._round(x.cumsum(dim))
        return self._running(self._terms(x.movedim(dim, -1))).movedim(-1, dim)

    def matmul(self, a: Tensor, b: Tensor) -> Tensor:
        a = a if a.ndim > 1 else a.unsqueeze(0)
        b = b if b.ndim > 1 else b.unsqueeze(1)
        rows, columns = torch.broadcast_tensors(a.unsqueeze(-2), b.mT.unsqueeze(-3))
        return self._add_up(rows * columns) if rows.numel() <= _MOST_TERMS else a @ b

    def conv2d(
        self, x: Tensor, weight: Tensor, bias: None, stride: Any, padding: Any, dilation: Any, groups: int
    ) -> Tensor:
        windows = torch.nn.functional.unfold(x, weight.shape[2:], dilation, padding, stride)
        filters = weight.reshape(groups, len(weight) // groups, -1)
        return self.matmul(filters, windows.unflatten(1, (groups, -1)))

    def softmax(self, x: Tensor, dim: int) -> Tensor:
        powers = (x - x.amax(dim, keepdim=True)).exp()
        return powers / self.sum(powers, dim).unsqueeze(dim)

    def log_softmax(self, x: Tensor, dim: int) -> Tensor:
        shifted = x - x.amax(dim, keepdim=True)
        return shifted - self.sum(shifted.exp(), dim).unsqueeze(dim).log()


def _summed_axes_last(x: Tensor, dim: int | Sequence[int] | None) -> Tensor:
    if dim is None:
        return x.reshape(-1)
    axes = sorted(axis % x.ndim for axis in ([dim] if isinstance(dim, int) else dim))
    return x.movedim(axes, list(range(-len(axes), 0))).flatten(-len(axes))


def _in_rows_of(terms: Tensor, width: int) -> Tensor:
    """The last axis as rows of this width, filled up with zeros."""
    padded = torch.nn.functional.pad(terms, (0, -terms.shape[-1] % width))
    return padded.reshape(*padded.shape[:-1], padded.shape[-1] // width, width)


def _reproduces(mismatch: Mismatch, imitated: Array | None) -> bool:
    errors = mismatch.errors
    if imitated is None or imitated.shape != errors.shape:
        return False
    rounded = dtypes.rounded(imitated, errors.dtype)
    residual = distance(errors.got, rounded, errors.dtype)
    own_rounding = mismatch.tolerance.rtol * magnitudes(rounded)
    matches = residual <= mismatch.allowed + own_rounding
    # Few elements, or errors that are barely outside the tolerance, would match one of so many orders by chance.
    explained = matches & (residual <= errors.error / 4)
    same_misses = (residual == 0) & (errors.got != dtypes.rounded(errors.exact, errors.dtype))
    has_enough_misses = (same_misses | mismatch.bad).sum() >= _ENOUGH_ELEMENTS
    telling = has_enough_misses or errors.used(mismatch.tolerance).max() >= _CLEARLY_WRONG
    return bool(telling and matches.mean() >= _MATCHING_SHARE and explained[mismatch.bad].mean() >= _MATCHING_SHARE)


def clues(sample: SharedInputs, output: int, mismatch: Mismatch) -> Iterator[Clue]:
    def imitate(mode: HalfSums) -> Array | None:
        with mode:
            return exact_output(sample, sample.inputs, output)

    own_dtype = mismatch.errors.dtype
    for dtype in (own_dtype,) if own_dtype in dtypes.HALVES else dtypes.HALVES:
        if not _some_order_reproduces(imitate, mismatch, dtype):
            continue
        rounded_once = imitate(HalfSums(dtype, Order(only_the_total=True)))
        if _reproduces(mismatch, rounded_once):
            yield Clue(f"a sum is stored in {dtype}: rounding it once gives these values", Pattern.NARROWED)
        else:
            text = f"it adds up in {dtype}: rounding each partial sum to {dtype} gives these values"
            yield Clue(text, Pattern.HALF_SUMS)
        return


def _excess(errors: Errors, imitated: Array) -> float:
    """The output's mean error over the imitation's, or 0 if there are too few finite elements to tell."""
    imitations_error = distance(imitated, errors.exact, errors.dtype)
    finite = np.isfinite(errors.error) & np.isfinite(imitations_error)
    if finite.sum() < _ENOUGH_ELEMENTS:
        return 0.0
    with np.errstate(all="ignore"):
        return float(np.nan_to_num(errors.error[finite].mean() / imitations_error[finite].mean()))


def _some_order_reproduces(imitate: Callable[[HalfSums], Array | None], mismatch: Mismatch, dtype: str) -> bool:
    one_by_one = HalfSums(dtype, Order())
    imitated = imitate(one_by_one)
    if imitated is None or imitated.shape != mismatch.errors.shape or not one_by_one.longest_sum:
        return False
    if _reproduces(mismatch, imitated):
        return True
    excess = _excess(mismatch.errors, imitated)
    orders = [one for one in other_orders(one_by_one.longest_sum, dtype) if excess <= _MOST_EXCESS[one.rounding]]
    return any(_reproduces(mismatch, imitate(HalfSums(dtype, order))) for order in orders)
