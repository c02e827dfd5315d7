"""The exact outputs of a torch function, with allowances from runs that round at random."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from ...core import dtypes
from ...core.arithmetic import Arithmetic, eps_of
from ...core.errors import OutsideDomain
from ...core.exact import INDEX, Exact, Leeway
from ...core.numerics import magnitudes
from ...core.tensor import Array
from ...core.tolerance import SubjectLimits
from ...graphs.aten.program import Program, Untraceable, is_inexact, real_dtype
from ...graphs.aten.steps import OtherPath
from ...graphs.graph import NoReference
from ...worker.torch_calls import real_view
from ..allowances import Deviations, NoisyRuns
from ..interpreter import Hooks
from ..rounded import Rounded
from .fusing import FusingNoise
from .meant_casts import with_meant_casts
from .overflows import Overflows
from .picks import pick_of
from .rerun import NOT_RERUN, Rerun


def _shift(deviations: Deviations, other: Tensor) -> float:
    """A run's mean error as a share of the values. It is positive away from zero."""
    exact = deviations.exact.nan_to_num(0.0, 0.0, 0.0)
    return float((deviations.of(other) * exact.sign()).sum()) / (float(exact.abs().sum()) or 1.0)


def _numpy(tensor: Tensor) -> Array:
    return dtypes.widen(tensor.numpy(force=True))


def _ranked_label(label: str) -> str:
    return f"values behind {label}"


