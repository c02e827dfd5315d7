"""The distinct nodes of a user's model as a suite: each op once for each of its shapes and attributes."""

from __future__ import annotations

import hashlib
import math
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property
from pathlib import Path

from ..core import dtypes
from ..core.check_id import MODEL_SUITE
from ..core.tensor import Array
from ..graphs import cutting
from ..graphs.graph import Node, Trait
from ..graphs.integer_kernels import IntegerKernel, integer_kernels
from ..graphs.model_file import ModelFile
from ..graphs.values import is_array
from ..inputs.for_graphs import given_inputs
from ..inputs.for_graphs.generated_inputs import InputGenerator
from ..ops.borrowed import BorrowedCase, LeftOut, NoCheck
from ..ops.suites import model_cases
from ..ops.suites.model_node import ModelNode
from ..oracle.trace import Trace
from ..worker.process import COMPILE_SECONDS
from .jobs import opening
from .request import InAFile, lengths_in

_LONGEST_SETTING = 16


class _GraphOps:
    def __init__(self, file: ModelFile, inputs: Mapping[str, Array]) -> None:
        self._file = file
        self._inputs = inputs

    @cached_property
    def _trace(self) -> Trace:
        return Trace(self._file.graph, self._inputs)

    @cached_property
    def _varying(self) -> set[str]:
        """The tensors whose values depend on those of the inputs, and not on their shapes alone."""
        graph = self._trace.graph
        nodes = [node for node in graph.nodes if not node.has(Trait.READS_SHAPE)]
        inputs = {port.name for port in graph.inputs}
        return inputs.union(*(node.writes for node in cutting.descendants(nodes, inputs)))

    @cached_property
    def _kernels(self) -> dict[Node, IntegerKernel]:
        """By their ops, the groups of nodes that stand for one quantized op of the file."""
        graph = self._trace.graph
        return {kernel.op: kernel for kernel in integer_kernels(graph)} if graph.inner else {}

    def _form(self, name: str) -> object:
        """What two nodes' operands must share for one check to stand for both. Weights may differ, and settings not."""
        graph, summary = self._trace.graph, self._trace.summaries.get(name)
        shape = summary.shape if summary else None
        if name in graph.constants:
            shape = graph.constants[name].shape
        is_fixed = name not in self._varying
        is_a_setting = is_fixed and shape is not None and math.prod(shape) <= _LONGEST_SETTING
        value = self._trace.values([name]).get(name) if is_a_setting else None
        return graph.dtypes.get(name), shape, is_fixed, value.tolist() if is_array(value) else None

    def _variant_name(self, node: Node) -> str:
        forms = [self._form(name) if name else None for name in node.inputs]
        sizes = [self._trace.summaries[name].shape for name in node.writes if name in self._trace.summaries]
        same_tensors = list(map(node.inputs.index, node.inputs))
        described = repr((node.definition, sorted(node.attributes.items()), forms, sizes, same_tensors))
        first = next(self._trace.summaries.get(name) for name in node.reads if name in self._varying)
        shape = "x".join(map(str, first.shape if first else ())) or "scalar"
        return f"{MODEL_SUITE}-{shape}-{hashlib.sha256(described.encode()).hexdigest()[:6]}"

    @cached_property
    def nodes(self) -> dict[str, dict[str, list[Node]]]:
        """The nodes by op and variant, without those that depend on no input: an optimizer folds such nodes."""
        alike: dict[str, dict[str, list[Node]]] = {}
        around_an_op = {node for kernel in self._kernels.values() for node in kernel.nodes if node is not kernel.op}
        for node in self._trace.graph.nodes:
            if node not in around_an_op and not self._varying.isdisjoint(node.writes):
                alike.setdefault(node.case, {}).setdefault(self._variant_name(node), []).append(node)
        return alike

    def with_its_values(self, node: Node, name: str) -> ModelNode:
        file, trace = self._file, self._trace
        graph, kernel = file.graph, self._kernels.get(node)
        nodes = kernel.nodes if kernel else [node]
        inner = {tensor for one in nodes for tensor in one.writes}
        reads = list(dict.fromkeys(read for one in nodes for read in one.reads if read not in inner))
        computed = trace.values(read for read in reads if read not in graph.constants)
        values = {read: dtypes.cast(x, graph.dtypes[read]) for read, x in computed.items() if is_array(x)}
        values |= {read: graph.constants[read].read() for read in reads if read in graph.constants}
        if len(values) < len(reads) or not trace.summaries.keys() >= inner:
            raise NoCheck("it, or a node before it, has no reference")
        shapes = {written: trace.summaries[written].shape for written in nodes[-1].writes}
        in_reading_order = {read: values[read] for read in reads}
        weights = set(reads) - self._varying
        return ModelNode(file, node, name, in_reading_order, weights, shapes, kernel)


class ModelOps:
    """The model is read when its ops are first asked for."""

    def __init__(self, written: str, dims: Sequence[str]) -> None:
        """`dims` are the values of --dim."""
        self.left_out = LeftOut()
        self.options = ["--from", written, *(word for dim in dims for word in ("--dim", dim))]
        self._source = InAFile.parse(written)
        self._lengths = lengths_in(dims)
        self._scratch = tempfile.TemporaryDirectory(prefix="opdiff-")

    @cached_property
    def _opened(self) -> opening.Opened:
        return opening.opened(self._source, Path(self._scratch.name, "model"), COMPILE_SECONDS)

    @property
    def files(self) -> list[Path]:
        return self._opened.files

    @property
    def usual_backend(self) -> str:
        return opening.usual_backend(self._opened)

    def _ops_of(self, model: opening.Opened) -> _GraphOps:
        opening.refuse_unused_lengths(self._lengths, model)
        if isinstance(model, opening.TorchProgram):
            from ..graphs.aten.file import TorchFile
            from ..inputs.for_calls.later_calls import call_with

            file = TorchFile(model.model, call_with(model.examples))
            return _GraphOps(file, file.inputs)
        graph = model.file.graph
        if model.examples is not None:
            return _GraphOps(model.file, model.examples)
        given_inputs.check_types(graph.name, graph.inputs)
        generator = InputGenerator(graph, graph, lambda inputs: Trace(graph, inputs), self._lengths, seed=0)
        return _GraphOps(model.file, next(iter(generator.sets())).inputs)

    @cached_property
    def _graphs(self) -> list[_GraphOps]:
        return [self._ops_of(model) for model in opening.by_signature(self._opened).values()]

    @property
    def ops(self) -> Sequence[str]:
        return sorted({op for graph in self._graphs for op in graph.nodes})

    def cases(self, op: str, dtypes_wanted: Sequence[str], every_sample: bool) -> Iterator[BorrowedCase]:
        variants = {name: (graph, nodes) for graph in self._graphs for name, nodes in graph.nodes.get(op, {}).items()}
        for name, (graph, nodes) in variants.items():
            try:
                cases = list(model_cases.cases_of(graph.with_its_values(nodes[0], name), dtypes_wanted))
            except NoCheck as reason:
                self.left_out.add(op, name, str(reason))
                continue
            for case in cases:
                case.used_by = tuple(node.name for node in nodes)
                yield case
