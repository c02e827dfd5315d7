"""The reference for a small graph, written with ONNX's op names: each node's error is carried to the output."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from opdiff import Exact

from . import activations, indexing, linear, norms, reductions, scalar, windows
from ._base import Tensor, finite, growth, rounded, smallest_normal, torch
from ._device import Sums, function_error, sum_error


@dataclass(frozen=True)
class Carried:
    """A value with first-order bounds on its error, in the units of `Exact`. `fresh` until it has been rounded."""

    value: Tensor
    scale: Tensor
    stored: Tensor
    fresh: bool = True
    terms: int = 0
    """The length of the sums, if it is the result of a product."""


def _as_the_start_of_a_sum(y: Tensor, terms: int) -> Tensor | float:
    """An optimizer makes what is added to a product its bias, and a device's accumulator may start from that."""
    return sum_error(Sums.PRODUCTS) * growth(terms) * finite(y)


_ELEMENTWISE = "Abs Add Clip Div Erf Exp Log Mul Neg Pow Reciprocal Relu Sigmoid Sqrt Sub Tanh".split()  # noqa: SIM905
"""The ops that torch has under the same names."""
_REFERENCES_WITH_SCALES: dict[str, Callable[[Tensor], Exact]] = {
    "Sigmoid": activations.sigmoid,
    "Erf": scalar.erf,
    "Tanh": scalar.tanh,
    "Log": scalar.log,
}


def _own_scale(op: str, x: Tensor, y: Tensor) -> Tensor:
    """The scale of the error that an elementwise node adds, where it maps its first operand x to y."""
    if op in _REFERENCES_WITH_SCALES:
        return finite(_REFERENCES_WITH_SCALES[op](x).scale)
    return finite(y if op in ("Exp", "Pow", "Sqrt") else y / 8)


