"""Runs the two pieces of a region on the same values, and says whether they differ by more than rounding."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from ...core import dtypes
from ...core.exact import Exact
from ...core.numerics import HUGE, magnitudes, relative_error, rms
from ...core.tensor import Array
from ...graphs import cutting
from ...graphs.graph import Graph, InputsRejected, Node, NoReference, Trait
from ...graphs.values import is_array, is_float, widened_array
from ...judge.elements import distance
from ...oracle.allowances import Budget
from ...oracle.choices import where_they_differ
from ...oracle.interpreter import Hooks, Interpreter, Values
from ..quantization import LOST_BIAS
from .constants import ConstantPair
from .probing import Probe
from .readings import (
    ConversionNoise,
    GuardingOnlyEmptyRows,
    NotingBranches,
    OnlyDefinedIntegers,
    SpreadingNan,
    Unrounded,
    Unsaturated,
    WithoutCasts,
)
from .regions import GraphPair, Piece, Region, Side

_HIDDEN = -1e38
"""A mask hides a score as well by float32's lowest number as by -inf."""
_PLAINLY_WRONG = 4
"""An error of so many allowances, both taken as root mean squares, needs no budget to be called wrong."""
_BEYOND_MORE_RUNS = 1000
"""More noisy runs can excuse an error of so many allowances only where a decision tips."""


@dataclass(frozen=True)
class Difference:
    probe: Probe
    used: float
    """The largest error as a share of its allowance."""
    error: float
    """The root mean square error, relative to the original's value."""
    expected: Exact | None = None
    message: str = ""
    """What is plainly wrong with the converted piece's value, if anything is."""
    cause: str = ""
    """The change, if the way in which it was found already tells."""
    loses_a_number: bool = False
    """Whether it gives NaN or infinity where the original is finite."""

    def rules_out(self, got: Array, exact: Array) -> bool:
        """Whether two other values of the tensor are so far apart that no budget need be drawn for them."""
        if self.message or self.expected is None or not is_float(self.expected.value):
            return False
        allowed = rms(self.expected.scale) / (rms(self.expected.value) or 1.0)
        return relative_error(got, exact) > _PLAINLY_WRONG * allowed


@dataclass(frozen=True)
class _Runnable:
    """A piece with the values of its static tensors."""

    piece: Piece
    sources: Mapping[str, str]
    """The original's tensor for each of its inputs."""
    statics: Mapping[str, Array]

    def run(self, values: Values, hooks: Hooks | None = None) -> Array:
        """The value of the piece's target. Raises `NoReference`."""
        piece, interpreter = self.piece, Interpreter(self.piece.side.graph, hooks or Unsaturated())
        inputs = {name: values[original] for name, original in self.sources.items() if original in values}
        value = interpreter.run({**inputs, **self.statics}, piece.nodes, [piece.target]).get(piece.target)
        if not is_array(value):
            raise next(iter(interpreter.failures.values()), NoReference("its result is not a tensor"))
        return widened_array(value)

    def noisy(self, values: Values, noise: ConversionNoise, rounded: Collection[str]) -> Array:
        """`rounded` are the static tensors that the conversion may have rounded."""
        side, statics = self.piece.side, dict(self.statics)
        for name in rounded:
            dtype = side.precision(name) if is_float(statics[name]) else side.graph.dtypes[name]
            statics[name] = noise.unrounded(statics[name], dtype)
        folded = {name: _as_folded(side, name, value, noise) for name, value in statics.items()}
        return replace(self, statics=folded).run(values, noise)

    @property
    def numbers(self) -> dict[str, float]:
        return {
            name: float(value.item()) for name, value in self.statics.items() if value.size == 1 and is_float(value)
        }


