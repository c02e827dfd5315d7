"""A model's examination as a run, and as a few lines that start with the culprit."""

from __future__ import annotations

from dataclasses import replace

from ..core.model_details import ModelDetails
from ..core.text import printable
from ..exit_status import NOT_JUDGED
from ..models.analysis import Examination
from . import failures
from .run import Run

_KINDS = {
    "graph": "a change in the graph",
    "kernel": "the backend's kernel",
    "fusion": "the backend, on these nodes together",
    "overflow": "an overflow",
}
_MORE = 3


def as_run(found: Examination) -> Run:
    details = ModelDetails(found.nodes, found.unjudged, found.damage, found.saturation, found.keep_float32)
    checks = [*(finding.result for finding in found.findings), *found.outputs]
    return Run(
        checks,
        rerun=None,
        culprits=[one.culprit for one in found.findings],
        model=details,
        incomplete=not found.complete,
    )


def lines_of(found: Examination, run: Run, name: str, origin: str) -> list[str]:
    facts = list(found.facts)
    if found.unjudged:
        listed = "; ".join(f"{node}: {why}" for node, why in list(found.unjudged.items())[:2])
        facts.append(("not judged", f"{len(found.unjudged)} node{'s' * (len(found.unjudged) > 1)}: {listed}"))
    facts.append(("inputs", origin))
    first = next((result for result in run.checks if result.verdict.wrong), run.checks[0])
    if found.findings:
        culprit, *others = run.culprits
        head = f"{first.verdict.upper()}  {culprit.node} ({culprit.op}) on {first.backend}: {_KINDS[culprit.kind]}"
        about = [
            ("pattern", " > ".join(culprit.ops[:16]) if culprit.nodes[1:] else ""),
            ("placement", culprit.placement),
        ]
        if culprit.nodes[1:]:
            about.insert(
                1,
                (
                    "nodes",
                    ", ".join(culprit.nodes[:8]) + (f" and {len(culprit.nodes) - 8} more" if culprit.nodes[8:] else ""),
                ),
            )
        also = ", ".join(f"{one.node} ({one.kind})" for one in others[:_MORE]) + (
            f" and {len(others) - _MORE} more" if others[_MORE:] else ""
        )
        facts = [*about, ("also", also), *facts]
    elif first.verdict.wrong or (first.verdict.skipped and not found.nodes):
        head = f"{first.verdict.upper()}  {first.id} on {first.backend}"
    else:
        state = "NOT JUDGED IN FULL" if run.exit_status == NOT_JUDGED else "PASS"
        judged = sum(node.judged for node in found.nodes)
        head, first = (
            f"{state}  {name} on {first.backend}: {judged} of {len(found.nodes)} nodes are within their own rounding",
            replace(first, message="", tolerance=None),
        )
    short = replace(first, message="\n".join(first.message.splitlines()[:2]), causes=first.causes[:3])
    return [printable(head), *(f"  {line}" for line in failures.details(short, None, facts))]
