"""One fact about a mismatch."""

from __future__ import annotations

from dataclasses import dataclass


@dataclass(frozen=True)
class Clue:
    """A sentence that was tested on the tensors. It has a `pattern` if it accounts for the wrong values."""

    text: str
    pattern: str | None = None