def _as_folded(side: Side, name: str, value: Array, noise: ConversionNoise) -> Array:
    """A static tensor that takes arithmetic to compute is moved as an optimizer's own rounding may move it."""
    nodes = cutting.ancestors(side.graph, [name])
    if is_float(value) and not all(node.has(Trait.MOVES | Trait.CASTS) for node in nodes):
        exact = Interpreter(side.graph, WithoutCasts()).run({}, nodes, [name]).get(name)
        noisy = Interpreter(side.graph, noise).run({}, nodes, [name]).get(name)
        if is_array(exact) and is_array(noisy) and noisy.shape == value.shape:
            with np.errstate(invalid="ignore"):
                return np.asarray(value + np.nan_to_num(noisy - exact, posinf=0.0, neginf=0.0))
    return value


def _largest_share(error: Array, allowance: Array) -> float:
    with np.errstate(over="ignore"):
        return min(float((error / allowance).max()), HUGE)


def _scalar_names(piece: Piece) -> list[str]:
    return [name for name in piece.statics if piece.side.static_size(name) == 1]


def _decides(graph: Graph, node: Node) -> bool:
    """Whether a small error in a float can move the node's result by a whole step."""
    if node.bodies or node.has(Trait.STEPS | Trait.QUANTIZES):
        return True
    reads_floats = any(map(graph.is_float, node.reads)) and not node.has(Trait.READS_SHAPE)
    return reads_floats and not all(map(graph.is_float, node.writes))


