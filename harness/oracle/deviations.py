"""How the noisy runs and the rounded run differ from one exact tensor, on that tensor's own device."""

from __future__ import annotations

import torch
from torch import Tensor

from ..core.tolerance import KernelLimits, ModelLimits

_LARGEST = 1e150
"""A run counts as at most so far off, since an allowance whose square has overflowed would be lost."""


class Deviations:
    def __init__(self, exact: Tensor, limits: KernelLimits | ModelLimits) -> None:
        self.exact = exact
        self.limits = limits
        self.runs = 0
        self.other_integers: list[Tensor] = []
        """Each other answer, if the tensor holds no floats."""
        self._squares = self._largest = self._least_spread = torch.zeros((), device=exact.device)

    def of(self, other: Tensor) -> Tensor:
        """It is 0 where either side is not finite."""
        return (other - self.exact).nan_to_num_(0.0, 0.0, 0.0).clamp_(-_LARGEST, _LARGEST)

    def _add_integers(self, other: Tensor) -> None:
        if not torch.equal(other, self.exact):
            self.other_integers.append(other)

    def add(self, noisy: Tensor, gain: float) -> None:
        """`gain` is the factor on the run's noise."""
        self.runs += 1
        if not self.exact.is_floating_point():
            self._add_integers(noisy)
            return
        deviation = self.of(noisy).abs_()
        self._squares = torch.addcmul(self._squares, deviation, deviation, value=gain**-2)
        if gain > 1:
            self._largest = torch.maximum(self._largest, deviation)

    def add_control(self, rounded: Tensor) -> None:
        """The rounded run's error must fit, both element by element and as a whole."""
        if self.exact.is_floating_point():
            self._least_spread = self.of(rounded).abs_() / self.limits.control_spreads
        else:
            self._add_integers(rounded)

    @property
    def by_noise(self) -> Tensor:
        """Each element's root mean square deviation in the noisy runs."""
        return (self._squares / max(self.runs, 1)).sqrt_().expand(self.exact.shape)

    def allowance(self, spread: Tensor) -> Tensor:
        """The largest deviation counts too, since a decision that tips is no multiple of a spread."""
        by_spread = self.limits.spreads * torch.maximum(spread, self._least_spread)
        return torch.maximum(by_spread, self.limits.largest_deviations * self._largest)
