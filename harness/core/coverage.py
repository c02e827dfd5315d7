"""What a check has looked at, and the one function that turns that into a verdict."""

from __future__ import annotations

from dataclasses import dataclass

from .verdicts import Verdict


@dataclass(frozen=True, slots=True)
class Coverage:
    """Counts of what was judged, left open and skipped. The default has looked at nothing.

    An element is open if the format allows any value there, or if its allowance is as large as its value. A node is
    open if its outputs earn no pass for that reason. What has no reference, or was never shown, is skipped.
    """

    outputs: int = 0
    """The tensors whose shape and dtype were compared."""
    outputs_open: int = 0
    """Those of them in which no value was judged, though the format defines some and they are not zeros."""
    elements_judged: int = 0
    elements_open: int = 0
    elements_skipped: int = 0
    rejects_zeros: bool = False
    """Whether an output of zeros would fail."""
    is_undefined: bool = False
    """Whether the format defines no value of the outputs, only their shapes."""
    is_outside_domain: bool = False
    """Whether the device's arithmetic excludes some of the inputs."""
    lacks_digits: bool = False
    """Whether the device's arithmetic leaves some output without one right digit."""
    nodes_judged: int = 0
    nodes_open: int = 0
    nodes_skipped: int = 0

    def __add__(self, other: Coverage) -> Coverage:
        return Coverage(
            outputs=self.outputs + other.outputs,
            outputs_open=self.outputs_open + other.outputs_open,
            elements_judged=self.elements_judged + other.elements_judged,
            elements_open=self.elements_open + other.elements_open,
            elements_skipped=self.elements_skipped + other.elements_skipped,
            rejects_zeros=self.rejects_zeros or other.rejects_zeros,
            is_undefined=all(one.is_undefined for one in (self, other) if one.outputs),
            is_outside_domain=self.is_outside_domain or other.is_outside_domain,
            lacks_digits=self.lacks_digits or other.lacks_digits,
            nodes_judged=self.nodes_judged + other.nodes_judged,
            nodes_open=self.nodes_open + other.nodes_open,
            nodes_skipped=self.nodes_skipped + other.nodes_skipped,
        )

    @property
    def shortfall(self) -> str | None:
        """Why this coverage earns no pass. Zeros may pass only where they are the right answer throughout."""
        if not self.outputs:
            return "no output was compared"
        if self.is_outside_domain:
            return "outside the domain of the device's arithmetic: it has no NaN or infinity, and these inputs need one"
        if self.nodes_skipped:
            return "some nodes were not judged"
        if self.elements_skipped:
            return "some values have no reference"
        if self.outputs_open or (self.elements_open and not self.rejects_zeros):
            return "an output of zeros would pass too: each value is left open, or is no larger than its allowance"
        if self.lacks_digits:
            return "the device's arithmetic leaves no digit here: an output that is a tenth too large would pass too"
        return None


def verdict_of(coverage: Coverage, is_wrong: bool) -> Verdict:
    if is_wrong:
        return Verdict.MISMATCH
    return Verdict.NOT_JUDGED if coverage.shortfall else Verdict.PASS
