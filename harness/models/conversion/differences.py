"""Runs the two pieces of a region on the same values, and says whether they differ by more than rounding."""

from __future__ import annotations

import math
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from ...core import dtypes
from ...core.exact import Exact
from ...core.numerics import HUGE, magnitudes, relative_error, rms
from ...core.tensor import Array
from ...core.tolerance import ModelLimits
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
    NewNoise,
    NotingBranches,
    OnlyDefinedIntegers,
    SpreadingNan,
    Unrounded,
    Unsaturated,
)
from .regions import GraphPair, Piece, Region, Side, WithoutCasts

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


def _run(side: Side, piece: Piece, values: Values, hooks: Hooks) -> Array:
    """The value of the piece's target. Raises `NoReference`."""
    interpreter = Interpreter(side.graph, hooks)
    value = interpreter.run(values, piece.nodes, [piece.target]).get(piece.target)
    if not is_array(value):
        raise next(iter(interpreter.failures.values()), NoReference("its result is not a tensor"))
    return widened_array(value)


def _largest_share(error: Array, allowance: Array) -> float:
    with np.errstate(over="ignore"):
        return min(float((error / allowance).max()), HUGE)


def _scalar_names(side: Side, piece: Piece) -> list[str]:
    return [name for name in piece.statics if math.prod(side.static_shape(name)) == 1]


def _float_scalars(statics: Mapping[str, Array]) -> set[float]:
    return {float(value.item()) for value in statics.values() if value.size == 1 and is_float(value)}


def _decides(graph: Graph, node: Node) -> bool:
    """Whether a small error in a float can move the node's result by a whole step."""
    if node.bodies or node.has(Trait.STEPS | Trait.QUANTIZES):
        return True
    reads_floats = any(map(graph.is_float, node.reads)) and not node.has(Trait.READS_SHAPE)
    return reads_floats and not all(map(graph.is_float, node.writes))


