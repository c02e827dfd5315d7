"""Findings as text and as JSON."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from ..core.result import Result
from ..core.text import counted, listed, printable
from ..core.verdicts import Verdict
from ..diagnosis.findings import Finding
from . import failures

_MOST_OPS = 6
_MOST_NODES = 3


def _ops_and_cause(finding: Finding) -> str:
    return f"{listed(finding.ops, _MOST_OPS)}: {finding.cause}"


def title(finding: Finding) -> str:
    return printable(_ops_and_cause(finding))


def _in_the_model(finding: Finding) -> str:
    return f"; in the model: {listed(finding.model_nodes, _MOST_NODES)}" if finding.model_nodes else ""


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
    details = failures.details(example, rerun, [("passes on", ", ".join(passing))])
    return [failures.headline(example), *(f"  {line}" for line in details)]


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
