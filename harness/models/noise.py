"""How much error honest rounding puts on a value: the spread of runs in which every rounding is drawn at random."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import onnx

from ..core import dtypes
from ..core.exact import Exact, Leeway, sizes
from ..core.tensor import Array
from ..core.tolerance import Tolerance
from .graph import Graph, attributes
from .interpreter import Hooks, Interpreter
from .operators import MOVES, PRODUCTS, is_array, is_float

RUNS = 3
SPREADS = 8.0
"""An output may be off by this many times its estimated spread."""
BUDGET = Tolerance(0.0, 0.0, 1.0, "the model's noise budget")
QUANTIZERS = ("QuantizeLinear", "DynamicQuantizeLinear")
_FOLDED = {"BatchNormalization", "Div", "Mul"}
_ROUNDED_ONCE = ("Add", "Cast", "CastLike", "Ceil", "Floor", "Mul", "Round", "Sub")


def rms(values: Array) -> float:
    finite = sizes(values)
    top = float(finite.max(initial=0.0))
    return top and top * float(np.sqrt(np.mean(np.square(finite / top))))


def guessed_scale(node: onnx.NodeProto, value: Array) -> Array:
    """For an op that has no reference of opdiff's."""
    size = sizes(value)
    if node.op_type in ("DFT", "STFT"):  # every output adds up all the inputs
        return np.asarray(size + size.max(initial=0.0))
    return np.asarray(size + rms(value) + (node.op_type == "SoftmaxCrossEntropyLoss"))  # its logarithm is of 1 + x


def relative(got: Any, exact: Any) -> float:
    """The error's root mean square over that of the exact value; 1 where they cannot be compared at all."""
    if not (is_array(got) and is_array(exact)) or got.shape != exact.shape or got.dtype.kind in "OU":
        return float(is_array(got) and is_array(exact) and got.shape != exact.shape)
    got, exact = dtypes.cast(got, "float64"), dtypes.cast(exact, "float64")
    with np.errstate(all="ignore"):
        lost = bool((np.isfinite(exact) & ~np.isfinite(got)).any())
        return max(min(rms(got - exact) / (rms(exact) or 1.0), 1e30), float(lost))


def largest_relative(outputs: Mapping[str, Any], exact: Mapping[str, Any]) -> float:
    return max((relative(outputs.get(name), value) for name, value in exact.items()), default=0.0)


def quantization_step(node: onnx.NodeProto, operands: Sequence[Any]) -> Array:
    x = operands[0]
    if node.op_type == "DynamicQuantizeLinear":
        return np.asarray((x.max(initial=0) - x.min(initial=0)) / 255)
    scale, given = dtypes.widen(operands[1]), attributes(node)
    axis = given.get("axis", 1) % max(x.ndim, 1)
    if given.get("block_size"):
        return np.asarray(scale.repeat(given["block_size"], axis).take(range(x.shape[axis]), axis))
    return scale.reshape(-1, *[1] * (x.ndim - 1 - axis)) if scale.size > 1 else scale.reshape(())


def rounded_at_random(values: Array, dtype: str, rng: np.random.Generator) -> Array:
    """Any of the numbers that round to these."""
    values = dtypes.widen(values)
    return np.asarray(values + dtypes.ulp(values, dtype) * rng.uniform(-0.5, 0.5, values.shape))


def off_by_steps(node: onnx.NodeProto, operands: list[Any], rng: np.random.Generator, most: float = 0.5) -> list[Any]:
    """A quantizer's operands, with its input moved."""
    moved = operands[0] + rng.uniform(-most, most, operands[0].shape) * quantization_step(node, operands)
    return [np.asarray(moved), *operands[1:]]


