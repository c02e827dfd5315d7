"""A model's examination as a run, as a few lines that name the culprit and whose fault it is, and as a reproduction."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from ..core.model_details import Culprit, CulpritKind, Fidelity, Origin, Stage
from ..core.placement import PlacedNode
from ..core.result import Result
from ..core.text import counted, listed, printable
from ..core.verdicts import Symptom, Verdict
from ..judge.judgement import judged, numbered, outputs_of
from ..models.examination import Examination
from ..models.subject import Demonstration, NodeFinding, Subject
from . import failures, repro
from .failures import Fact
from .run import Run

_FAULTS = {
    CulpritKind.GRAPH: "the graph was changed",
    CulpritKind.KERNEL: "it fails on this node",
    CulpritKind.FUSION: "it fails on these nodes together, and on none alone",
    CulpritKind.RACE: "it fails in some runs only",
    CulpritKind.OVERFLOW: "an overflow in half precision",
    CulpritKind.QUANTIZATION: "the quantized model is too far from its original, and this node does the most damage",
}
_FEW = 3


def _where(nodes: Sequence[PlacedNode]) -> str:
    devices = "+".join(sorted({node.device for node in nodes}))
    precisions = "+".join(sorted({node.precision for node in nodes if node.precision}))
    return " in ".join(filter(None, (devices, precisions)))


def _placed(finding: NodeFinding, found: Examination) -> Culprit:
    own = finding.result.nodes or [node for node in found.placement if node.name == finding.culprit.node]
    culprit = finding.culprit
    origins = {node.name: node.origin for node in found.graph.nodes if node.origin} | found.origins
    return replace(
        culprit,
        placement=_where(own or found.placement),
        stage=culprit.stage or Stage.of(culprit.kind),
        origin=_shareable(culprit.origin or origins.get(culprit.node)),
    )


def _shareable(origin: Origin | None) -> Origin | None:
    """With a path from the working folder or from the installed packages, so that a report holds no user's name."""
    if origin is None:
        return None
    file = Path(origin.file.rpartition("site-packages/")[2])
    if file.is_absolute():
        file = file.relative_to(Path.cwd()) if file.is_relative_to(Path.cwd()) else Path(file.name)
    return replace(origin, file=str(file) if origin.file else "")


def as_run(found: Examination | None) -> Run:
    if found is None:  # it was interrupted before its first result
        return Run(rerun=None)
    culprits = [_placed(finding, found) for finding in found.findings if finding.result.fails]
    return Run(found.results, rerun=None, culprits=culprits, model=found.details, incomplete=bool(found.shortfall))


def _blame_on_a_node(culprit: Culprit, backend: str) -> str:
    node = f"{culprit.node} ({culprit.op})"
    if culprit.kind is CulpritKind.GRADIENT:
        return f"{node}: autograd's fault: its gradient is not the slope of its result"
    if culprit.kind is CulpritKind.FUSION and not culprit.nodes:
        return f"{node} on {backend}: the runtime's fault: it fails in the whole program, and in no part of it"
    if not culprit.kind.is_the_conversions:
        return f"{node} on {backend}: the runtime's fault: {_FAULTS[culprit.kind]}"
    inside = f" in {culprit.inside}" if culprit.inside else ""
    return f"{node}{inside}: the conversion's fault: {_FAULTS[culprit.kind]}"


def _blame_on_the_whole(failure: Result, found: Examination) -> str:
    if Symptom.GRAPH in failure.symptoms:
        return f"{failure.op} of {found.graph.name}: the conversion's fault, or that of a node without a reference"
    if failure.own_fault or Symptom.STORED in failure.symptoms:
        return f"{failure.op} on {found.backend}"
    return f"{failure.op} on {found.backend}: the runtime's fault"


