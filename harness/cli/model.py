"""`opdiff model`."""

from __future__ import annotations

import tempfile
import threading
from argparse import Namespace
from collections.abc import Sequence
from pathlib import Path

import onnx

from ..core import dtypes
from ..core.errors import UsageError
from ..core.text import counted, printable
from ..judging.outputs import Context, compare
from ..models import editing, feeding, noise
from ..models import graph as graphs
from ..models.analysis import Examination, Examiner
from ..models.execution import Executor
from ..models.feeding import Feed
from ..models.graph import Graph
from ..planning import targets
from ..reports import model as report
from ..reports import repro
from ..reports.files import adding_to, check_writable
from ..running.session import Session
from ..tensors.loading import load
from . import common


def _model_file(path: Path) -> Path:
    if not path.is_dir():
        return path
    found = [path / "model.onnx"] if (path / "model.onnx").exists() else sorted(path.glob("*.onnx"))
    if len(found) != 1:
        raise UsageError(f"{path} holds {len(found)} .onnx files; name one")
    return found[0]


def _refuse_unused(arguments: Namespace, options: Sequence[str], reason: str) -> None:
    for option in options:
        if option in arguments.given:
            raise UsageError(f"{option} has no effect: {reason}")


def _feeds(arguments: Namespace, graph: Graph) -> list[Feed]:
    if not arguments.inputs or Path(arguments.inputs).is_dir():
        _refuse_unused(arguments, ("--dtype", "--shape"), "it describes a raw or text file given as --inputs")
    if arguments.inputs and Path(arguments.inputs).is_dir():
        sets = feeding.data_sets(graph, Path(arguments.inputs))
        if not sets:
            raise UsageError(f"{arguments.inputs} holds no test_data_set_N folder")
        return sets
    if arguments.inputs:
        tensors = {
            name: x for name, x in load(arguments.inputs, common.layout_from(arguments)).items() if "#" not in name
        }
        return [Feed(feeding.checked(graph, tensors, arguments.inputs), f"from {Path(arguments.inputs).name}")]
    lengths = {}
    for written in arguments.dim:
        name, _, length = written.rpartition("=")
        if not name or not length.isdecimal():
            raise UsageError(f"cannot read --dim {written}; write it as sequence_length=128")
        lengths[name] = int(length)
    stored = feeding.data_sets(graph, arguments.model) if arguments.model.is_dir() else []
    if stored:
        _refuse_unused(arguments, ("--dim", "--seed"), f"{arguments.model} has inputs of its own; name its .onnx file")
    return stored or [feeding.generated(graph, lengths, arguments.seed)]


def _reference(arguments: Namespace, graph: Graph, scratch: Path) -> Graph | None:
    if arguments.reference is None:
        return None
    reference = graphs.load(_model_file(arguments.reference), scratch / "reference")
    for kind, ours, theirs in (
        ("inputs", graph.inputs, reference.inputs),
        ("outputs", graph.outputs, reference.outputs),
    ):
        if len(ours) != len(theirs):
            raise UsageError(
                f"{graph.name} has {len(ours)} {kind}, and the reference {reference.name} has {len(theirs)}"
            )
    return reference


def _write_repro(folder: Path, graph: Graph, executor: Executor, found: Examination, lines: list[str]) -> list[str]:
    finding = next((one for one in found.findings if one.nodes), None)
    if finding is None:
        return ["nothing was written: no finding shows in a part of the model on these inputs"]
    inputs = {
        name: dtypes.cast(x, graph.types[name])
        for name, x in finding.inputs.items()
        if name in editing.ends(graph, finding.nodes)[0]
    }
    model = editing.excerpt(
        graph, finding.nodes, inputs, finding.expected or editing.ends(graph, finding.nodes)[1], whole=True
    )
    editing.strip_metadata(model)
    outputs, expected = executor.run(model, inputs).outputs, list(finding.expected.values())
    context = Context("float32", lambda _: noise.BUDGET, ("onnx",))
    compared = compare(outputs, expected, context) if outputs else []
    made, log = executor.reproduction(model, inputs)
    exact = [one.value for one in expected]
    repro.write(
        repro.Bundle(
            finding.result,
            executor.target.options,
            inputs,
            outputs,
            exact,
            compared,
            context.tolerance_for,
            made,
            lines,
            log,
        ),
        folder,
    )
    script = f": python {folder / 'repro.py'} shows it" if made.code else f", without a script: {made.why_not}"
    weights = graphs.weights_in(model)
    size = sum(tensor.ByteSize() for tensor in weights)
    held = f"{counted(len(weights), 'tensor')} of your model's weights ({size:,} bytes), and " if weights else ""
    return [
        f"wrote {folder}{script}",
        f"it holds {held}values computed from the model's inputs; check before you share it",
    ]


def _save_mixed(path: Path, graph: Graph, found: Examination) -> str:
    if found.mixed is None:
        return f"{path} was not written: no nodes are worth keeping in float32"
    large = bool(graph.folder) and sum(graph.constant(name).nbytes for name in graph.constants) > 1 << 30
    for tensor in found.mixed.graph.initializer:
        if tensor.data_location == onnx.TensorProto.EXTERNAL:
            tensor.CopyFrom(onnx.numpy_helper.from_array(graph.array(tensor), tensor.name))
    with adding_to(path.parent) as draft:
        onnx.save(found.mixed, draft / path.name, "protobuf", save_as_external_data=large, location=f"{path.name}.data")
    return f"wrote {path}"


def _check_destinations(arguments: Namespace, opened: list[Graph]) -> None:
    folders = [Path(path) for path in (arguments.model, arguments.inputs) if path]
    stored = [file for folder in folders for file in folder.glob("test_data_set_*/*.pb")]
    common.check_reports(arguments, [*stored, *(file for graph in opened for file in graph.files)])
    if arguments.repro:
        repro.check_empty(arguments.repro)
    if arguments.save_mixed:
        check_writable(arguments.save_mixed)
        for path in (arguments.save_mixed, Path(f"{arguments.save_mixed}.data")):
            if path.exists():
                raise UsageError(f"{path} exists; give --save-mixed a new file")


def main(arguments: Namespace) -> int:
    settings = common.settings_from(arguments, backends=[arguments.target], runs_project_code=False)
    target = targets.parse(arguments.target, settings.catalog)
    if target.format != "onnx":
        raise UsageError(f"{target.label} does not take ONNX models; opdiff list shows the backends that do")
    session = Session(common.limits_from(arguments))
    starting = threading.Thread(target=session.probe, args=(target,))
    starting.start()
    try:
        with tempfile.TemporaryDirectory(prefix="opdiff-") as name:
            is_here = not target.command and not target.backend.converter
            graph = graphs.load(_model_file(arguments.model), Path(name, "model") if is_here else None)
            feeding.check_types(graph)
            reference, feeds = _reference(arguments, graph, Path(name)), _feeds(arguments, graph)
            _check_destinations(arguments, [graph, reference] if reference else [graph])
            executor = Executor(session, target, graph)
            starting.join()
            for feed in feeds:
                found = Examiner(graph, reference, executor, settings.tolerances, feed).examine()
                run = report.as_run(found)
                if not run.passed:
                    break
            lines = report.lines_of(found, run, graph.name, feed.origin)
            extra = _write_repro(arguments.repro, graph, executor, found, lines) if arguments.repro else []
            extra += [_save_mixed(arguments.save_mixed, graph, found)] if arguments.save_mixed else []
    finally:
        session.cancel()
        starting.join()
        session.close()
    return common.finish_with(lines, run, arguments, [f"  {printable(line)}" for line in extra])
