"""The words in which a check's outcome is stated."""

from __future__ import annotations

from enum import StrEnum


class Verdict(StrEnum):
    PASS = "pass"
    MISMATCH = "mismatch"
    FALLBACK = "fallback"
    ERROR = "error"
    CRASH = "crash"
    TIMEOUT = "timeout"
    UNSUPPORTED = "unsupported"
    UNAVAILABLE = "unavailable"
    NOT_JUDGED = "not-judged"

    @property
    def is_inconclusive(self) -> bool:
        return self in (Verdict.UNSUPPORTED, Verdict.UNAVAILABLE, Verdict.NOT_JUDGED)

    @property
    def ran(self) -> bool:
        """Whether the backend was there and took the graph."""
        return self not in (Verdict.UNSUPPORTED, Verdict.UNAVAILABLE)

    @property
    def agrees(self) -> bool:
        """Whether it ran and nothing was wrong, however little that shows."""
        return self in (Verdict.PASS, Verdict.NOT_JUDGED)

    @property
    def wrong(self) -> bool:
        return self is not Verdict.PASS and not self.is_inconclusive


class Symptom(StrEnum):
    """A way in which a result mismatches. A known issue lists its own, so that it cannot hide another."""

    OUTPUTS = "outputs"
    DTYPE = "dtype"
    SHAPE = "shape"
    PADDED = "padded"
    SELECTION = "selection"
    VALUE = "value"
    NAN = "nan"
    INF = "inf"
    LOST_NAN = "lost-nan"
    LOST_INF = "lost-inf"
    GRAPH = "graph"
    """A converted model computes another function than its original."""
    STORED = "stored"
    """A model's output is not the one that is stored with its inputs."""
    BIAS = "bias"
    """Its errors lean to one side."""
    INPUT_CHANGED = "input-changed"
    """This and the next three are a kernel's."""
    OVERWRITTEN = "overwritten"
    """A later call changed its result."""
    UNSTEADY = "unsteady"
    """Its bits differ between calls, or between batches."""
    REFERENCE = "reference"
    """The reference's own gradient is wrong."""


class Pattern(StrEnum):
    """A cause of a mismatch that was tested on its tensors. Findings group checks by it, and a known issue can name it.

    A result holds some of them with a detail, as in `fault:rounds_down` or `factor:0.5`.
    """

    ZEROS = "zeros"
    CONSTANT = "constant"
    INPUT_UNCHANGED = "input-unchanged"
    HALF_SUMS = "half-sums"
    ONE_PASS_VARIANCE = "one-pass-variance"
    NARROWED = "narrowed"
    LOST_NAN = "lost-nan"
    SPECIAL_INPUTS = "special-inputs"
    SUBNORMALS = "subnormals"
    TIE = "tie"
    RESIZED = "resized"
    MISPLACED = "misplaced"
    TAIL = "tail"
    SATURATED = "saturated"
    FACTOR = "factor"
    OFFSET = "offset"
    ATTRIBUTE = "attribute"
    FAULT = "fault"
    LAYOUT = "layout"
    UNWRITTEN = "unwritten"
    STALE = "stale"
    CONTRACT = "contract"
    EXPORT = "export"

    @classmethod
    def of(cls, written: str) -> Pattern:
        return cls(written.partition(":")[0])


class Cause(StrEnum):
    """Why an engine's generated text is, or is not, the reference's."""

    SAME = "same"
    ROUNDING = "rounding"
    DECODING = "decoding-config"
    MODEL = "model"
    QUANTIZATION = "quantization"

    @property
    def is_fault(self) -> bool:
        """Quantization is not a fault, though it fails a run where it costs more than its limit."""
        return self in (Cause.DECODING, Cause.MODEL)
