"""Holds each weight of a quantized model against its original's, and sees whether its layer still adds a bias."""

from __future__ import annotations

import itertools
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from ...core import dtypes
from ...core.tensor import Array
from ...graphs.graph import Graph, Node, QuantizedWeight, Trait
from ...worker.backend import GRAPH_DEF, TFLITE
from ..conversion.constants import transposes
from ..conversion.regions import Side

_FOLDED_STEPS = 3
"""A factor that comes at most so many nodes after a product may be folded into its weights."""
_HEIGHT_AXES = {GRAPH_DEF: 0, TFLITE: 1}
"""Where a format has the height of a convolution's kernel. ONNX and torch have it third."""
_SAME_FACTOR = 0.02
_INT8_STEPS = 127
_PASSES_VALUES_ON = Trait.QUANTIZES | Trait.DEQUANTIZES | Trait.CASTS | Trait.MOVES | Trait.SCALES


@dataclass(frozen=True)
class WeightPair:
    node: Node
    """The converted graph's node that computes with the weight."""
    holder: Node
    """The node that reads the weight's integers."""
    weight: QuantizedWeight
    counterpart: Node
    original: Array
    """The original's weight in the steps and the layout of this one."""

    @property
    def steps_off(self) -> float:
        return float(np.abs(self.weight.steps - self.original).max(initial=0.0))

    def describe(self, allowed: float) -> str:
        name, steps, original = self.weight.name, self.weight.steps, self.original
        if not steps.any():
            return f"the weight {name} is all zeros"
        is_square_inside = original.ndim == 4 and original.shape[1] == original.shape[2]
        others = [*transposes(original), *([original.swapaxes(1, 2)] if is_square_inside else [])]
        if any(np.abs(steps - other).max() <= allowed for other in others):
            return f"the weight {name} is transposed"
        factor = float((steps * original).sum() / max(np.square(original).sum(), 1.0))
        if abs(factor - 1) > _SAME_FACTOR and np.abs(steps - factor * original).max() <= allowed:
            return f"the weight {name} is {factor:.3g} times the reference's"
        wrong = np.count_nonzero(np.abs(steps - original) > allowed)
        distance = f"up to {self.steps_off:.3g} steps from the reference's"
        return f"the weight {name} is {distance}, in {wrong} of {steps.size} values"


def _user_of(graph: Graph, holder: Node) -> Node:
    readers = graph.consumers.get(holder.outputs[0], ()) if holder.has(Trait.DEQUANTIZES) else ()
    return next(iter(readers), holder)


def _is_scaled_next(graph: Graph, node: Node) -> bool:
    for _ in range(_FOLDED_STEPS):
        readers = graph.consumers.get(node.outputs[0], ())
        if len(readers) != 1 or readers[0].has(Trait.MULTIPLIES):
            return False
        node = readers[0]
        if node.has(Trait.SCALES):
            return True
    return False


def _layouts(original: Array, shape: tuple[int, ...], height_axis: int) -> Iterator[Array]:
    """Each order of the original's axes that gives this shape, and keeps a kernel's height before its width.

    Axes of length 1 do not count.
    """
    long_axes = [axis for axis, length in enumerate(original.shape) if length != 1]
    short_axes = [axis for axis in range(original.ndim) if axis not in long_axes]
    window = [axis for axis in (height_axis, height_axis + 1) if axis in long_axes and original.ndim == 4]
    for order in itertools.permutations(long_axes):
        has_the_shape = [original.shape[axis] for axis in order] == [length for length in shape if length != 1]
        if has_the_shape and [axis for axis in order if axis in window] == window:
            yield original.transpose(*order, *short_axes).reshape(shape)
    yield original.reshape(shape)


