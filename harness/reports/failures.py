"""A failure as a few lines of plain text: the cause first, then the next command."""

from __future__ import annotations

import shlex
from collections.abc import Iterable, Sequence

from ..core.result import Result
from ..core.text import listed, printable, shortened
from ..findings.remarks import simulator_of
from ..judging import stored_causes

_FIRST_LINES, _LAST_LINES = 2, 4
_LINE_LENGTH = 400
_MOST_NODES = 4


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
    if lines[_FIRST_LINES + _LAST_LINES + 1 :]:
        left_out = len(lines) - _FIRST_LINES - _LAST_LINES
        lines = [*lines[:_FIRST_LINES], f"... {left_out} more lines ...", *lines[-_LAST_LINES:]]
    return [f"| {line}" for line in lines] if lines[1:] else lines


def details(result: Result, rerun: Sequence[str] | None = (), facts: Iterable[tuple[str, str]] = ()) -> list[str]:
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
    causes = [
        f"{'' if index else 'cause':<10} {cause}" for index, cause in enumerate(stored_causes.tested_causes(result)[:4])
    ]
    return [printable(line) for line in (*causes, *lines, *(f"{label:<10} {text}" for label, text in labelled if text))]


def describe(result: Result, rerun: Sequence[str] | None = ()) -> str:
    return "\n  ".join([headline(result), *details(result, rerun)])
