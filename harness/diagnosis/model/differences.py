"""Runs the two pieces of a region on the same values, and says whether they differ by more than rounding."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from ...core import dtypes
from ...core.exact import Exact, relative_error, sizes
from ...core.tensor import Array
from ...core.tolerance import ModelLimits
from ...graphs.graph import Graph, InputsRejected, Node, NoReference
from ...graphs.pairing import is_transparent
from ...graphs.values import is_array, is_float, widened_array
from ...judging.elements import distance
from ...oracle.allowances import Budget
from ...oracle.interpreter import Hooks, Interpreter, Values
from ...oracle.noise import Noise, ToleranceOf, before_rounding
from .constants import ConstantPair
from .probing import Probe
from .regions import GraphPair, Piece, Region, Side, WithoutCasts

HUGE = 1e9
"""The share of its allowance that an error counts for if no allowance could hold it."""
_LARGEST_JITTERED = 1 << 20
_QUANTIZED = ("int8", "uint8", "int16")
_NEAR_MISS_SHARE = 0.25
_FEW_ELEMENTS = 64


class _ConversionNoise(Noise):
    """The rounding that a converter itself does: it folds constants in float32, and it quantizes."""

    def computes_in(self, dtype: str) -> str:
        return "float32"

    def quantizer_steps(self, graph: Graph, node: Node) -> float:
        return self.limits.quantizer_steps

    def passes_through(self, graph: Graph, node: Node) -> bool:
        return is_transparent(graph, node)

    def constant(self, graph: Graph, name: str) -> Array:
        return self.unrounded(super().constant(graph, name), graph.dtypes[name])

    def unrounded(self, value: Array, dtype: str) -> Array:
        """A value that a constant may have had before it was stored in this dtype."""
        if dtype in _QUANTIZED and value.ndim > 1:
            return np.asarray(widened_array(value) + self.rng.choice([-1, 0, 0, 0, 0, 0, 0, 1], value.shape))
        # For a large float32 weight, the noise of its product covers this.
        is_worth_it = dtype in dtypes.HALVES or value.size <= _LARGEST_JITTERED
        return before_rounding(value, dtype, self.rng) if is_float(value) and is_worth_it else value


@dataclass(frozen=True)
class Difference:
    probe: Probe
    used: float
    """The largest error as a share of its allowance."""
    error: float
    """The root mean square error, relative to the original's value."""
    expected: Exact | None = None
    message: str = ""
    """Why the converted piece gives no comparable value, if it gives none."""


def _run(side: Side, piece: Piece, values: Values, hooks: Hooks) -> Array:
    """Raises `NoReference`."""
    interpreter = Interpreter(side.graph, hooks)
    value = interpreter.run(values, piece.nodes, [piece.target]).get(piece.target)
    if not is_array(value):
        raise next(iter(interpreter.failures.values()), NoReference("its result is not a tensor"))
    return widened_array(value)


