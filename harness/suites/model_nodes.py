"""One node of a model, with the values that it gets there, as cases. Each format has its own way to a backend."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass

from .. import inputs
from ..catalog.borrowed import BorrowedCase, Derivable, NoCheck
from ..catalog.case import Variant
from ..core import dtypes
from ..core.errors import OutsideDomain
from ..core.exact import Effort, Exact
from ..core.tensor import Array
from ..graphs.graph import Graph, Node, Port, Shape, Trait
from ..graphs.model_file import ModelFile, Part
from ..graphs.values import is_float
from ..inputs import Operand
from ..worker.backend import ATEN, ONNX, Spec
from . import hard_inputs, node_reference
from .hard_inputs import OpKind


@dataclass(frozen=True, eq=False)
class ModelNode:
    file: ModelFile
    node: Node
    name: str
    """That of its variant."""
    values: Mapping[str, Array]
    """What it reads, in the model's own dtypes."""
    weights: Collection[str]
    """The tensors among those that depend on no input."""
    output_shapes: Mapping[str, Shape]

    @property
    def graph(self) -> Graph:
        return self.file.graph

    @property
    def refilled(self) -> list[str]:
        sizes = {self.node.inputs[place] for place in self.node.shape_operands}
        floats = {name: x for name, x in self.values.items() if is_float(x) and name not in (*self.weights, *sizes)}
        free = [name for name, x in floats.items() if x.size and not hard_inputs.is_a_mask(x)]
        return [name for name in free if floats[name].dtype == floats[free[0]].dtype]

    @property
    def dtype(self) -> str:
        names = [self.values[name].dtype.name for name in (*self.refilled, *self.values)]
        return next((name for name in names if name in dtypes.NAMES), "float32")


def _onnx_cases(found: ModelNode, wanted: Sequence[str]) -> Iterable[BorrowedCase]:
    from ..formats.onnx.semantics import OnnxSemantics, proto_of
    from . import onnx_cases

    node, graph = found.node, found.graph
    assert isinstance(graph.semantics, OnnxSemantics)
    sample = onnx_cases.OnnxSample(
        op=node.case,
        name=found.name,
        node=proto_of(node),
        opsets=graph.semantics.opsets,
        values=[found.values.get(name) for name in node.inputs],
        outputs=[Port(name, graph.dtypes[name], found.output_shapes[name]) for name in node.writes],
        weights=[place for place, name in enumerate(node.inputs) if name in found.weights],
        is_of_a_model=True,
    )
    if reason := onnx_cases.why_left_out(sample):
        raise NoCheck(reason)
    return onnx_cases.cases_of(sample, wanted or sample.dtypes[:1])


class PartCase(BorrowedCase):
    """The node as its own file writes it, at its own shapes and in its own dtype."""

    def __init__(self, found: ModelNode) -> None:
        node, refilled = found.node, found.refilled
        self.found = found
        self.model_format = found.graph.semantics.format
        self._tensors = {
            f"x{place}": name for place, name in enumerate(found.values) if name not in found.graph.constants
        }
        """By operand, the tensor's name in the model."""
        examples = {operand: found.values[name] for operand, name in self._tensors.items()}
        free = {operand: examples[operand] for operand, name in self._tensors.items() if name in refilled}
        operands = {
            operand: Operand(x.shape) if operand in free else Operand(x.shape, inputs.given(x), x.dtype.name)
            for operand, x in examples.items()
        }
        kind = OpKind.ORDERS if node.has(Trait.MOVES) else OpKind.COMBINES
        hard = hard_inputs.classes_for(kind, found.dtype, multiplies=True) if free else []
        variant = Variant(found.name).changed(operands=operands, attributes=node.attributes)
        super().__init__(node.case, [variant.on(hard_inputs.examples(free), *hard)], found.dtype, node.op)

    def serialized(self, specs: Sequence[Spec], constants: Mapping[str, Array], opset: int | None) -> bytes:
        found = self.found
        part = Part([found.node], {name: found.values[name] for name in self._tensors.values()}, found.node.writes)
        return found.file.shareable(part).data.tobytes()

    def exact(self, operands: Mapping[str, Array], derivable: Derivable | None) -> list[Exact]:
        values = {self._tensors[operand]: array for operand, array in operands.items()}
        if any(array.shape != self.found.values[name].shape for name, array in values.items()):
            raise OutsideDomain("the node is written for the model's shapes")
        effort = derivable.effort if derivable else Effort.USUAL
        return node_reference.exact_outputs(self.found.graph, self.found.node, values, effort)


def cases_of(found: ModelNode, wanted: Sequence[str]) -> Iterable[BorrowedCase]:
    """Raises `NoCheck`."""
    model_format = found.graph.semantics.format
    if found.node.bodies:
        raise NoCheck("it has a subgraph")
    if not found.graph.inner.isdisjoint((*found.node.reads, *found.node.writes)):
        raise NoCheck("it is part of a quantized op, which opdiff model judges")
    if model_format == ONNX:
        return _onnx_cases(found, wanted)
    if model_format == ATEN:
        from . import aten_nodes

        return aten_nodes.cases_of(found.node, found.name, found.values, found.refilled, found.weights, wanted)
    return [PartCase(found)] if not wanted or found.dtype in wanted else []