class Perturbed(Hooks):
    def __init__(self, graph: Graph, seed: int) -> None:
        self.graph = graph
        self.rng = np.random.default_rng(seed)
        self._product_spreads: dict[str, Array] = {}
        """Those of the first run serve the later ones."""

    def needs_scale(self, node: onnx.NodeProto) -> bool:
        return node.output[0] not in self._product_spreads

    def operands(self, node: onnx.NodeProto, operands: list[Any]) -> list[Any]:
        # Integer kernels rescale in fixed point, so a value near a step's border may fall on either side.
        # A dynamic quantizer follows a float kernel, whose rounding tips only those that are very near.
        if node.op_type in QUANTIZERS and node.input[0] in self.graph.producers and is_float(operands[0]):
            return off_by_steps(node, operands, self.rng, 0.5 if node.op_type == "QuantizeLinear" else 1 / 32)
        # An optimizer folds the next factor into the weights and rounds them again. No pooling averages that away.
        followers = {user.op_type for user in self.graph.consumers.get(node.output[0], [])}
        if node.op_type == "BatchNormalization" or (node.op_type in PRODUCTS and followers & _FOLDED):
            return [self._rounded_again(name, x) for name, x in zip(node.input, operands)]
        return operands

    def _rounded_again(self, name: str, x: Any) -> Any:
        if name not in self.graph.constants or (dtype := self.graph.types[name]) not in dtypes.HALVES:
            return x
        return dtypes.widen(x) * (1 + dtypes.limits(dtype).eps * (self.rng.random(x.shape, np.float32) - 0.5))

    def output(self, node: onnx.NodeProto, name: str, exact: Exact) -> Any:
        value, dtype = exact.value, exact.dtype or ""
        if not is_float(value) or dtype not in dtypes.ALL_FLOATS or node.op_type in MOVES:
            return value
        # A cast that only another cast reads is there for its rounding. Any other, a runtime may leave out.
        if node.op_type == "Cast" and all(user.op_type == "Cast" for user in self.graph.consumers.get(name, [])):
            return value
        spread = self._product_spreads.get(name)
        if spread is None or spread.shape != value.shape:
            spread = self._spread(node, exact, dtype)
            if node.op_type in PRODUCTS and name in self.graph.producers:
                self._product_spreads[name] = spread
        return np.asarray(value + spread * self.rng.standard_normal(value.shape, np.float32))

    @staticmethod
    def _spread(node: onnx.NodeProto, exact: Exact, dtype: str) -> Array:
        value = exact.value
        own, summed = dtypes.limits(dtype), dtypes.limits("float64" if dtype == "float64" else "float32")
        size = sizes(value)
        scale = guessed_scale(node, value) if exact.scale is None else exact.scale
        spread = (
            0.3 * own.eps * (np.where(size > 0, np.maximum(size, own.smallest_normal), 0.0) + exact.stored)
            + summed.eps * scale
        )
        if node.op_type in _ROUNDED_ONCE:
            # Rounding leaves alone what the type holds exactly. Noise on a mask's zeros would be multiplied by 1e38.
            held = dtypes.widen(dtypes.cast(value, "float32" if dtype == "float64" else dtype)) == value
            spread = np.where(held, 0.0, spread)
        return np.asarray(spread)


def spread(exact: Array, runs: Sequence[Any]) -> Array:
    """A few runs say little about one element, so each also takes that of its row, and the tensor's relative one."""
    with np.errstate(all="ignore"):
        deviations = [sizes(run - exact) for run in runs if is_array(run) and run.shape == exact.shape]
        own = sizes(np.sqrt(np.mean(np.square(deviations), axis=0))) if deviations else np.zeros(exact.shape)
        if not own.size or not own.ndim:
            return 2 * own
        size = sizes(exact)
        typical = np.median(own[size > 0] / size[size > 0]) if size.any() else 0.0
        row = np.sqrt(np.mean(np.square(own), axis=-1 if own.shape[-1] >= 8 else None, keepdims=True))
    return np.asarray(np.maximum(np.maximum(own, sizes(row)), typical * size))


def budgets(
    graph: Graph,
    inputs: Mapping[str, Any],
    exact: Mapping[str, Any],
    given: Mapping[str, Any],
    nodes: Sequence[onnx.NodeProto] | None = None,
) -> dict[str, Exact]:
    """For each of the exact values, a standard whose scale is its whole allowance under `BUDGET`."""
    count = RUNS if sum(value.size for value in exact.values()) > 64 else 4 * RUNS
    perturbed = Interpreter(graph, Perturbed(graph, 0), given)
    runs = [perturbed.run(inputs, nodes, exact) for _ in range(count)]
    standards = {}
    for name, value in exact.items():
        dtype, others = graph.types.get(name), [run[name] for run in runs]
        if is_float(value) and dtype in dtypes.ALL_FLOATS:
            limits = dtypes.limits(dtype or "")
            floor = limits.smallest_subnormal if dtype == "float16" else limits.smallest_normal
            standards[name] = Exact(
                value, SPREADS * spread(value, others) + limits.eps * sizes(value) + floor, dtype=dtype
            )
        else:  # any integer that rounding gave is right, and so is a quantized value's neighbour
            leeway = [Leeway(np.True_, other) for other in others if is_array(other) and other.shape == value.shape]
            if (
                name in graph.producers
                and graph.producers[name].op_type in QUANTIZERS
                and any((one.value != value).any() for one in leeway)
            ):
                leeway += [Leeway(np.True_, value + step) for step in (-1, 1)]
            standards[name] = Exact(value, dtype=dtype, leeway=tuple(leeway))
    return standards