def _with_fitted_factors(steps: Array, original: Array, are_scales: bool) -> Iterator[Array]:
    """The original times the best factor for each channel, with each axis taken as the channels'.

    A quantizer's own scales are positive, so they explain no channel that is dead or negated. A folded norm's may.
    """
    if not steps.any():
        return
    for axis in dict.fromkeys((0, steps.ndim - 1, 1)):
        others = tuple(other for other in range(steps.ndim) if other != axis)
        squares = np.square(original).sum(others, keepdims=True)
        factors = (steps * original).sum(others, keepdims=True) / np.where(squares > 0, squares, 1.0)
        yield original * (np.where(factors > 0, factors, np.median(np.abs(factors))) if are_scales else factors)


def _step_of(weight: QuantizedWeight, original: Array) -> Array | float:
    """Where another node applies the scale, the largest integer stands for the largest value."""
    if weight.step is not None:
        return weight.step
    return float(np.abs(original).max() / (np.abs(weight.steps).max() or _INT8_STEPS)) or 1.0


def _count_of_factors(graph: Graph) -> int:
    return sum(node.has(Trait.SCALES) for node in graph.nodes)


class WeightPairing:
    def __init__(self, converted: Graph, original: Side, allowed_steps: float) -> None:
        self.graph = converted
        self.original = original
        self.allowed_steps = allowed_steps
        self.unpaired: list[str] = []
        """After `pairs`, the weights for which it found none."""
        self._height_axis = _HEIGHT_AXES.get(original.graph.semantics.format, 2)
        self._is_one_format = converted.semantics.format == original.graph.semantics.format
        factors_now, factors_before = _count_of_factors(converted), _count_of_factors(original.graph)
        self._has_more_factors = self._is_one_format and factors_now > factors_before
        """Whether the conversion may have moved factors from the activations into the weights, or out of them."""
        self._free = {
            name: node
            for node in original.graph.nodes
            for name in node.inputs
            if name in original.static and original.graph.is_float(name) and not original.static.issuperset(node.writes)
        }
        """The original's weights that have no pair yet, each with its reader."""

    def _pair(self, holder: Node, weight: QuantizedWeight, name: str) -> WeightPair:
        """The pair in the layout that fits best, of those that the conversion may have chosen."""
        node, counterpart = _user_of(self.graph, holder), self._free[name]
        value = dtypes.widen(self.original.static_value(name))
        is_the_same_op = self._is_one_format and node.attributes == counterpart.attributes
        keeps_its_layout = is_the_same_op and value.shape == weight.steps.shape
        is_scaled_next = _is_scaled_next(self.original.graph, counterpart)
        may_be_scaled = self._has_more_factors or is_scaled_next or weight.step is None
        are_scales = weight.step is None and not is_scaled_next
        pairs = []
        for laid_out in [value] if keeps_its_layout else _layouts(value, weight.steps.shape, self._height_axis):
            plain = laid_out / _step_of(weight, laid_out)
            fitted = _with_fitted_factors(weight.steps, laid_out, are_scales) if may_be_scaled else ()
            for original in itertools.chain([np.nan_to_num(plain)], fitted):
                pairs.append(WeightPair(node, holder, weight, counterpart, original))
                if pairs[-1].steps_off <= self.allowed_steps:
                    return pairs[-1]
        return min(pairs, key=lambda pair: float(np.abs(pair.weight.steps - pair.original).mean()))

    def _by_name(self, holder: Node, weight: QuantizedWeight, candidates: list[str]) -> str | None:
        """Quantizers keep the names of the nodes, and add to those of the weights."""
        user = _user_of(self.graph, holder)
        by_weight = [name for name in candidates if weight.name.startswith(f"{self.original.stored_name(name)}_")]
        by_reader = [name for name in candidates if self._free[name].name == user.name.removesuffix("_quant")]
        if by_weight:
            return max(by_weight, key=len)
        return by_reader[0] if len(by_reader) == 1 else None

    def _candidates(self, weight: QuantizedWeight) -> list[str]:
        return [name for name in self._free if self.original.static_size(name) == weight.steps.size]

    def pairs(self) -> Iterator[WeightPair]:
        """Pairs the weights by name, then by value, and the rest by their order if that leaves no choice."""
        unpaired: list[tuple[Node, QuantizedWeight]] = []
        for holder in self.graph.nodes:
            weight = self.graph.semantics.quantized_weight(self.graph, holder)
            if weight is None or weight.steps.squeeze().ndim < 2:  # a bias takes in whatever was folded
                continue
            candidates = self._candidates(weight)
            named = self._by_name(holder, weight, candidates) if self._is_one_format else None
            for name in [named] if named else candidates:
                pair = self._pair(holder, weight, name)
                if named or pair.steps_off <= self.allowed_steps:
                    del self._free[name]
                    yield pair
                    break
            else:
                unpaired.append((holder, weight))
        for size in dict.fromkeys(weight.steps.size for _, weight in unpaired):
            own = [(holder, weight) for holder, weight in unpaired if weight.steps.size == size]
            left = [name for name in self._candidates(own[0][1]) if self._free[name].has(Trait.MULTIPLIES)]
            if len(left) == len(own):
                yield from (self._pair(holder, weight, name) for (holder, weight), name in zip(own, left))
            else:
                self.unpaired += [weight.name for _, weight in own]


