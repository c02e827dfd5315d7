"""A failure as a few lines of plain text: the cause first, then the next command."""

from __future__ import annotations

import shlex
from collections.abc import Iterable, Sequence

from ..core.result import Result
from ..core.text import listed, printable, shortened
from .remarks import simulator_of

Fact = tuple[str, str]
"""A label and its line. One whose line is empty is not shown."""
NO_KNOWN_CAUSE: Fact = ("cause", "none of the patterns that opdiff knows fits")

_FIRST_LINES, _LAST_LINES = 2, 4
_LINE_LENGTH = 400
_MOST_NODES = 4
_MOST_CAUSES = 4


def under_label(label: str, lines: Iterable[str]) -> list[Fact]:
    """The lines as facts, of which only the first shows the label."""
    return [(label if index == 0 else "", line) for index, line in enumerate(lines)]


def headline(result: Result) -> str:
    against = f"  against {result.against}" if result.against else ""
    return printable(f"{result.verdict.upper()}  {result.id}{against}")


def next_command(result: Result, rerun: Sequence[str] = ()) -> str:
    words = ["opdiff", "explain", result.id, *rerun]
    words += ["--seed", str(result.seed)] if result.seed else []
    words += ["--against", result.against] if result.against else []
    words += ["--bit-exact"] if result.bit_exact else []
    return shlex.join(words)


def _message_lines(message: str) -> list[str]:
    """The start and the end of a message. Each of several lines gets a bar, so that none can pass for opdiff's own."""
    lines = [shortened(line, _LINE_LENGTH) for line in message.split("\n") if line.strip()]
    left_out = len(lines) - _FIRST_LINES - _LAST_LINES
    if left_out > 1:
        lines = [*lines[:_FIRST_LINES], f"... {left_out} more lines ...", *lines[-_LAST_LINES:]]
    return [f"| {line}" for line in lines] if len(lines) > 1 else lines


def aligned(facts: Iterable[Fact]) -> list[str]:
    return [f"{label:<10} {text}" for label, text in facts if text]


def details(result: Result, rerun: Sequence[str] | None = (), facts: Iterable[Fact] = ()) -> list[str]:
    """With `rerun` None, there is no command that repeats the check."""
    lines = _message_lines(result.message)
    labelled = [
        ("nodes", listed(result.used_by, _MOST_NODES)),
        ("tolerance", str(result.tolerance or "")),
        ("arithmetic", ", ".join(result.arithmetic or ()) if result.tolerance else ""),
        ("simulator", simulator_of(result)),
        ("ran in", result.other_precision),
        ("saturated", f"{result.saturated} exact values lie beyond the calibrated range" if result.saturated else ""),
        ("known as", result.known_issue or ""),
        ("exceeds", result.exceeds or ""),
        *facts,
        ("next", "" if rerun is None else next_command(result, rerun)),
    ]
    causes = under_label("cause", result.causes[:_MOST_CAUSES])
    return [printable(line) for line in (*aligned(causes), *lines, *aligned(labelled))]


def describe(result: Result, rerun: Sequence[str] | None = ()) -> str:
    return "\n  ".join([headline(result), *details(result, rerun)])
