"""A failure, or a finding of several, as a few lines of plain text: the cause first, then the next command."""

from __future__ import annotations

import shlex
from collections.abc import Iterable, Sequence
from typing import Any

from ..core.result import Result
from ..core.text import counted, listed, printable, shortened
from ..core.verdicts import Verdict
from ..diagnosis.findings import Finding
from .remarks import simulator_of

Fact = tuple[str, str]
"""A label and its line. One whose line is empty is not shown."""
NO_KNOWN_CAUSE: Fact = ("cause", "none of the patterns that opdiff knows fits")

_FIRST_LINES, _LAST_LINES = 2, 4
_LINE_LENGTH = 400
_MOST_NODES = 4
_MOST_CAUSES = 4
_MOST_OPS = 6
_MOST_NODES_OF_A_FINDING = 3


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


def _ops_and_cause(finding: Finding) -> str:
    return f"{listed(finding.ops, _MOST_OPS)}: {finding.cause}"


def title(finding: Finding) -> str:
    return printable(_ops_and_cause(finding))


def _in_the_model(finding: Finding) -> str:
    return f"; in the model: {listed(finding.model_nodes, _MOST_NODES_OF_A_FINDING)}" if finding.model_nodes else ""


def subtitle(finding: Finding) -> str:
    checks = counted(len(finding.results), "check")
    if finding.pattern and finding.confirmed < len(finding.results):
        checks += f", {finding.confirmed} of which show this cause"
    checks += _in_the_model(finding)
    return printable(f"{finding.harm}; {listed(finding.backends, 3)}; {listed(finding.dtypes, 3)}; {checks}")


def one_line(finding: Finding) -> str:
    where = f"{listed(finding.backends, 1)}, {counted(len(finding.results), 'check')}"
    return printable(f"{title(finding)} ({where}{_in_the_model(finding)})")


def example_lines(finding: Finding, results: Sequence[Result], rerun: Sequence[str] | None) -> list[str]:
    """The finding's most telling check, with the backends on which the same inputs pass."""
    example = finding.example
    inputs = example.id.removesuffix(example.backend)
    passing = [
        result.backend
        for result in results
        if result.verdict is Verdict.PASS and result.id == inputs + result.backend and result.seed == example.seed
    ]
    lines = details(example, rerun, [("passes on", ", ".join(passing))])
    return [headline(example), *(f"  {line}" for line in lines)]


def as_json(finding: Finding) -> dict[str, Any]:
    return {
        "cause": _ops_and_cause(finding),
        "harm": finding.harm.name.lower().replace("_", "-"),
        "pattern": finding.pattern,
        "confirmed": finding.confirmed,
        "backends": finding.backends,
        "ops": finding.ops,
        "dtypes": finding.dtypes,
        "model_nodes": finding.model_nodes,
        "checks": [result.id for result in finding.results],
    }
