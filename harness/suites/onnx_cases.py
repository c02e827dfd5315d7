"""An ONNX node with example values, as a case in each of its dtypes."""

from __future__ import annotations

import math
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import onnx
from onnx import helper, numpy_helper

from .. import inputs
from ..catalog.borrowed import BorrowedCase, Derivable
from ..catalog.case import Variant
from ..core import dtypes
from ..core.exact import Effort, Exact
from ..core.tensor import Array
from ..formats.onnx import reading, traits
from ..formats.onnx.building import OPSET, element_type
from ..formats.onnx.semantics import attributes_of, schema_of
from ..graphs.graph import Evaluation, Graph, NoReference, Port, Shape
from ..inputs import InputClass, Operand
from ..worker.backend import ONNX, Spec, Unsupported
from . import hard_inputs, node_reference, onnx_operands
from .onnx_opsets import fits_the_usual_opset

_MOST_ROWS = 500

Shapes = Mapping[int, Shape]
"""By the place of an operand."""


@dataclass(frozen=True, eq=False)
class OnnxSample:
    op: str
    """As check ids spell it."""
    name: str
    """That of its variant."""
    node: onnx.NodeProto
    opsets: Mapping[str, int]
    values: Sequence[Array | None]
    """One for each of the node's inputs."""
    outputs: Sequence[Port]
    weights: Collection[int] = ()
    """The places of the operands that a model stores."""
    is_of_a_model: bool = False
    """Then its opset and its shapes are what matters, and stay."""

    @cached_property
    def schema(self) -> onnx.defs.OpSchema | None:
        return schema_of(self.node.op_type, self.node.domain, self.opsets)

    @cached_property
    def examples(self) -> dict[int, Array]:
        return {place: value for place, value in enumerate(self.values) if value is not None}

    @cached_property
    def _data(self) -> list[int]:
        return onnx_operands.data_places(self.node, self.schema, self.values)

    @cached_property
    def refilled(self) -> list[int]:
        """The places of the operands that get the input classes."""
        varying = [place for place in self._data if place not in self.weights]
        return [place for place in varying if not (self.is_of_a_model and hard_inputs.is_a_mask(self.examples[place]))]

    @property
    def own_dtype(self) -> str:
        return self.examples[self._data[0]].dtype.name if self._data else self._dtype_of_no_data

    @property
    def _dtype_of_no_data(self) -> str:
        names = [*(port.dtype for port in self.outputs), *(value.dtype.name for value in self.examples.values())]
        return next((name for name in names if name in dtypes.ALL_FLOATS), names[0])

    @property
    def dtypes(self) -> list[str]:
        """Its own comes first, if opdiff has that."""
        others = onnx_operands.other_dtypes(self.schema, self._data[0]) if self.schema and self._data else []
        return [name for name in dict.fromkeys((self.own_dtype, *others)) if name in dtypes.NAMES]

    @cached_property
    def names(self) -> dict[int, str]:
        """The operands' names in the schema, numbered where one stands for several."""
        names = {
            place: onnx_operands.formal(self.schema, place).name if self.schema else "x" for place in self.examples
        }
        written = list(names.values())
        return {place: name if written.count(name) == 1 else f"{name}{place}" for place, name in names.items()}

    @cached_property
    def sizes(self) -> list[int]:
        return traits.size_places(self.node.op_type, self.node.input)

    def dtype_of(self, place: int, under_test: str) -> str:
        own = self.examples[place].dtype.name
        if under_test == self.own_dtype or self.schema is None or place in self.sizes:
            return own
        follows = onnx_operands.shares_the_dtype(self.schema, self.values, place, self._data[0])
        is_tied = (
            onnx_operands.formal(self.schema, place).type_str
            == onnx_operands.formal(self.schema, self._data[0]).type_str
        )
        may_follow = is_tied or dtypes.is_float(under_test) or place in self._data
        return under_test if follows and may_follow and onnx_operands.takes(self.schema, place, under_test) else own


def _operand(sample: OnnxSample, place: int, dtype: str, shape: Shape) -> Operand:
    example, own_dtype = sample.examples[place], sample.dtype_of(place, dtype)
    if place in sample.refilled and own_dtype == dtype:
        return Operand(shape, onnx_operands.domain_of(sample.node.op_type, place, dtype))
    # Runtimes want to know sizes, axes, bounds and scales when they build.
    is_constant = place in sample.weights or place in sample.sizes or (example.size == 1 and place > 0)
    return Operand(shape, inputs.given(_repeated(_converted(example, own_dtype), shape)), own_dtype, is_constant)


def _repeated(values: Array, shape: Shape) -> Array:
    """Each axis repeats itself up to its new length."""
    for axis, length in enumerate(shape):
        values = values.take(range(length), axis, mode="wrap") if length != values.shape[axis] else values
    return values


