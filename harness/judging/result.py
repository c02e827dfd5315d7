"""The judged outcome of one check, as reports show and store it."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field

from .. import dtypes
from ..config.tolerances import Tolerance
from ..verdicts import Symptom, Verdict
from .evidence import Evidence


@dataclass(frozen=True, slots=True)
class Result:
    id: str
    op: str
    backend: str
    dtype: str
    verdict: Verdict
    seed: int = 0
    known_issue: str | None = None
    message: str = ""
    symptoms: tuple[Symptom, ...] = ()
    tolerance: Tolerance | None = None
    used: float = 0.0
    """The largest error as a share of its allowance."""
    max_error: float = 0.0
    max_ulps: float = 0.0
    mismatched: int | None = 0
    """None after a saved result is judged again under another tolerance."""
    elements: int = 0
    precision: str = ""
    """The float types that the kernels were given, joined by '+'; empty where that is not known."""
    device: str = ""
    versions: Mapping[str, str] = field(default_factory=dict)
    against: str | None = None
    required: bool = False
    seconds: float = 0.0
    evidence: Evidence | None = None

    @property
    def fails(self) -> bool:
        """Whether it fails the run."""
        if self.verdict is Verdict.UNAVAILABLE:
            return self.required
        return self.verdict.wrong and self.known_issue is None

    @property
    def other_precision(self) -> str:
        """The precision that ran, if the dtype under test was not part of it."""
        differs = dtypes.is_float(self.dtype) and self.dtype not in self.precision.split("+")
        return self.precision if differs else ""