def _headline(found: Examination, run: Run) -> str:
    if run.failures:
        first = run.failures[0]
        blame = _blame_on_a_node(run.culprits[0], found.backend) if run.culprits else _blame_on_the_whole(first, found)
        return f"{first.verdict.upper()}  {blame}"
    subject = f"{found.graph.name} on {found.backend}"
    if not run.checks[0].verdict.ran:
        return f"{run.checks[0].verdict.upper()}  {subject}"
    state = "PASS" if run.passed else "NOT JUDGED IN FULL"
    judged = f"{found.coverage.nodes_judged} of {len(found.graph.nodes)} nodes"
    if any(result.known_issue for result in run.checks):
        return f"{state}  {subject}: {judged} were judged, and only known issues fail"
    if not found.nodes:
        return f"{state}  {subject}: the outputs are within the rounding of {counted(len(found.graph.nodes), 'node')}"
    return f"{state}  {subject}: {judged} are within their own rounding"


def _about_the_culprits(culprits: Sequence[Culprit]) -> Iterator[Fact]:
    first, *others = culprits
    yield "stage", first.stage or ""
    if origin := first.origin:
        yield "module", origin.module
        yield "source", f"{origin.file}:{origin.line}: {origin.code}" if origin.file else ""
    if len(first.nodes) > 1:
        yield "pattern", " > ".join(first.ops[:16])
        yield "nodes", listed(first.nodes, 8)
    if not first.kind.is_the_conversions:
        yield "placement", first.placement
    yield "also", listed((f"{other.node} ({other.kind})" for other in others if other.node != first.node), _FEW)


def _fidelity(fidelity: Fidelity, original: str) -> str:
    figures = [f"signal to noise {fidelity.signal_to_noise_db:.1f} dB", f"cosine {fidelity.cosine:.4f}"]
    if fidelity.top1_agreement is not None:
        figures.append(f"top-1 agreement {math.floor(1000 * fidelity.top1_agreement) / 10:g}%")
    error = fidelity.in_words(f"those of {original}")
    return f"{error}: {', '.join(figures)}"


def _about_the_outputs(found: Examination, run: Run) -> Iterator[Fact]:
    if found.original and found.fidelity:
        yield "original", _fidelity(found.fidelity, found.original.name)
    elif found.original and found.distance_from_the_original is not None:
        distance = f"{found.distance_from_the_original:.2g}"
        yield "original", f"the outputs differ from those of {found.original.name} in float64 by {distance}, relative"
    if found.accuracy:
        dtype = found.accuracy.dtype
        measured, expected = found.accuracy.measured, found.accuracy.expected
        line = f"relative error {measured:.2g}, where rounding in {dtype} gives about {expected:.2g}"
        if not any(result.verdict.wrong for result in found.outputs.values()):
            used = max(result.used for result in found.outputs.values())
            line += f"; the worst element uses {used:.0%} of its budget"
        yield "outputs", line
    known = [
        f"{finding.result.known_issue} at {finding.culprit.node}"
        for finding in found.findings
        if finding.result.known_issue
    ]
    yield "known", listed(known, _FEW)


def _about_precision(found: Examination) -> Iterator[Fact]:
    yield "loses most", ", ".join(f"{node.name} ({ulps:.2g} ulps)" for node, ulps in found.largest_losses.items())
    if proposal := found.proposal:
        yield "keep f32", listed((node.name for node in proposal.nodes), 6)
        errors = f"from {proposal.error_before:.2g} to {proposal.error_after:.2g}"
        as_run_here = f"run on {found.backend}, it is {proposal.error_on_the_backend:.2g}"
        yield " ", f"that takes the error in true half precision {errors}; {as_run_here}"


def _about_quantization(found: Examination) -> Iterator[Fact]:
    if found.saturation is None:
        return
    shares = ", ".join(f"{one.node} ({one.share:.0%})" for one in found.damage[:_FEW])
    yield "damage", f"of the squared error: {shares}" if shares else ""
    if unquantizing := found.unquantizing:
        yield "keep float", listed(unquantizing.nodes, 6)
        yield " ", f"a float64 run in which those are not quantized is {unquantizing.error:.2g} from the original"
    clipping = sorted(found.saturation.items(), key=lambda item: -item[1])
    yield "saturates", listed((f"{name} ({100 * share:.2g}%)" for name, share in clipping), _FEW) or "no quantizer"
    narrow = sorted(found.range_used.items(), key=lambda item: item[1])
    yield "range used", listed((f"{name} ({share:.0%})" for name, share in narrow), _FEW)


