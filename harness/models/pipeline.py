"""Takes a request through its jobs, until one fails."""

from __future__ import annotations

import threading
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, replace
from pathlib import Path

from ..core import hardware
from ..core.errors import UsageError
from ..inputs.for_graphs import generated_inputs
from ..judge.known import KnownIssues
from ..ops.settings import Settings
from ..oracle.interpreter import Progress, no_progress
from ..worker.session import Session
from .examination import Examination
from .examiner import Examiner
from .jobs import opening, routing
from .jobs.job import Job, Observations, Signature
from .quantization import is_quantized
from .quantized_copy import QuantizedCopy
from .request import ModelRequest
from .runner import ModelRunner
from .runtime.touched_ops import note_on_touched_ops
from .subject import Subject

_PASSES_BESIDE_THE_NOISE = 2
"""The exact run, and the replay of each node."""

ProgressBar = Callable[[int], AbstractContextManager[Progress]]


@dataclass(frozen=True)
class ExaminedModel:
    subject: Subject
    """The subject of the job that `found` describes."""
    found: Examination


class ModelExamination:
    """It needs a scratch folder and a session for as long as its result is used."""

    def __init__(self, request: ModelRequest, settings: Settings, session: Session, scratch: Path) -> None:
        self.request = request
        self.settings = settings
        self.session = session
        self._known_issues = KnownIssues(settings.known_issues, hardware.cpu_features())
        self._quantized: QuantizedCopy | None = None
        self.so_far: Examination | None = None
        """What the job that is running has found."""
        named = opening.format_by_name(request.model)
        early = routing.target_for(request.backend or opening.USUAL_BACKENDS[named], named, settings) if named else None
        starting = threading.Thread(target=session.probe, args=(early,))
        if early:  # the worker starts while the model is read
            starting.start()
        try:
            seconds = session.limits.seconds
            is_read_here = early is None or not (early.command or early.converter)
            model = opening.opened(request.model, scratch / "model", seconds, is_read_here)
            reference = opening.opened(request.reference, scratch / "reference", seconds) if request.reference else None
            backend = request.backend or opening.usual_backend(model)
            self.target = early or routing.target_for(backend, opening.format_of(model), settings)
            self.files = [*model.files, *(reference.files if reference else ())]
            """The user's files, which no report may replace."""
            self._torch_models = [one.model for one in (model, reference) if isinstance(one, opening.TorchProgram)]
            signatures = opening.by_signature(model).values()
            self._has_a_quantized_signature = reference is not None and any(
                isinstance(one, opening.Stored) and is_quantized(one.file.graph) for one in signatures
            )
            self._signatures = routing.signatures_of(model, reference, request, self.target, scratch)
        except KeyboardInterrupt:
            session.cancel()
            raise
        finally:
            if early:
                starting.join()

    def _quantized_copy(self, job: Job, subject: Subject) -> QuantizedCopy | None:
        """All the jobs of a signature share one."""
        is_a_quantized_copy = is_quantized(subject.graph) and job.reference is not None
        asked = self.request.max_error
        if asked is not None and not is_a_quantized_copy and not self._has_a_quantized_signature:
            raise UsageError("--max-error has no effect: it is for a quantized model with a --reference")
        if is_quantized(subject.graph) and self._quantized is None:
            self._quantized = QuantizedCopy(subject, subject.limits.max_error if asked is None else asked)
        return self._quantized

    def _run_job(self, job: Job, progress_bar: ProgressBar, has_run_before: bool) -> Examiner:
        graph, versions = job.file.graph, self.session.probe(self.target).versions
        subject = Subject(job.file, ModelRunner(self.session, self.target, graph), self.settings.tolerances, versions)
        passes = _PASSES_BESIDE_THE_NOISE + int(subject.limits.runs) + bool(job.reference)
        sets = len(job.given_sets) or generated_inputs.SETS
        with progress_bar(len(graph.nodes) * passes * sets) as advance:
            quantized = self._quantized_copy(job, subject)
            examiner = Examiner(replace(subject, progress=advance), job, self._known_issues, quantized, has_run_before)
            self.so_far = examiner.found
            if job.given_sets:
                examiner.examine_given(job.given_sets)
            else:
                examiner.examine_generated(self.request.lengths, self.request.seed)
        observed = job.own_checks(subject) if job.own_checks else Observations()
        examiner.add(observed.findings)
        examiner.found.notes += [*job.notes, *observed.notes]
        return examiner

    def _examine(self, signature: Signature, progress_bar: ProgressBar) -> ExaminedModel:
        self._quantized = None
        jobs = iter(signature.jobs)
        reported = self._run_job(next(jobs), progress_bar, has_run_before=False)
        while reported.found.has_run and not reported.found.fails and (job := next(jobs, None)):
            later = self._run_job(job, progress_bar, has_run_before=True)
            if later.found.fails:
                later.found.add_earlier_calls(reported.found)
                reported = later
            else:
                reported.found.add_call(later.found, is_the_users=not job.is_a_later_call)
        reported.conclude_the_quantized()
        reported.found.notes += [lost for model in self._torch_models for lost in model.lost_calls]
        graphs = [graph for graph in (reported.graph, reported.found.original) if graph]
        if note := note_on_touched_ops(graphs, self._known_issues, self.target.labels, reported.subject.versions):
            reported.found.notes.append(note)
        if signature.lacks_its_reference:
            reported.found.left_unjudged.append("the reference has no such function")
        return ExaminedModel(replace(reported.subject, progress=no_progress), reported.found)

    def run(self, progress_bar: ProgressBar = lambda total: nullcontext(no_progress)) -> ExaminedModel:
        first, *others = self._signatures
        examined = self._examine(first, progress_bar)
        for signature in others:
            if examined.found.fails:
                break
            other = self._examine(signature, progress_bar)
            if other.found.fails:
                other.found.notes.append(f"this is in the signature {signature.name}")
                return other
            examined.found.add_signature(signature.name, other.found)
        return examined