class Derivation(NoisyRuns):
    """A program's exact outputs and their allowances. Each element keeps its own spread."""

    def __init__(
        self,
        program: Program,
        limits: SubjectLimits,
        arithmetic: Arithmetic,
        refuses_overflows: bool = True,
        through_one: Collection[str] = (),
    ) -> None:
        """Without `refuses_overflows`, only the elements that an overflow on the way spoils are left open.

        `through_one` names the ops that may err by ulps of 1 where their results are near 0.
        """
        if any(isinstance(call.number, (float, complex)) and call.rounded for call in program.calls):
            raise Untraceable("it takes a computed number out of a tensor, as item() does; keep it a tensor")
        self.program = program = with_meant_casts(program)
        self.limits = limits.kernels
        self.runs = 0
        self.has_other_paths = False
        """Whether rounding can send the function down a path that was not recorded."""
        integers = {label: slot for label, slot in program.outputs.items() if not is_inexact(slot.dtype)}
        self._picks = {label: pick for label, slot in integers.items() if (pick := pick_of(program, slot))}
        ranked = {_ranked_label(label): pick.ranked for label, pick in self._picks.items()}
        self._rerun = Rerun(replace(program, outputs={**program.outputs, **ranked}))
        overflows = Overflows(arithmetic)
        exact = self._outputs(overflows)
        overflowed = self._outputs(Overflows(arithmetic, are_real=True)) if overflows.has_seen_one else exact
        self._by_overflows = {} if overflowed is exact else self._left_by_overflows(exact, overflowed)
        if refuses_overflows:
            self._check_range(exact, overflowed)
        noise = FusingNoise(self._rerun.graph, limits, arithmetic, through_one)
        super().__init__(exact, noise, self._noisy_outputs, self._rounded_outputs, self.limits)
        halves = [label for label, slot in program.outputs.items() if real_dtype(slot) in dtypes.HALVES]
        self._shifts: dict[str, list[float]] = {label: [] for label in halves}
        self._control_shifts: dict[str, float] = {}
        self.values = {label: _numpy(exact[label]) for label in program.outputs}

    def _outputs(self, hooks: Hooks) -> dict[str, Tensor]:
        try:
            return self._rerun.outputs(hooks)
        except OtherPath as error:
            raise OutsideDomain(str(error)) from None
        except NoReference as error:
            raise Untraceable(str(error)) from None

    def _left_by_overflows(
        self, exact: Mapping[str, Tensor], overflowed: Mapping[str, Tensor]
    ) -> dict[str, list[Leeway]]:
        """An element that an earlier step's overflow spoils is open. One that it hardly moves may be moved so."""
        leeway = {}
        for label, slot in self.program.outputs.items():
            value, other = exact[label], overflowed[label]
            if is_inexact(slot.dtype):
                info = torch.finfo(slot.dtype)
                is_kept = torch.isclose(other, value, info.eps, info.tiny, equal_nan=True)
                is_kept |= (value.abs() > info.max) & (other == value * torch.inf)
            else:
                is_kept = other == value
            leeway[label] = [Leeway(_numpy(~is_kept)), Leeway(_numpy(is_kept & (other != value)), _numpy(other))]
        return leeway

    def _check_range(self, exact: Mapping[str, Tensor], overflowed: Mapping[str, Tensor]) -> None:
        """An overflow that changes no output is none, as when a mask's lowest number becomes -inf."""
        for name, output in self.program.as_written.items():
            value, as_written = exact[name], real_view(output).to(exact[name].device)
            if not as_written.is_floating_point():
                is_spoilt = not torch.equal(overflowed[name], value)
            else:
                info = torch.finfo(as_written.dtype)
                is_spoilt = bool((value.isfinite() & ~as_written.double().isfinite()).any())
                if overflowed is not exact:
                    is_spoilt |= not torch.allclose(overflowed[name], value, info.eps, info.tiny, equal_nan=True)
            if is_spoilt:
                raise OutsideDomain("the reference, as it is written, overflows")

    def _noisy_outputs(self) -> dict[str, Tensor]:
        try:
            outputs = self._rerun.outputs(self._noise, may_change_shapes=True)
        except NOT_RERUN as error:  # or the noise has left the domain of an op that checks it
            self.has_other_paths |= isinstance(error, OtherPath)
            return {}
        self.runs += 1
        for name, shifts in self._shifts.items():
            shifts.append(_shift(self.deviations[name], outputs[name]))
        return outputs

    def _rounded_outputs(self) -> dict[str, Tensor]:
        try:
            outputs = self._rerun.outputs(Rounded(self._noise.computes_in))
        except NOT_RERUN:  # the noisy runs meet those too, and say so
            return {}
        self._control_shifts = {name: abs(_shift(self.deviations[name], outputs[name])) for name in self._shifts}
        return outputs

    def expected(self) -> dict[str, Exact]:
        """Each allowance is a slack. The scale is the value itself, for an output that is computed."""
        self.draw_up_to(self.limits.runs)
        for label in () if self._expected else self.program.outputs:
            exact = self._exact_of(label)
            self._expected[label] = replace(exact, leeway=(*exact.leeway, *self._by_overflows.get(label, ())))
        return self._expected

    @property
    def picked_outputs(self) -> list[str]:
        """The outputs that hold the indices of values that were picked by their rank."""
        return list(self._picks)

    def expected_of(self, outputs: Mapping[str, Array]) -> dict[str, Exact]:
        """Like `expected`, but where one of these outputs picks another of several tied values, that is right too."""
        expected = dict(self.expected())
        for label, pick in self._picks.items():
            got, exact = outputs.get(label), expected[label]
            if got is not None and got.shape == exact.value.shape and got.dtype.kind in "iu":
                ranked, got = self.deviations[_ranked_label(label)], dtypes.widen(got)
                allowances = _numpy(ranked.allowance(ranked.by_noise))
                is_as_good = pick.is_as_good(got, exact.value, _numpy(ranked.exact), allowances)
                expected[label] = replace(exact, leeway=(Leeway(is_as_good, got),))
        return expected

    def _shared_error(self, name: str) -> float:
        """The standard deviation of the error that all of an output's values share, as a share of them."""
        by_noise = float(np.sqrt(np.mean(np.square(self._shifts.get(name) or [0.0])))) / self.limits.gain
        return max(by_noise, self._control_shifts.get(name, 0.0) / self.limits.control_spreads)

    def _exact_of(self, label: str) -> Exact:
        value, deviations = self.values[label], self.deviations[label]
        dtype = real_dtype(self.program.outputs[label])
        if value.dtype.kind != "f":
            leeway = self._other_integers(value, deviations, dtype)
            return Exact(value, dtype=INDEX if dtype == "int64" else dtype, leeway=leeway)
        spread = deviations.by_noise
        is_computed, is_whole = label in self.program.computed, label in self.program.whole_numbers
        if is_computed and not is_whole:  # the last rounding is known, and need not be left to chance
            last_rounding = self.limits.rounding * eps_of(
                self._noise.computes_in(dtype if dtype in dtypes.ALL_FLOATS else "float32")
            )
            spread = torch.maximum(spread, last_rounding * deviations.exact.abs().nan_to_num_(0.0, 0.0))
        scale = magnitudes(value) if is_computed else 0.0
        slack = magnitudes(_numpy(deviations.allowance(spread)))
        shared = self._shared_error(label)
        return Exact(value, scale, dtype=dtype, is_whole=is_whole, slack=slack, shared_error=shared)

    def _other_integers(self, value: Array, deviations: Deviations, dtype: str) -> tuple[Leeway, ...]:
        """Any integer that rounding gave is right. A few runs cannot show every index of a tie, so those are open."""
        others = [_numpy(other) for other in deviations.other_integers]
        if others and self.program.picks and dtype in ("int32", "int64"):
            return (Leeway(np.any([other != value for other in others], axis=0)),)
        return tuple(Leeway(other != value, other) for other in others)