def _about_coverage(found: Examination) -> Iterator[Fact]:
    coverage = found.coverage
    if found.placement:
        node_counts = f"{len(found.placement)} nodes for the graph's {len(found.graph.nodes)}"
        yield "ran on", f"{_where(found.placement)}, as {node_counts}"
    if coverage.outputs:
        nodes = f"{coverage.nodes_judged} judged, {coverage.nodes_open} open, {coverage.nodes_skipped} skipped"
        values = (
            f"{coverage.elements_judged} judged, {coverage.elements_open} open, {coverage.elements_skipped} skipped"
        )
        yield "coverage", f"nodes: {nodes}; output values: {values}; {counted(found.runs, 'run')}"
    if compared := found.comparison:
        ways = (
            (compared.identical, "identical to the reference"),
            (compared.probed, "also run on probes"),
            (compared.on_inputs, "run on these inputs only"),
            (compared.skipped, "not compared"),
        )
        yield "compared", "nodes: " + (", ".join(f"{count} {way}" for count, way in ways if count) or "none")
    reasons = [f"{node}: {why}" for node, why in found.details.not_judged.items()]
    reasons += [
        f"{result.op}: {result.message}" for result in found.outputs.values() if result.verdict is Verdict.NOT_JUDGED
    ]
    if not reasons and found.has_run and found.shortfall:
        reasons = [found.shortfall]
    yield "not judged", "; ".join(reasons[:2]) + (f"; and {len(reasons) - 2} more" if len(reasons) > 2 else "")
    yield "inputs", _inputs(found)


def _inputs(found: Examination) -> str:
    names, count = found.input_sets, counted(len(found.input_sets), "set")
    if found.generated_shapes is None:
        return f"{count}, from {', '.join(names)}" if len(names) <= _FEW else f"{count}, from {names[0]} to {names[-1]}"
    shapes = listed((f"{name} {list(shape)}" for name, shape in found.generated_shapes.items()), 4)
    return f"{count}, generated for {shapes or 'no input'}: {'; '.join(names)}"


def lines_of(found: Examination, run: Run) -> list[str]:
    facts = [
        *(_about_the_culprits(run.culprits) if run.culprits else ()),
        *_about_the_outputs(found, run),
        *_about_precision(found),
        *_about_quantization(found),
        *(("note", note) for note in dict.fromkeys(found.notes)),
        *_about_coverage(found),
    ]
    shown = next((result for result in run.checks if result.fails or not result.verdict.ran), None)
    if shown is None:
        shown = Result("", "", found.backend, "", versions=run.checks[0].versions)
    short = replace(shown, message="\n".join(shown.message.splitlines()[:2]), causes=shown.causes[:_FEW])
    return [printable(_headline(found, run)), *(f"  {line}" for line in failures.details(short, None, facts))]


def _what_it_holds(subject: Subject, demonstration: Demonstration, names_the_source: bool) -> str:
    """The warning of what a folder gives away."""
    weights = [] if demonstration.is_as_given else subject.graph.weights_of(demonstration.part.nodes)
    size = sum(weight.nbytes for weight in weights)
    held = f"{counted(len(weights), 'tensor')} of your model's weights ({size:,} bytes), and " if weights else ""
    source = "a line of your source, " if names_the_source else ""
    return f"it holds {source}{held}values computed from the model's inputs; check before you share it"


def write_repro(folder: Path, subject: Subject, found: Examination, lines: list[str]) -> list[str]:
    """Writes the worst finding as a folder for the vendor, and returns what to tell the user."""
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
    repro.write(folder, finding.result, runner.target.options, part.inputs, expected, judgement, made, lines, log)
    if made.code:
        argument = "".join(f" {file}" for file in subject.file.files) if demonstration.is_as_given else ""
        wrote = f"wrote {folder}: python {folder / 'repro.py'}{argument} shows it"
    else:
        wrote = f"wrote {folder}, without a script: {made.why_not}"
    names_the_source = bool(finding.culprit.origin or found.origins or any(node.origin for node in part.nodes))
    return [wrote, _what_it_holds(subject, demonstration, names_the_source)]
