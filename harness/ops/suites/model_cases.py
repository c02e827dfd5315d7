"""The cases for one node of a model. Each format has its own way to a backend."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace

import numpy as np

from ... import inputs
from ...core import dtypes
from ...core.arithmetic import Arithmetic
from ...core.errors import OutsideDomain
from ...core.exact import Effort, Exact, Implied
from ...core.tensor import Array
from ...graphs.graph import NoReference, Port, Trait
from ...graphs.integer_kernels import IntegerKernel
from ...graphs.model_file import Part
from ...inputs import Draw, InputClass, Operand
from ...oracle import node_reference
from ...oracle.interpreter import Interpreter
from ...oracle.quantized import IntegerReference
from ...worker.backend import ATEN, ONNX, Spec
from ..borrowed import BorrowedCase, Derivable, NoCheck
from ..case import Variant
from . import hard_inputs
from .hard_inputs import OpKind
from .model_node import ModelNode


def _both_ends(draw: Draw) -> Array:
    return np.asarray(draw.rng.choice(dtypes.integer_range(draw.dtype), draw.shape))


_QUANTIZED_CLASSES = (
    replace(inputs.full_range, dtypes=dtypes.QUANTIZED),
    replace(inputs.small_integers, dtypes=dtypes.QUANTIZED),
    InputClass("extremes", _both_ends, dtypes=dtypes.QUANTIZED),
)


class PartCase(BorrowedCase):
    """A node as its own file writes it, at its own shapes and in its own dtypes."""

    def __init__(self, found: ModelNode) -> None:
        self.found = found
        self.model_format = found.graph.semantics.format
        self._tensors = {
            f"x{place}": name for place, name in enumerate(found.values) if name not in found.graph.constants
        }
        """By operand, the tensor's name in the model."""
        examples = {operand: found.values[name] for operand, name in self._tensors.items()}
        dtype, refilled, classes = self._hard_inputs()
        free = {operand: examples[operand] for operand, name in self._tensors.items() if name in refilled}
        operands = {
            operand: Operand(x.shape, None if operand in free else inputs.given(x), x.dtype.name)
            for operand, x in examples.items()
        }
        variant = Variant(found.name).changed(operands=operands, attributes=found.node.attributes)
        variant = variant.on(hard_inputs.examples(free), *(classes if free else ()))
        super().__init__(found.node.case, [variant], dtype, found.node.op)

    def _hard_inputs(self) -> tuple[str, Sequence[str], Sequence[InputClass]]:
        """The dtype under test, the tensors to refill, and their classes."""
        found = self.found
        if found.kernel:
            quantized = {node.inputs[0] for node in found.kernel.nodes if node.has(Trait.DEQUANTIZES)}
            return found.kernel.dtype_in(found.graph), sorted(quantized - set(found.weights)), _QUANTIZED_CLASSES
        kind = OpKind.ORDERS if found.node.has(Trait.MOVES) else OpKind.COMBINES
        return found.dtype, found.refilled, hard_inputs.classes_for(kind, found.dtype, multiplies=True)

    def serialized(self, specs: Sequence[Spec], constants: Mapping[str, Array], opset: int | None) -> bytes:
        found = self.found
        fed = {name: found.values[name] for name in self._tensors.values()}
        part = Part(found.kernel.nodes if found.kernel else [found.node], fed, list(found.output_shapes))
        return found.file.shareable(part).data.tobytes()

    def _in_steps(self, kernel: IntegerKernel, given: Mapping[str, Array], effort: Effort) -> Exact:
        graph, (output,) = self.found.graph, kernel.quantizer.writes
        computed = Interpreter(graph).run(given, kernel.nodes, [name for node in kernel.nodes for name in node.writes])
        values = {**given, **computed}
        try:
            reference = IntegerReference(graph, kernel, values)
        except NoReference as error:
            raise OutsideDomain(str(error)) from None
        if effort is Effort.THOROUGH:
            reference.look_closer()
        exact = reference.exact

        def review(integers: Array, format_name: str) -> str | Implied:
            if integers.shape != exact.value.shape:
                return f"shape {integers.shape}, expected {exact.value.shape}"
            return Implied("dequantized values", reference.dequantized(integers), exact.value, exact.scale)

        return Exact(values[output], dtype=graph.dtypes[output], review=review)

    def exact(self, operands: Mapping[str, Array], arithmetic: Arithmetic, derivable: Derivable | None) -> list[Exact]:
        found, effort = self.found, derivable.effort if derivable else Effort.USUAL
        values = {self._tensors[operand]: dtypes.widen(array) for operand, array in operands.items()}
        if any(array.shape != found.values[name].shape for name, array in values.items()):
            raise OutsideDomain("the node is written for the model's shapes")
        if found.kernel:
            return [self._in_steps(found.kernel, values, effort)]
        return node_reference.exact_outputs(
            found.graph, found.node, values, derivable.closest_look if derivable else None
        )


def _onnx_cases(found: ModelNode, wanted: Sequence[str]) -> Iterable[BorrowedCase]:
    from ...graphs.onnx.semantics import OnnxSemantics, proto_of
    from . import onnx_cases
    from .onnx_sample import OnnxSample

    node, graph = found.node, found.graph
    assert isinstance(graph.semantics, OnnxSemantics)
    sample = OnnxSample(
        op=node.case,
        name=found.name,
        node=proto_of(node),
        opsets=graph.semantics.opsets,
        values=[found.values.get(name) for name in node.inputs],
        outputs=[Port(name, graph.dtypes[name], found.output_shapes[name]) for name in node.writes],
        weights=[place for place, name in enumerate(node.inputs) if name in found.weights],
        is_of_a_model=True,
    )
    onnx_cases.check_usable(sample)
    return onnx_cases.cases_of(sample, wanted or sample.dtypes[:1])


def cases_of(found: ModelNode, wanted: Sequence[str]) -> Iterable[BorrowedCase]:
    """Raises `NoCheck`."""
    model_format = found.graph.semantics.format
    if found.node.bodies:
        raise NoCheck("the ops in its subgraphs are not tried")
    if not (found.kernel or found.graph.inner.isdisjoint((*found.node.reads, *found.node.writes))):
        raise NoCheck("it is part of an op that quantizes as it runs, which opdiff model judges")
    if model_format == ONNX:
        return _onnx_cases(found, wanted)
    if model_format == ATEN:
        from . import aten_nodes

        return aten_nodes.cases_of(found, wanted)
    case = PartCase(found)
    return [case] if not wanted or case.dtypes[0] in wanted else []