class Contrast:
    """One region. `replaced` has other values for some of the converted piece's static tensors."""

    def __init__(
        self,
        pair: GraphPair,
        region: Region,
        limits: ModelLimits,
        tolerance_of: ToleranceOf,
        replaced: Mapping[str, Array] | None = None,
    ) -> None:
        self.pair = pair
        self.region = region
        self.limits = limits
        self.tolerance_of = tolerance_of
        self.replaced = replaced or {}

    @cached_property
    def restorable(self) -> Mapping[str, ConstantPair]:
        """The converted piece's constants whose rounding or clamping can be undone, since their originals are known."""
        region, pair = self.region, self.pair
        if region.likeness:
            return {name: one for name, one in region.likeness.constants.items() if one.is_mostly_honest}
        scalars = [
            [name for name in piece.statics if side.static_value(name).size == 1]
            for side, piece in ((pair.converted, region.converted), (pair.original, region.original))
        ]
        candidates = ((name, pair.constant_pair(name, original)) for name in scalars[0] for original in scalars[1])
        return {name: one for name, one in candidates if one.is_clamped}

    @cached_property
    def _statics(self) -> Mapping[str, Array]:
        side = self.pair.converted
        statics = {name: side.static_value(name) for name in self.region.converted.statics}
        return statics | {name: one.restored() for name, one in self.restorable.items()} | dict(self.replaced)

    @cached_property
    def _original_statics(self) -> Mapping[str, Array]:
        return {name: self.pair.original.static_value(name) for name in self.region.original.statics}

    def converted(self, values: Values, noise: _ConversionNoise | None = None) -> Array:
        side, statics = self.pair.converted, dict(self._statics)
        for name in statics.keys() - (self.restorable.keys() - self.replaced.keys()) if noise else ():
            dtype = side.precision(name) if is_float(statics[name]) else side.graph.dtypes[name]
            statics[name] = noise.unrounded(statics[name], dtype) if noise else statics[name]
        inputs = {name: values[original] for name, original in self.region.pairs.items() if original in values}
        return _run(side, self.region.converted, {**inputs, **statics}, noise or WithoutCasts())

    def _original(self, values: Values, noise: _ConversionNoise | None = None) -> Array:
        side, statics = self.pair.original, dict(self._original_statics)
        if noise and not self.region.likeness:
            statics |= {name: noise.unrounded(x, side.precision(name)) for name, x in statics.items() if is_float(x)}
        inputs = {name: values[name] for name in self.region.original.inputs if name in values}
        return _run(side, self.region.original, {**inputs, **statics}, noise or WithoutCasts())

    def _budget(self, values: Values, got: Array, exact: Array) -> Budget:
        """The noise of both pieces, laid on the original's value."""
        noise = _ConversionNoise(self.limits, self.tolerance_of)

        def run() -> Values:
            try:
                noisy, noisy_original = self.converted(values, noise), self._original(values, noise)
            except NoReference:
                return {}
            if noisy.shape != got.shape or noisy_original.shape != exact.shape:
                return {}
            if not is_float(exact):
                return {"": np.where((noisy == exact) | (noisy_original == got), got, exact)}
            with np.errstate(all="ignore"):
                return {"": np.asarray(noisy_original + (noisy - got))}

        return Budget({"": exact}, noise, run)

    def on(self, probe: Probe) -> Difference | None:
        """Raises `NoReference` if the two cannot be compared on these values."""
        exact = self._original(probe.values)
        try:
            got = self.converted(probe.values)
        except InputsRejected as error:
            return Difference(probe, HUGE, 1.0, message=f"it fails on values that the reference takes: {error}")
        if got.shape != exact.shape:
            message = f"its result has the shape {list(got.shape)}, and the reference's {list(exact.shape)}"
            return Difference(probe, HUGE, 1.0, message=message)
        if np.array_equal(got, exact):
            return None
        if not is_float(exact):
            return self._between_integers(probe, got, exact)
        return self._between_floats(probe, dtypes.cast(got, "float64"), exact)

    def _between_integers(self, probe: Probe, got: Array, exact: Array) -> Difference | None:
        budget = self._budget(probe.values, got, exact)
        budget.look_closer()
        is_wrong = got != exact
        for other in budget.deviations[""].other_integers:
            is_wrong &= got != other
        return Difference(probe, HUGE, relative_error(got, exact), Exact(exact)) if is_wrong.any() else None

    def _between_floats(self, probe: Probe, got: Array, exact: Array) -> Difference | None:
        counts = ~np.isnan(exact) if probe.is_mild else np.isfinite(exact) & np.isfinite(got)
        if not counts.any():
            raise NoReference("the reference gives no number there")
        error = np.where(counts, distance(got, exact, "float64"), 0.0)
        size = sizes(exact)
        floor = self.limits.change_rtol * (size + np.median(size)) + dtypes.limits("float32").smallest_normal
        if (error <= floor).all():
            return None
        budget = self._budget(probe.values, got, exact)
        allowance = floor + budget.deviations[""].allowance(self.limits.spreads)
        share = np.mean(error > allowance)
        if share and (share <= _NEAR_MISS_SHARE or error.size <= _FEW_ELEMENTS) and budget.look_closer():
            allowance = floor + budget.deviations[""].allowance(self.limits.spreads)
        with np.errstate(over="ignore"):
            used = min(float((error / allowance).max()), HUGE)
        return Difference(probe, used, relative_error(got, exact), Exact(exact, allowance)) if used > 1 else None
