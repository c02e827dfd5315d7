"""A failure as a few lines of plain text: the cause first, then the next command."""

from __future__ import annotations

import shlex
from collections.abc import Iterable, Sequence

from ..judging.result import Result
from ..verdicts import Verdict
from .run import Run, printable

_MESSAGE_LINES = 6
_LINE_LENGTH = 400


def headline(result: Result) -> str:
    against = f"  against {result.against}" if result.against else ""
    return printable(f"{result.verdict.upper()}  {result.id}{against}")


def next_command(result: Result, rerun: Sequence[str] = ()) -> str:
    words = ["opdiff", "explain", result.id, *rerun]
    words += ["--seed", str(result.seed)] if result.seed else []
    words += ["--against", result.against] if result.against else []
    words += ["--bit-exact"] if result.bit_exact else []
    return shlex.join(words)


def details(result: Result, rerun: Sequence[str] | None = (), facts: Iterable[tuple[str, str]] = ()) -> list[str]:
    """With `rerun` None, there is no command that repeats the check."""
    message = [line for line in result.message.splitlines() if line.strip()]
    lines = [line if len(line) <= _LINE_LENGTH else line[:_LINE_LENGTH] + " ..." for line in message[:_MESSAGE_LINES]]
    if len(message) > _MESSAGE_LINES:
        lines.append(f"... and {len(message) - _MESSAGE_LINES} more lines")
    labelled = [
        ("tolerance", str(result.tolerance or "")),
        ("ran in", result.other_precision),
        ("saturated", f"{result.saturated} exact values lie beyond the calibrated range" if result.saturated else ""),
        ("known as", result.known_issue or ""),
        *facts,
        ("next", "" if rerun is None else next_command(result, rerun)),
    ]
    causes = [f"{'' if index else 'cause':<10} {cause}" for index, cause in enumerate(result.causes[:4])]
    return [printable(line) for line in (*causes, *lines, *(f"{label:<10} {text}" for label, text in labelled if text))]


def describe(result: Result, rerun: Sequence[str] | None = ()) -> str:
    return "\n  ".join([headline(result), *details(result, rerun)])


def grouped(run: Run) -> list[tuple[Result, list[tuple[str, str]]]]:
    """One failure for each op, backend and kind of failure, with what the rest of the run says about it."""
    groups: dict[tuple[object, ...], list[Result]] = {}
    for result in run.failures:
        if result.verdict is not Verdict.UNAVAILABLE:
            groups.setdefault((result.op, result.backend, result.verdict, result.symptoms), []).append(result)
    passing: dict[tuple[str, int], list[str]] = {}
    for result in run.checks:
        if result.verdict is Verdict.PASS:
            passing.setdefault((result.id.removesuffix(result.backend), result.seed), []).append(result.backend)
    described = []
    for first, *others in groups.values():
        facts = [("passes on", ", ".join(passing.get((first.id.removesuffix(first.backend), first.seed), [])))]
        if others:
            names = [one.id.removeprefix(f"{one.op}/").removesuffix(f"/{one.backend}") for one in others]
            facts.append(("likewise", ", ".join(names[:3]) + (f" and {len(names) - 3} more" if names[3:] else "")))
        described.append((first, facts))
    return described