class RegionRunner:
    """Runs the pieces of one region. `replaced` has other values for some of the converted piece's static tensors."""

    def __init__(
        self,
        pair: GraphPair,
        region: Region,
        limits: ModelLimits,
        new_noise: NewNoise,
        replaced: Mapping[str, Array] | None = None,
    ) -> None:
        self.pair = pair
        self.region = region
        self.limits = limits
        self.new_noise = new_noise
        self.replaced = replaced or {}

    @cached_property
    def restorable(self) -> Mapping[str, ConstantPair]:
        """The converted piece's constants whose rounding or clamping can be undone, since their originals are known."""
        region, pair = self.region, self.pair
        if region.matching:
            return {name: one for name, one in region.matching.constants.items() if one.is_mostly_kept}
        scalars = _scalar_names(pair.converted, region.converted)
        originals = _scalar_names(pair.original, region.original)
        candidates = ((name, pair.constant_pair(name, original)) for name in scalars for original in originals)
        return {name: one for name, one in candidates if one.is_clamped}

    @property
    def _is_quantized(self) -> bool:
        return self.region.converted.has(Trait.QUANTIZES | Trait.DEQUANTIZES)

    @cached_property
    def _statics(self) -> Mapping[str, Array]:
        side = self.pair.converted
        statics = {name: side.static_value(name) for name in self.region.converted.statics}
        return statics | {name: one.restored() for name, one in self.restorable.items()} | dict(self.replaced)

    @cached_property
    def _original_statics(self) -> Mapping[str, Array]:
        return {name: self.pair.original.static_value(name) for name in self.region.original.statics}

    @cached_property
    def _shared_numbers(self) -> set[float]:
        """The single numbers that both pieces hold, and that therefore were not rounded on the way."""
        return _float_scalars(self._statics) & _float_scalars(self._original_statics)

    def _unrounded(self, side: Side, statics: Mapping[str, Array], noise: ConversionNoise) -> dict[str, Array]:
        return {
            name: noise.unrounded(value, side.precision(name) if is_float(value) else side.graph.dtypes[name])
            for name, value in statics.items()
            if not (value.size == 1 and is_float(value) and float(value.item()) in self._shared_numbers)
        }

    def _folding_errors(self, side: Side, statics: Mapping[str, Array], noise: ConversionNoise) -> dict[str, Array]:
        """The static tensors that take arithmetic to compute, each moved as an optimizer's own rounding may move it."""
        moved = {}
        for name, value in statics.items():
            nodes = cutting.ancestors(side.graph, [name])
            if is_float(value) and not all(node.has(Trait.MOVES | Trait.CASTS) for node in nodes):
                exact = Interpreter(side.graph, WithoutCasts()).run({}, nodes, [name]).get(name)
                noisy = Interpreter(side.graph, noise).run({}, nodes, [name]).get(name)
                if is_array(exact) and is_array(noisy) and noisy.shape == value.shape:
                    with np.errstate(invalid="ignore"):
                        moved[name] = np.asarray(value + np.nan_to_num(noisy - exact, posinf=0.0, neginf=0.0))
        return moved

    def converted(self, values: Values, noise: ConversionNoise | None = None) -> Array:
        side, statics = self.pair.converted, dict(self._statics)
        if noise:
            restored = self.restorable.keys() - self.replaced.keys()
            statics |= self._unrounded(side, {name: statics[name] for name in statics if name not in restored}, noise)
            statics |= self._folding_errors(side, statics, noise)
        return self._converted_with(values, statics, noise or Unsaturated())

    def _converted_on(self, probe: Probe) -> Array:
        """The exporter's guard in attention is judged on the inputs' NaN only: a probe can spoil a query alone."""
        if probe.name and probe.has_specials and self.region.original.has(Trait.ZEROES_EMPTY_ROWS):
            return self._converted_with(probe.values, self._statics, GuardingOnlyEmptyRows())
        return self.converted(probe.values)

    def _converted_with(self, values: Values, statics: Mapping[str, Array], hooks: Hooks) -> Array:
        inputs = {name: values[original] for name, original in self.region.pairs.items() if original in values}
        return _run(self.pair.converted, self.region.converted, {**inputs, **statics}, hooks)

    def branches(self, values: Values) -> list[bool]:
        """The branches that the converted piece takes on these values."""
        hooks = NotingBranches()
        with suppress(NoReference):
            self._converted_with(values, self._statics, hooks)
        return hooks.taken

    def changed_bias(self, own: Probe) -> Difference | None:
        """A bias can be smaller than the steps of its quantizers. It is all that is left where the inputs are zeros.

        A quantizer may move a bias to make up for the weights' errors, so it counts only if it adds to the real error.
        """
        zeros = {name: np.zeros_like(x) if is_array(x) and is_float(x) else x for name, x in own.values.items()}
        try:
            bias, exact = self._original(zeros), self._original(own.values)
            got_bias, got = (self._converted_with(one, self._statics, Unrounded()) for one in (zeros, own.values))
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

    def _original(self, values: Values, noise: ConversionNoise | None = None) -> Array:
        side, statics = self.pair.original, dict(self._original_statics)
        if noise and not self.region.matching:
            statics |= self._unrounded(side, {name: x for name, x in statics.items() if is_float(x)}, noise)
        if noise:
            statics |= self._folding_errors(side, statics, noise)
        return self._original_with(values, statics, noise or Unsaturated())

    def _original_with(self, values: Values, statics: Mapping[str, Array], hooks: Hooks) -> Array:
        inputs = {name: values[name] for name in self.region.original.inputs if name in values}
        return _run(self.pair.original, self.region.original, {**inputs, **statics}, hooks)

    def _budget(self, values: Values, got: Array, exact: Array) -> Budget:
        """The noise of both pieces, laid on the original's value."""
        noise = self.new_noise()
        target = self.region.original.target

        def run() -> Values:
            try:
                noisy, noisy_original = self.converted(values, noise), self._original(values, noise)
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
        exact = self._original_with(probe.values, self._original_statics, hooks)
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
        try:
            got = self._converted_on(known.probe)
            exact = known.expected.value if has_its_original and known.expected else self._original(known.probe.values)
            return (
                got.shape == exact.shape
                and not known.rules_out(got, exact)
                and not self._between(known.probe, got, exact)
            )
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
            return self._original({**probe.values, **filled})

        results = [with_numbers(*bounds) for bounds in ((0, 1), (1, 10), (-10, 0))]
        return np.asarray(np.ptp(results, axis=0) > self.limits.slight_error * np.abs(results).max(axis=0))

    def _left_to_zero_weights(self, probe: Probe, got: Array) -> Array:
        """Where one kernel may give NaN and another a number, since the result only takes in a NaN times zero."""
        unreached = ~self._truly_reached(probe)
        if not (probe.carries_nan and self.region.original.has(Trait.MAY_SKIP_ZEROS)):
            return unreached
        widest = self._original_with(probe.values, self._original_statics, SpreadingNan())
        return np.asarray(unreached & (np.isnan(widest) | ~np.isnan(got)))

    def _is_compared(self, probe: Probe, got: Array, exact: Array) -> Array:
        are_finite = np.isfinite(exact) & np.isfinite(got)
        may_skip_zeros = any(piece.has(Trait.MAY_SKIP_ZEROS) for _, piece in self.pair.sides_of(self.region))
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
        sides = self.pair.sides_of(self.region)
        return any(_decides(side.graph, node) for side, piece in sides for node in piece.nodes)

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