class RegionRunner:
    """Runs the pieces of one region. `replaced` has other values for some of the converted piece's static tensors."""

    def __init__(self, pair: GraphPair, region: Region, replaced: Mapping[str, Array] | None = None) -> None:
        self.pair = pair
        self.region = region
        self.limits = pair.limits
        self.replaced = replaced or {}

    @cached_property
    def restorable(self) -> Mapping[str, ConstantPair]:
        """The converted piece's constants whose rounding or clamping can be undone, since their originals are known."""
        region, pair = self.region, self.pair
        if region.matching:
            return {name: one for name, one in region.matching.constants.items() if one.is_mostly_kept}
        scalars, originals = _scalar_names(region.converted), _scalar_names(region.original)
        candidates = ((name, pair.constant_pair(name, original)) for name in scalars for original in originals)
        return {name: one for name, one in candidates if one.is_clamped}

    @property
    def _is_quantized(self) -> bool:
        return self.region.converted.has(Trait.QUANTIZES | Trait.DEQUANTIZES)

    @cached_property
    def _converted(self) -> _Runnable:
        piece = self.region.converted
        statics = {name: piece.side.static_value(name) for name in piece.statics}
        restored = {name: one.restored() for name, one in self.restorable.items()}
        return _Runnable(piece, self.region.pairs, {**statics, **restored, **self.replaced})

    @cached_property
    def _original(self) -> _Runnable:
        piece = self.region.original
        statics = {name: piece.side.static_value(name) for name in piece.statics}
        return _Runnable(piece, {name: name for name in piece.inputs}, statics)

    def _converted_on(self, probe: Probe) -> Array:
        """The exporter's guard in attention is judged on the inputs' NaN only: a probe can spoil a query alone."""
        spares_the_guard = probe.name and probe.has_specials and self.region.original.has(Trait.ZEROES_EMPTY_ROWS)
        return self._converted.run(probe.values, GuardingOnlyEmptyRows() if spares_the_guard else None)

    def branches(self, values: Values) -> list[bool]:
        """The branches that the converted piece takes on these values."""
        hooks = NotingBranches()
        with suppress(NoReference):
            self._converted.run(values, hooks)
        return hooks.taken

    def changed_bias(self, own: Probe) -> Difference | None:
        """A bias can be smaller than the steps of its quantizers. It is all that is left where the inputs are zeros.

        A quantizer may move a bias to make up for the weights' errors, so it counts only if it adds to the real error.
        """
        zeros = {name: np.zeros_like(x) if is_array(x) and is_float(x) else x for name, x in own.values.items()}
        try:
            bias, exact = self._original.run(zeros), self._original.run(own.values)
            got_bias, got = (self._converted.run(one, Unrounded()) for one in (zeros, own.values))
        except NoReference:
            return None
        have_one_shape = bias.shape == exact.shape == got_bias.shape == got.shape
        if not (have_one_shape and is_float(bias) and bias.any()):
            return None
        with np.errstate(all="ignore"):
            change, errors = got_bias - bias, got - exact
            factor = float(np.vdot(got_bias, bias) / np.vdot(bias, bias))
            share_that_shows = min(
                np.vdot(errors, change) / np.vdot(change, change), rms(change) / (rms(errors) or 1.0)
            )
        used = abs(factor - 1) / self.limits.quantization_loss
        if not (used > 1 and share_that_shows > self.limits.bias_shows):
            return None
        cause = f"its bias is {factor:.2g} times the reference's" if got_bias.any() else LOST_BIAS
        return Difference(own, min(used, HUGE), relative_error(got, exact), cause=cause)

    def _not_shared(self, runnable: _Runnable) -> list[str]:
        """Its static tensors, without the single numbers that both pieces hold: those were not rounded on the way."""
        shared = set(self._converted.numbers.values()) & set(self._original.numbers.values())
        numbers = runnable.numbers
        return [name for name in runnable.statics if numbers.get(name) not in shared]

    def _budget(self, values: Values, got: Array, exact: Array) -> Budget:
        """The noise of both pieces, laid on the original's value."""
        converted, original = self._converted, self._original
        noise, target = self.pair.new_noise(), self.region.original.target
        rounded = [name for name in self._not_shared(converted) if name in self.replaced or name not in self.restorable]
        floats = [name for name in self._not_shared(original) if is_float(original.statics[name])]

        def run() -> Values:
            try:
                noisy = converted.noisy(values, noise, rounded)
                noisy_original = original.noisy(values, noise, () if self.region.matching else floats)
            except NoReference:
                return {}
            if noisy.shape != got.shape or noisy_original.shape != exact.shape:
                return {}
            if is_float(exact):
                with np.errstate(all="ignore"):
                    return {target: np.asarray(noisy_original + (noisy - got))}
            rounding_closes_the_gap = (noisy == exact) | (noisy_original == got)
            return {target: np.where(rounding_closes_the_gap, got, exact)}

        return Budget(self.pair.original.graph, {target: exact}, noise, run, is_rough=True)

    def on(self, probe: Probe) -> Difference | None:
        """Raises `NoReference` if the two cannot be compared on these values."""
        hooks = OnlyDefinedIntegers() if probe.name or probe.carries_nan else Unsaturated()
        exact = self._original.run(probe.values, hooks)
        try:
            got = self._converted_on(probe)
        except InputsRejected as error:
            return Difference(probe, HUGE, 1.0, message=f"it fails on values that the reference takes: {error}")
        if got.shape != exact.shape:
            message = f"its result has the shape {list(got.shape)}, and the reference's {list(exact.shape)}"
            return Difference(probe, HUGE, 1.0, message=message)
        return self._between(probe, got, exact)

    def _between(self, probe: Probe, got: Array, exact: Array) -> Difference | None:
        if np.array_equal(got, exact):
            return None
        if not is_float(exact):
            return self._between_integers(probe, got, exact)
        return self._between_floats(probe, dtypes.cast(got, "float64"), exact)

    def resolves(self, known: Difference, has_its_original: bool) -> bool:
        """Whether these pieces, of which one is changed on a guess, agree where the unchanged ones differ."""
        probe = known.probe
        try:
            got = self._converted_on(probe)
            exact = known.expected.value if has_its_original and known.expected else self._original.run(probe.values)
            return got.shape == exact.shape and not known.rules_out(got, exact) and not self._between(probe, got, exact)
        except NoReference:
            return False

    def _between_integers(self, probe: Probe, got: Array, exact: Array) -> Difference | None:
        budget = self._budget(probe.values, got, exact)
        budget.look_closest()
        is_wrong = got != exact
        for other in budget.other_integers(self.region.original.target):
            is_wrong &= got != other
        return Difference(probe, HUGE, relative_error(got, exact), Exact(exact)) if is_wrong.any() else None

    def _truly_reached(self, probe: Probe) -> Array:
        """Where the original's result changes with the numbers that stand in for the probe's NaN and infinities."""
        rng = np.random.default_rng(0)

        def with_numbers(low: float, high: float) -> Array:
            floats = {name: x for name, x in probe.values.items() if is_float(x)}
            filled = {name: np.where(np.isfinite(x), x, rng.uniform(low, high, x.shape)) for name, x in floats.items()}
            return self._original.run({**probe.values, **filled})

        results = [with_numbers(*bounds) for bounds in ((0, 1), (1, 10), (-10, 0))]
        return np.asarray(np.ptp(results, axis=0) > self.limits.slight_error * np.abs(results).max(axis=0))

    def _left_to_zero_weights(self, probe: Probe, got: Array) -> Array:
        """Where one kernel may give NaN and another a number, since the result only takes in a NaN times zero."""
        unreached = ~self._truly_reached(probe)
        if not (probe.carries_nan and self.region.original.has(Trait.MAY_SKIP_ZEROS)):
            return unreached
        widest = self._original.run(probe.values, SpreadingNan())
        return np.asarray(unreached & (np.isnan(widest) | ~np.isnan(got)))

    def _is_compared(self, probe: Probe, got: Array, exact: Array) -> Array:
        are_finite = np.isfinite(exact) & np.isfinite(got)
        may_skip_zeros = any(piece.has(Trait.MAY_SKIP_ZEROS) for piece in (self.region.converted, self.region.original))
        # An infinity becomes NaN if it meets a NaN or a weight of zero, or if a grid is fitted to it.
        meets_one = probe.has_nan or self.region.converted.has(Trait.MULTIPLIES)
        may_be_nan = (np.isinf(exact) & meets_one) | may_skip_zeros | self._is_quantized
        specials = probe.binding_specials(got, exact, may_be_nan) & ~are_finite
        if may_skip_zeros and probe.has_specials and (specials & where_they_differ(got, exact)).any():
            specials &= ~self._left_to_zero_weights(probe, got)
        return np.asarray(are_finite | specials)

    def _between_floats(self, probe: Probe, got: Array, exact: Array) -> Difference | None:
        got = np.where((got < _HIDDEN) & (exact < _HIDDEN), exact, got)
        is_compared = self._is_compared(probe, got, exact)
        if not is_compared.any():
            raise NoReference("the reference gives no number there")
        error = np.where(is_compared, distance(got, exact, "float64"), 0.0)
        size = magnitudes(exact)
        floor = self.limits.change_rtol * (size + np.median(size)) + dtypes.limits("float32").smallest_normal
        if (error <= floor).all():
            return None
        relative = relative_error(got, exact)
        if self._is_quantized and relative > self.limits.quantization_loss and size.any():
            message = f"it is off by {relative:.0%} of its size, so hardly anything is left of it"
            return Difference(probe, relative / self.limits.quantization_loss, relative, Exact(exact, floor), message)
        allowance = self._allowance(self._budget(probe.values, got, exact), error, floor)
        used = _largest_share(error, allowance)
        if used <= 1:
            return None
        loses_a_number = bool((is_compared & np.isfinite(exact) & ~np.isfinite(got)).any())
        return Difference(probe, used, relative, Exact(exact, allowance), loses_a_number=loses_a_number)

    def _has_decisions(self) -> bool:
        pieces = self.region.converted, self.region.original
        return any(_decides(piece.side.graph, node) for piece in pieces for node in piece.nodes)

    def _allowance(self, budget: Budget, error: Array, floor: Array) -> Array:
        """The allowance from as few noisy runs as settle the matter, since a region can be most of a model."""

        def so_far() -> Array:
            return np.asarray(floor + budget.allowance(self.region.original.target))

        rough = _largest_share(error, so_far())
        if rough <= budget.safe_share or (rough > _BEYOND_MORE_RUNS and not self._has_decisions()):
            return so_far()
        budget.refine()
        while budget.look_closer(budget.is_a_near_miss(int(np.count_nonzero(error > so_far())), error.size)):
            pass
        return so_far()
