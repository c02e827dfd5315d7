"""A whole run: its results, where they were made, and the exit status that they add up to."""

from __future__ import annotations

import platform
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from datetime import UTC, datetime
from importlib.metadata import version
from typing import Any

from .. import __version__
from ..core import hardware
from ..core.asked import Asked, unjudged, why_unjudged
from ..core.exit_status import FINE, FOUND, INTERRUPTED, NOT_JUDGED, OWN_FAULT
from ..core.generation_details import Generation
from ..core.model_details import Culprit, ModelDetails
from ..core.result import Result, never_judged
from ..core.verdicts import Cause, Verdict
from ..ops.shards import Shard


def environment() -> dict[str, Any]:
    """Versions and hardware; nothing about the user."""
    return {
        "opdiff": __version__,
        "date": datetime.now(UTC).isoformat(timespec="seconds"),
        "python": platform.python_version(),
        "system": platform.system(),
        "cpu": hardware.cpu_name(),
        "cpu_features": list(hardware.cpu_features()),
        "reference": {name: version(name) for name in ("torch", "numpy", "onnx")},
    }


@dataclass
class Run:
    checks: list[Result] = field(default_factory=list)
    environment: Mapping[str, Any] = field(default_factory=environment)
    notes: list[str] = field(default_factory=list)
    missing: list[str] = field(default_factory=list)
    """A line for each required backend that cannot run, and for planned checks that have no result."""
    interrupted: bool = False
    rerun: Sequence[str] | None = ()
    """The options that a command needs to repeat one of these checks; None if no command can."""
    shard: Shard | None = None
    culprits: list[Culprit] = field(default_factory=list)
    """The nodes at which a model goes wrong, likeliest first."""
    model: ModelDetails | None = None
    cause: Cause | None = None
    """Why generated text is, or is not, the reference's."""
    generation: Generation | None = None
    incomplete: bool = False
    """Part of a model could not be judged, so it has not passed."""
    named_backends: list[str] = field(default_factory=list)
    """The labels of the backends that the user asked for. The run has not passed if one of them judged nothing."""
    asked: list[Asked] = field(default_factory=list)
    own_fault: str | None = None
    """The exception in opdiff's own code that ended the run."""

    @property
    def cpu_features(self) -> Sequence[str]:
        features = self.environment.get("cpu_features")
        return [str(feature) for feature in features] if isinstance(features, list) else []

    @property
    def failures(self) -> list[Result]:
        return [result for result in self.checks if result.fails]

    @property
    def idle_backends(self) -> list[str]:
        """A line, with the reason, for each backend that was asked for and judged nothing."""
        by_backend: dict[str, list[Result]] = {label: [] for label in self.named_backends}
        for result in self.checks:
            for side in result.by_backend:
                if side.backend in by_backend or side.required:
                    by_backend.setdefault(side.backend, []).append(side)
        lines = []
        for label, results in by_backend.items():
            # A shard may well hold no check that a backend supports. `merge` looks at the whole.
            counts = self.shard is None or any(result.verdict is Verdict.UNAVAILABLE for result in results)
            if counts and not any(result.was_judged for result in results):
                lines.append(f"{label} was asked for and judged nothing: {why_idle(results)}")
        return lines

    @property
    def left_unjudged(self) -> list[str]:
        """What was asked for and not judged. A backend that judged nothing at all stands for its ops and dtypes."""
        is_partial = self.shard is not None or self.interrupted
        return self.idle_backends or ([] if is_partial else unjudged(self.asked, self.checks))

    @property
    def problems(self) -> list[str]:
        """What keeps the run from passing, apart from its failed checks."""
        stopped = [f"a fault of opdiff's own ended the run: {self.own_fault}"] if self.own_fault else []
        return [*stopped, *self.missing, *self.left_unjudged]

    @property
    def judged_nothing(self) -> bool:
        return all(result.verdict.is_inconclusive for result in self.checks)

    @property
    def judged_in_full(self) -> bool:
        return not (self.judged_nothing or self.incomplete or self.left_unjudged or never_judged(self.checks))

    @property
    def exit_status(self) -> int:
        if self.interrupted:
            return INTERRUPTED
        if self.own_fault or any(result.own_fault for result in self.checks):
            return OWN_FAULT
        if self.failures or self.missing:
            return FOUND
        if self.shard and not self.shard.checks:  # there were fewer graphs than shards
            return FINE
        return FINE if self.judged_in_full else NOT_JUDGED

    @property
    def passed(self) -> bool:
        return self.exit_status == FINE


def why_idle(skipped: Sequence[Result]) -> str:
    """Why a backend, whose results these are, judged nothing."""
    if not skipped:
        return "it has none of these ops and dtypes; see opdiff list"
    hint = "; see opdiff doctor" if skipped[0].verdict is Verdict.UNAVAILABLE else ""
    return why_unjudged(skipped) + hint