def _is_a_layer(graph: Graph, node: Node) -> bool:
    return node.has(Trait.MULTIPLIES) or graph.semantics.quantized_weight(graph, node) is not None


def _next_steps(graph: Graph, node: Node) -> Iterator[Node]:
    """The first nodes that compute with a node's result, past those that only scale, move or requantize it."""
    for reader in graph.consumers.get(node.outputs[0], ()):
        if reader.has(_PASSES_VALUES_ON) and not reader.has(Trait.NORMALIZES_BY_CONSTANTS):
            yield from _next_steps(graph, reader)
        elif not (reader.has(Trait.READS_SHAPE) or _is_a_layer(graph, reader)):
            yield reader


def _stored(graph: Graph, name: str) -> str:
    while (node := graph.producers.get(name)) and node.inputs and node.has(_PASSES_VALUES_ON):
        name = node.inputs[0]
    return name


def _may_add_a_bias(graph: Graph, pair: WeightPair) -> bool:
    """Any numbers other than 0 that the layer or its next steps hold count, apart from its weight and its scales."""
    own = [name for name in pair.node.inputs[1:] if _stored(graph, name) != pair.weight.name]
    if pair.node is pair.holder:  # it takes the integers themselves, and their scales beside them
        own = [name for name in own if graph.dtypes.get(name) == "int32"]
    for name in (*own, *(name for node in _next_steps(graph, pair.node) for name in node.inputs)):
        stored = _stored(graph, name)
        if stored in graph.constants and graph.constants[stored].read().any():
            return True
        if stored in graph.producers and not graph.producers[stored].inputs:  # a constant in a node of its own
            return True
    return False


def _largest_bias(original: Side, layer: Node) -> float:
    readers = original.graph.consumers.get(layer.outputs[0], ())
    adds = [node for node in readers if node.has(Trait.ROUNDS_ONCE) and not node.has(_PASSES_VALUES_ON)]
    statics = [name for node in (layer, *adds) for name in node.inputs if name in original.static]
    vectors = [name for name in statics if original.graph.is_float(name) and len(original.static_shape(name)) == 1]
    return max((float(np.abs(original.static_value(name)).max(initial=0)) for name in vectors), default=0.0)


def has_lost_its_bias(pair: WeightPair, graph: Graph, original: Side, least_share: float) -> bool:
    """A bias below `least_share` of the layer's largest result may rightly round to 0."""
    result = original.trace.summaries.get(pair.counterpart.outputs[0])
    if result is None or not pair.counterpart.has(Trait.MULTIPLIES) or _may_add_a_bias(graph, pair):
        return False
    return _largest_bias(original, pair.counterpart) > least_share * result.largest
