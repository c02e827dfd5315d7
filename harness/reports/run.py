"""A whole run: its results, where they were made, and the exit status that they add up to."""

from __future__ import annotations

import platform
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from datetime import UTC, datetime
from importlib.metadata import version
from typing import Any

from .. import __version__, hardware
from ..judging.result import Culprit, Generation, ModelDetails, Result
from ..planning.shards import Shard
from ..verdicts import Cause

FINE, FOUND, BAD_USAGE, NOTHING_JUDGED, INTERRUPTED = 0, 1, 2, 3, 130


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
    """Why each required backend that cannot run cannot, and which planned checks have no result."""
    interrupted: bool = False
    rerun: Sequence[str] | None = ()
    """The options that a command needs to repeat one of these checks; None if no command can."""
    shard: Shard | None = None
    culprits: list[Culprit] = field(default_factory=list)
    """Of a model, likeliest first."""
    model: ModelDetails | None = None
    cause: Cause | None = None
    """Of generated text."""
    generation: Generation | None = None
    incomplete: bool = False
    """Part of a model could not be judged, so it has not passed."""

    @property
    def failures(self) -> list[Result]:
        return [result for result in self.checks if result.fails]

    @property
    def exit_status(self) -> int:
        if self.interrupted:
            return INTERRUPTED
        if self.failures or self.missing:
            return FOUND
        return NOTHING_JUDGED if self.incomplete or all(result.verdict.skipped for result in self.checks) else FINE

    @property
    def passed(self) -> bool:
        return self.exit_status == FINE


def printable(text: str) -> str:
    """Shows control characters as escapes, so that a backend's message cannot steer a terminal or break XML."""
    unsafe = r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff\ufffe\uffff]"
    return re.sub(unsafe, lambda found: ascii(found[0])[1:-1], text)
