"""Writes a model's worst finding as a folder for the vendor."""

from __future__ import annotations

from dataclasses import replace
from pathlib import Path

from ..core.text import counted
from ..judge.judgement import judged, numbered, outputs_of
from ..models.examination import Examination
from ..models.subject import Demonstration, Subject
from . import repro


def _what_it_holds(subject: Subject, demonstration: Demonstration, names_the_source: bool) -> str:
    """The warning of what a folder gives away."""
    weights = [] if demonstration.is_as_given else subject.graph.weights_of(demonstration.part.nodes)
    size = sum(weight.nbytes for weight in weights)
    held = f"{counted(len(weights), 'tensor')} of your model's weights ({size:,} bytes), and " if weights else ""
    source = "a line of your source, " if names_the_source else ""
    return f"it holds {source}{held}values computed from the model's inputs; check before you share it"


def write(folder: Path, subject: Subject, found: Examination, lines: list[str]) -> list[str]:
    """Returns what to tell the user."""
    finding = next((one for one in found.findings if one.demonstration and one.result.fails), None)
    if finding is None or finding.demonstration is None:
        return ["nothing was written: no finding shows in a part of the model on these inputs"]
    demonstration, runner = finding.demonstration, subject.runner
    part, expected = demonstration.part, demonstration.expected
    model = subject.file.as_given() if demonstration.is_as_given else subject.file.shareable(part)
    # An integer kernel may be off by some steps.
    context = replace(subject.budget_context, has_typed_tolerance=True, compare=None)
    judgement = judged(finding.result, outputs_of(runner.run(model, part.inputs)), numbered(expected), context)
    made, log = runner.reproduction(model, part.inputs)
    values = [exact.value for exact in expected]
    bundle = repro.Bundle(finding.result, runner.target.options, part.inputs, values, judgement, made, lines, log)
    repro.write(bundle, folder)
    if made.code:
        argument = "".join(f" {file}" for file in subject.file.files) if demonstration.is_as_given else ""
        wrote = f"wrote {folder}: python {folder / 'repro.py'}{argument} shows it"
    else:
        wrote = f"wrote {folder}, without a script: {made.why_not}"
    names_the_source = bool(finding.culprit.origin or found.origins or any(node.origin for node in part.nodes))
    return [wrote, _what_it_holds(subject, demonstration, names_the_source)]