def _converted(values: Array, dtype: str) -> Array:
    """Without the wrapping and the overflow that would change what the values mean."""
    if values.dtype.name == dtype or dtype == "bool":
        return values
    wide = values.astype(np.float64)
    low, high = (
        (-dtypes.limits(dtype).max, dtypes.limits(dtype).max) if dtypes.is_float(dtype) else dtypes.integer_range(dtype)
    )
    return np.where(np.isinf(wide) & dtypes.is_float(dtype), wide, wide.clip(low, high))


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
        node.input[:] = [sample.names.get(place, "") for place in range(len(sample.values))]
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
        values = {
            spec.name: dtypes.cast(_repeated(_converted(example, spec.dtype), spec.shape), spec.dtype)
            for spec, example in zip(self._specs(shapes), self.sample.examples.values())
        }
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


def _longer_shapes(sample: OnnxSample) -> Iterator[Shapes]:
    """The first operand with a longer last axis: alone, with the others' last axes, or with all of that length."""
    first = sample.refilled[0]
    shapes = {place: example.shape for place, example in sample.examples.items() if place not in sample.sizes}
    length = shapes[first][-1] if shapes[first] else 0
    if not 0 < length < hard_inputs.PAST_A_VECTOR or 0 in shapes[first] or onnx_operands.has_fixed_shapes(sample.node):
        return

    if (
        math.prod(shapes[first][:-1]) > _MOST_ROWS
    ):  # so many values are past any vector in some axis, or in all together
        return

    def longer(shape: Shape) -> Shape:
        return tuple(hard_inputs.PAST_A_VECTOR if one == length else one for one in shape)

    in_the_last_axes = {place: (*shape[:-1], *longer(shape[-1:])) for place, shape in shapes.items()}
    in_the_data = {place: in_the_last_axes[place] for place in sample.refilled}
    # Neither ONNX's inference nor every reference holds labels or lengths to the data, or a weight to its window.
    goes_with_the_data = [place for place in shapes if place not in sample.refilled and shapes[place][-1:] == (length,)]
    if onnx_operands.writes_by_index(sample.node):  # a repeated index would write to one place twice
        goes_with_the_data = []
    companions = {place: in_the_last_axes[place] for place in goes_with_the_data if length > 1}
    yield {first: in_the_data[first], **companions}
    if "kernel_shape" not in {attribute.name for attribute in sample.node.attribute}:
        yield {**in_the_data, **companions}
        yield {place: longer(shapes[place]) for place in sample.refilled} | {first: in_the_data[first], **companions}


def _variant(sample: OnnxSample, dtype: str, name: str, shapes: Shapes, classes: Sequence[InputClass]) -> Variant:
    operands = {
        sample.names[place]: _operand(sample, place, dtype, shapes.get(place, example.shape))
        for place, example in sample.examples.items()
    }
    attributes = {key: value for key, value in attributes_of(sample.node.attribute).items() if _is_plain(value)}
    return Variant(name).changed(operands=operands, attributes=attributes).on(*classes)


def _is_plain(value: object) -> bool:
    return isinstance(value, (int, float, str, list))


def why_left_out(sample: OnnxSample) -> str | None:
    """None if the sample gives a check."""
    names = [*(value.dtype.name for value in sample.examples.values()), *(port.dtype for port in sample.outputs)]
    if not set(names) <= set(dtypes.SENDABLE) or not sample.dtypes:
        return "it has a dtype that opdiff lacks"
    try:
        evaluation = OnnxCase(sample, sample.dtypes[0], []).evaluation({})
    except (NoReference, Unsupported):
        return "it has no reference"
    return "its result is random" if evaluation.is_random else None


def cases_of(sample: OnnxSample, wanted: Collection[str], with_hard_inputs: bool = True) -> Iterator[OnnxCase]:
    """In those of its dtypes that are wanted. The hard inputs go to the longer shapes, where there are any."""
    refills = with_hard_inputs and bool(sample.refilled)
    longer: Shapes = {}
    if refills and not sample.is_of_a_model:
        longer = next(filter(OnnxCase(sample, sample.dtypes[0], []).is_valid_for, _longer_shapes(sample)), {})
    kind = onnx_operands.kind_of(sample.node, attributes_of(sample.node.attribute))
    examples = hard_inputs.examples({sample.names[place]: sample.examples[place] for place in sample.refilled})
    for dtype in (dtype for dtype in sample.dtypes if dtype in wanted):
        hard = hard_inputs.classes_for(kind, dtype, onnx_operands.multiplies(sample.node.op_type)) if refills else []
        own = [examples] if dtype == sample.own_dtype else []
        variants = [_variant(sample, dtype, f"{sample.name}-longer", longer, hard)] if longer and hard else []
        if classes := [*own, *hard[: len(own) if longer else None]]:
            variants.insert(0, _variant(sample, dtype, sample.name, {}, classes))
        if variants:
            yield OnnxCase(sample, dtype, variants)
