"""`opdiff model`."""

from __future__ import annotations

import tempfile
from argparse import Namespace
from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

from ..core.errors import UsageError
from ..core.text import printable
from ..graphs.graph import Port
from ..inputs.for_graphs import given_inputs
from ..inputs.for_graphs.given_inputs import InputSet
from ..models.examination import Examination
from ..models.jobs import opening
from ..models.pipeline import ModelExamination
from ..models.request import InAFile, ModelRequest, lengths_in
from ..reports import model as report
from ..reports import repro
from ..reports.files import adding_to, check_writable
from ..worker.backend import ATEN, ONNX
from ..worker.process import COMPILE_SECONDS
from ..worker.session import Session, stopping
from . import common


def _given_sets(arguments: Namespace, ports: Sequence[Port], outputs: Sequence[str]) -> list[InputSet]:
    if arguments.inputs and not any(Path(arguments.inputs).glob("test_data_set_*")):
        return given_inputs.from_file(ports, arguments.inputs, common.layout_from(arguments))
    common.refuse_unused(arguments, ("--dtype", "--shape"), "it describes a raw or text file given as --inputs")
    folder = Path(arguments.inputs or arguments.model)
    sets = given_inputs.from_test_data(ports, outputs, folder) if folder.is_dir() else []
    if sets:
        common.refuse_unused(arguments, ("--dim", "--seed"), f"{folder} has inputs of its own; name its .onnx file")
    return sets


def _save_mixed(path: Path, found: Examination) -> str:
    if found.proposal is None:
        return f"{path} was not written: no nodes of a half type are worth keeping in float32"
    with adding_to(path.parent) as draft:
        found.proposal.file.save(draft / path.name)
    return f"wrote {path}"


def _check_destinations(arguments: Namespace, read: Iterable[Path]) -> None:
    folders = [Path(path) for path in (arguments.model, arguments.inputs) if path]
    stored = [file for folder in folders for file in folder.glob("test_data_set_*/*.pb")]
    common.check_reports(arguments, [*stored, *read])
    if arguments.repro:
        repro.check_empty(arguments.repro)
    if arguments.save_mixed:
        if opening.format_by_name(InAFile.parse(arguments.model)) != ONNX:
            raise UsageError("--save-mixed writes ONNX models only")
        check_writable(arguments.save_mixed)
        for path in (arguments.save_mixed, Path(f"{arguments.save_mixed}.data")):
            if path.exists():
                raise UsageError(f"{path} exists; give --save-mixed a new file")


def request_from(arguments: Namespace) -> ModelRequest:
    return ModelRequest(
        InAFile.parse(arguments.model),
        InAFile.parse(arguments.reference) if arguments.reference else None,
        arguments.target,
        partial(_given_sets, arguments),
        lengths_in(arguments.dim),
        arguments.seed,
        arguments.grad,
        arguments.max_error,
    )


def main(arguments: Namespace) -> int:
    request, limits = request_from(arguments), common.limits_from(arguments)
    settings = common.settings_from(arguments, backends=[request.backend or "onnxruntime"], runs_project_code=False)
    if opening.format_by_name(request.model) in (ATEN, None) and "--timeout" not in arguments.given:
        limits = replace(limits, seconds=COMPILE_SECONDS)
    with tempfile.TemporaryDirectory(prefix="opdiff-") as scratch, stopping(Session(limits)) as session:
        _check_destinations(
            arguments, [one.path for one in (request.model, request.reference) if isinstance(one, InAFile)]
        )
        with common.reporting_if_stopped(arguments):
            examination = ModelExamination(request, settings, session, Path(scratch))
        _check_destinations(arguments, examination.files)
        with common.reporting_if_stopped(arguments, lambda: report.as_run(examination.so_far)):
            examined = examination.run(common.progress)
        run = report.as_run(examined.found)
        lines, extra = report.lines_of(examined.found, run), []
        with common.reporting_if_stopped(arguments, lambda: replace(run, notes=lines)):
            if arguments.repro:
                extra += report.write_repro(arguments.repro, examined.subject, examined.found, lines)
            if arguments.save_mixed:
                extra.append(_save_mixed(arguments.save_mixed, examined.found))
    return common.finish_with(lines, run, arguments, [f"  {printable(line)}" for line in extra])
