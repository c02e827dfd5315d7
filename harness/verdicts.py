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

    @property
    def skipped(self) -> bool:
        return self in (Verdict.UNSUPPORTED, Verdict.UNAVAILABLE)

    @property
    def wrong(self) -> bool:
        return self is not Verdict.PASS and not self.skipped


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


class Cause(StrEnum):
    """Why an engine's generated text is, or is not, the reference's."""

    SAME = "same"
    ROUNDING = "rounding"
    DECODING = "decoding-config"
    MODEL = "model"

    @property
    def is_fault(self) -> bool:
        return self in (Cause.DECODING, Cause.MODEL)
