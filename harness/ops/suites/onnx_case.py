"""An ONNX sample in one dtype as a case: its model, and its reference."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from functools import cached_property

import onnx
from onnx import helper, numpy_helper

from ...core import dtypes
from ...core.exact import Effort, Exact
from ...core.tensor import Array
from ...graphs.graph import Evaluation, Graph, NoReference
from ...graphs.onnx import reading
from ...graphs.onnx.building import OPSET, element_type
from ...oracle import node_reference
from ...worker.backend import ONNX, Spec, Unsupported
from ..borrowed import BorrowedCase, Derivable
from ..case import Variant
from .onnx_opsets import fits_the_usual_opset
from .onnx_sample import OnnxSample, Shapes


class OnnxCase(BorrowedCase):
    model_format = ONNX

    def __init__(self, sample: OnnxSample, dtype: str, variants: Sequence[Variant]) -> None:
        super().__init__(sample.op, variants, dtype, f"ONNX's {sample.node.op_type}")
        self.sample = sample
        self.dtype = dtype

    @cached_property
    def _takes_any_opset(self) -> bool:
        sample = self.sample
        if sample.is_of_a_model:
            return False
        places = range(len(sample.values))
        types = [sample.dtype_of(place, self.dtype) if place in sample.examples else None for place in places]
        if not fits_the_usual_opset(sample.node, sample.opsets[""], types):
            return False
        try:
            self._model_at({"": OPSET}, self._specs({}), {})
        except Unsupported:  # a later version takes other ranks
            return False
        return True

    def _model(self, specs: Sequence[Spec], constants: Mapping[str, Array], opset: int | None) -> onnx.ModelProto:
        return self._model_at({"": opset or OPSET} if self._takes_any_opset else self.sample.opsets, specs, constants)

    def _model_at(
        self, versions: Mapping[str, int], specs: Sequence[Spec], constants: Mapping[str, Array]
    ) -> onnx.ModelProto:
        """With the outputs' dtypes and shapes as ONNX infers them. Raises `Unsupported` if it is no valid model."""
        sample, node = self.sample, onnx.NodeProto()
        node.CopyFrom(sample.node)
        node.name = node.op_type
        renamed = {sample.node.input[place]: name for place, name in sample.names.items()}
        node.input[:] = [renamed.get(name, "") for name in sample.node.input]
        node.output[:] = [name and f"output_{place}" for place, name in enumerate(sample.node.output)]
        fed = [helper.make_tensor_value_info(spec.name, element_type(spec.dtype), spec.shape) for spec in specs]
        outputs = [onnx.ValueInfoProto(name=name) for name in node.output if name]
        stored = [numpy_helper.from_array(array, name) for name, array in constants.items()]
        opsets = [helper.make_opsetid(domain, versions[domain]) for domain in dict.fromkeys(("", node.domain))]
        graph = helper.make_graph([node], sample.op, fed, outputs, stored)
        oldest_ir = max(helper.find_min_ir_version_for(opsets, ignore_unknown=True), onnx.IR_VERSION_2019_1_22)
        model = helper.make_model(graph, opset_imports=opsets, ir_version=oldest_ir)
        try:
            if sample.schema:
                context = onnx.checker.C.CheckerContext()
                context.ir_version, context.opset_imports = oldest_ir, dict(versions)
                onnx.checker.check_node(node, context)
            return onnx.shape_inference.infer_shapes(model, check_type=True, strict_mode=True)
        except (onnx.checker.ValidationError, onnx.shape_inference.InferenceError) as error:
            raise Unsupported(str(error).strip().partition("\n")[0]) from None

    def _declared(self, model: onnx.ModelProto) -> onnx.ModelProto:
        """The outputs get only their ranks, so that no runtime is told a shape."""
        for output, port in zip(model.graph.output, self.sample.outputs):
            element = output.type.tensor_type.elem_type or element_type(port.dtype)
            output.CopyFrom(helper.make_tensor_value_info(output.name, element, [None] * len(port.dims or ())))
        del model.graph.value_info[:]
        return model

    def serialized(self, specs: Sequence[Spec], constants: Mapping[str, Array], opset: int | None) -> bytes:
        return bytes(self._declared(self._model(specs, constants, opset)).SerializeToString())

    def _specs(self, shapes: Shapes) -> list[Spec]:
        """Every operand as an input."""
        sample = self.sample
        return [
            Spec(sample.names[place], sample.dtype_of(place, self.dtype), shapes.get(place, example.shape))
            for place, example in sample.examples.items()
        ]

    @cached_property
    def graph(self) -> Graph:
        """Raises `Unsupported`."""
        return reading.graph_of(self._declared(self._model(self._specs({}), {}, None)), self.name, None)

    def exact(self, operands: Mapping[str, Array], derivable: Derivable | None) -> list[Exact]:
        if not self.graph.nodes:  # a Constant is read as a stored tensor
            return [Exact(dtypes.widen(one.read()), dtype=one.dtype) for one in self.graph.constants.values()]
        effort = derivable.effort if derivable else Effort.USUAL
        return node_reference.exact_outputs(self.graph, self.graph.nodes[0], operands, effort)

    def evaluation(self, shapes: Shapes) -> Evaluation:
        """On the examples, repeated to fill these shapes. Raises `NoReference` and `Unsupported`."""
        places = zip(self.sample.examples, self._specs(shapes))
        values = {spec.name: self.sample.example_as(place, self.dtype, spec.shape) for place, spec in places}
        if not self.graph.nodes:
            return Evaluation(self.exact(values, None))
        return node_reference.evaluation(self.graph, self.graph.nodes[0], values, Effort.NONE)

    def is_valid_for(self, shapes: Shapes) -> bool:
        """Whether ONNX's inference and the reference both take these shapes, and agree on those of the outputs."""
        sample = self.sample
        sizes = {sample.names[place]: sample.examples[place] for place in sample.sizes}
        try:
            model = self._model([spec for spec in self._specs(shapes) if spec.name not in sizes], sizes, None)
            outputs = [exact.value for exact, name in zip(self.evaluation(shapes).outputs, sample.node.output) if name]
        except (NoReference, Unsupported):
            return False
        ports = map(reading.port_of, model.graph.output)
        return all(port.takes_shape(output.shape) for port, output in zip(ports, outputs))