class Propagation:
    """Stands in for the ONNX builder's `op`."""

    def __init__(self, dtype: str) -> None:
        self.dtype = dtype

    def _read(self, x: Carried | Tensor | float) -> Carried:
        """As the next node sees it: a node's output, or a literal, has been rounded to the dtype."""
        if not isinstance(x, Carried):
            value = torch.as_tensor(x, dtype=torch.float64)
            inexact = not isinstance(x, torch.Tensor) and bool((rounded(value, self.dtype) != value).any())
            x = Carried(value, torch.zeros_like(value), torch.zeros_like(value), fresh=inexact)
        if not x.fresh:
            return x
        return replace(x, stored=x.stored + finite(x.value).clamp(min=smallest_normal(self.dtype)) / 2, fresh=False)

    def __getattr__(self, op: str) -> Callable[..., Carried]:
        if op not in _ELEMENTWISE:
            raise AttributeError(op)
        function = getattr(torch, op.lower())

        def node(*given: Any) -> Carried:
            operands = [self._read(x) for x in given]
            with torch.enable_grad():
                leaves = [x.clone().requires_grad_() for x in torch.broadcast_tensors(*(x.value for x in operands))]
                y = function(*leaves)
                slopes = [finite(slope) for slope in torch.autograd.grad(y.sum(), leaves)]
            y = y.detach()
            if op in ("Relu", "Clip"):  # a value within its error of a bound may fall on either side
                slopes[0] = torch.ones_like(y)
            scale = _own_scale(op, operands[0].value, y)
            device_error = function_error(op.lower(), operands[-1].value, y) if op in ("Div", "Exp", "Sqrt") else 0.0
            if op == "Add":
                device_error = _as_the_start_of_a_sum(y, max(x.terms for x in operands))
            return Carried(
                y,
                scale + device_error + sum(slope * x.scale for slope, x in zip(slopes, operands)),
                torch.zeros_like(y) + sum(slope * x.stored for slope, x in zip(slopes, operands)),
            )

        return node

    def _linear(self, x: Any, exact_of: Callable[[Tensor], Exact], spread: Callable[[Tensor], Tensor]) -> Carried:
        """For an op that is linear in x, with exact weights. `spread` applies their magnitudes."""
        x = self._read(x)
        exact = exact_of(x.value)
        return Carried(exact.value, spread(x.scale) + exact.scale, spread(x.stored) + abs(exact.stored))

    def ReduceMean(self, x: Any, axes: Sequence[int], keepdims: bool = True) -> Carried:
        return self._linear(
            x, lambda v: reductions.reduce_mean(v, axes, keepdims), lambda e: e.mean(tuple(axes), keepdims)
        )

    def Transpose(self, x: Any, perm: Sequence[int]) -> Carried:
        return self._linear(x, lambda v: Exact(v.permute(*perm)), lambda e: e.permute(*perm))

    def _weighted(
        self, x: Any, weight: Tensor, apply: Callable[[Tensor, Tensor], Exact], bias: Tensor | float = 0.0
    ) -> Carried:
        """Optimizers fold the next factor into the weights and round those again: errors that add up like a walk."""

        def exact_of(v: Tensor) -> Exact:
            exact = apply(v, weight)
            refolded = 1.5 * apply(finite(v).square(), weight.square()).value.sqrt()
            return Exact(exact.value + bias, exact.scale + abs(bias), refolded + finite(exact.value) / 2)

        product = self._linear(x, exact_of, lambda e: apply(e, weight.abs()).value)
        terms = len(weight) if weight.ndim == 2 else weight[0].numel()
        device_error = _as_the_start_of_a_sum(torch.as_tensor(bias), terms)
        return replace(product, scale=product.scale + device_error, terms=terms)

    def MatMul(self, x: Any, weight: Tensor) -> Carried:
        return self._weighted(x, weight, linear.matmul)

    def Conv(self, x: Any, weight: Tensor, bias: Tensor | None, pads: Sequence[int], group: int) -> Carried:
        shift = 0.0 if bias is None else bias[:, None, None]
        return self._weighted(x, weight, lambda v, w: windows.conv(v, w, None, [1, 1], [1, 1], pads, group), shift)

    def BatchNormalization(
        self, x: Any, weight: Tensor, bias: Tensor, mean: Tensor, var: Tensor, epsilon: float
    ) -> Carried:
        def exact_of(v: Tensor) -> Exact:
            exact = norms.batch_norm(v, weight, bias, mean, var, epsilon)
            scale = exact.scale + _as_the_start_of_a_sum(exact.value, self._read(x).terms)
            return replace(exact, scale=scale, stored=4 * exact.scale)  # folded into weights of the dtype

        zero = torch.zeros_like(mean)
        return self._linear(x, exact_of, lambda e: norms.batch_norm(e, weight.abs(), zero, zero, var, epsilon).value)

    def Pad(self, x: Any, pads: Sequence[int], value: float) -> Carried:
        padded = self._linear(
            x, lambda v: indexing.pad(v, pads, "constant", value), lambda e: indexing.pad(e, pads, "constant", 0).value
        )
        return replace(padded, fresh=False)

    def MaxPool(self, x: Any, kernel_shape: Sequence[int]) -> Carried:
        pool = partial(windows.max_pool, **windows.unpadded(kernel_shape))
        return self._linear(x, pool, lambda e: pool(e).value)

    def AveragePool(self, x: Any, kernel_shape: Sequence[int]) -> Carried:
        pool = partial(windows.average_pool, count_include_pad=False, **windows.unpadded(kernel_shape))
        return self._linear(x, pool, lambda e: pool(e).value)


def of_graph(graph: Callable[..., Any]) -> Callable[..., Exact]:
    """The reference for an ONNX builder that uses only the ops above."""

    def reference(*operands: Tensor | None, dtype: str, **attributes: Any) -> Exact:
        y = graph(Propagation(dtype), *operands, **attributes)
        return Exact(y.value, y.scale, y.stored)

    return reference
