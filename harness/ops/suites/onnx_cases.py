"""The cases that an ONNX sample gives: their models and references, dtypes, longer shapes and input classes."""

from __future__ import annotations

import math
from collections.abc import Collection, Iterator, Mapping, Sequence
from functools import cached_property

import onnx
from onnx import helper, numpy_helper

from ... import inputs
from ...core import dtypes
from ...core.arithmetic import Arithmetic
from ...core.exact import Effort, Exact
from ...core.tensor import Array
from ...graphs.graph import Evaluation, Graph, NoReference, Shape
from ...graphs.onnx import reading
from ...graphs.onnx.building import OPSET, element_type
from ...graphs.onnx.semantics import attributes_of
from ...inputs import InputClass
from ...oracle import node_reference
from ...oracle.interpreter import Interpreter, WithScales
from ...worker.backend import ONNX, Spec, Unsupported
from ..borrowed import BorrowedCase, Derivable, NoCheck
from ..case import Variant
from . import hard_inputs
from .hard_inputs import PAST_A_VECTOR
from .onnx_sample import OnnxSample, Shapes, takes

_MOST_ROWS = 500
"""A sample with more is past a vector in some other axis, and would only get slow."""
_WITH_A_TABLE = ("ReverseSequence", "RotaryEmbedding")
"""A table that comes with their samples is made for their lengths."""
_WITH_CHANNELS = ("BatchNormalization", "Conv", "ConvTranspose", "InstanceNormalization")
"""Their second axis holds channels, as a pool's does. Their weights and statistics have one for each."""
_MORE_CHANNELS = 19
_NEWEST_READ = 29
"""What each op's versions up to this one have changed is known to `_has_a_newer_meaning`."""


def _has_a_newer_meaning(node: onnx.NodeProto, dtype: str) -> bool:
    """Whether the node relies on a change that the schemas' signatures do not show."""
    if node.op_type == "Mod":
        return bool(attributes_of(node.attribute).get("fmod")) != dtypes.is_float(dtype)
    return node.op_type in ("Attention", "BitShift", "HammingWindow")


def fits_the_usual_opset(node: onnx.NodeProto, opset: int, input_dtypes: Sequence[str | None]) -> bool:
    """Whether the node means in opdiff's usual opset what it means in its own.

    ONNX's tests use each op's newest version, which few runtimes have yet.
    """
    if not onnx.defs.has(node.op_type, OPSET):
        return False
    own, usual = (onnx.defs.get_schema(node.op_type, version) for version in (opset, OPSET))
    if own.since_version <= usual.since_version:
        return own.since_version == usual.since_version and not usual.deprecated
    if own.since_version > _NEWEST_READ or len(node.input) > usual.max_input:
        return False
    for name, value in attributes_of(node.attribute).items():
        if name not in usual.attributes:
            return False
        is_a_choice = isinstance(value, str) and value in own.attributes[name].description
        if is_a_choice and value not in usual.attributes[name].description:
            return False
    takes_its_dtypes = all(takes(usual, place, dtype) for place, dtype in enumerate(input_dtypes) if dtype)
    return takes_its_dtypes and not _has_a_newer_meaning(node, next(filter(None, input_dtypes), ""))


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

    def exact(self, operands: Mapping[str, Array], arithmetic: Arithmetic, derivable: Derivable | None) -> list[Exact]:
        if not self.graph.nodes:  # a Constant is read as a stored tensor
            return [Exact(dtypes.widen(one.read()), dtype=one.dtype) for one in self.graph.constants.values()]
        return node_reference.exact_outputs(
            self.graph, self.graph.nodes[0], operands, derivable.closest_look if derivable else None
        )

    def evaluation(self, shapes: Shapes) -> Evaluation:
        """On the examples, repeated to fill these shapes. Raises `NoReference` and `Unsupported`."""
        places = zip(self.sample.examples, self._specs(shapes))
        values = {spec.name: self.sample.example_as(place, self.dtype, spec.shape) for place, spec in places}
        if not self.graph.nodes:
            return Evaluation(self.exact(values, Arithmetic(self.dtype), None))
        return Interpreter(self.graph, WithScales(Effort.NONE)).evaluate(self.graph.nodes[0], values)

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


def _in_its_first_dtype(sample: OnnxSample) -> OnnxCase:
    """A case without variants, for trying the sample out."""
    return OnnxCase(sample, sample.dtypes[0], [])


def _can_grow(sample: OnnxSample) -> bool:
    shape = sample.examples[sample.refilled[0]].shape
    if not shape or sample.node.op_type in _WITH_A_TABLE:
        return False
    return 0 < shape[-1] < PAST_A_VECTOR and 0 < math.prod(shape[:-1]) <= _MOST_ROWS


def _companions(sample: OnnxSample, length: int) -> list[int]:
    """The operands, such as labels or a mask, that keep their values and have to grow with the data."""
    writes_by_index = "Scatter" in sample.node.op_type or sample.node.op_type == "MaxUnpool"
    if length == 1 or writes_by_index:  # a repeated index would write to one place twice
        return []
    kept = [place for place in sample.examples if place not in (*sample.refilled, *sample.sizes)]
    return [place for place in kept if sample.examples[place].shape[-1:] == (length,)]


def _longer_shapes(sample: OnnxSample) -> Iterator[Shapes]:
    """Guesses at how the other operands must grow if the first one's last axis does, the likeliest first."""
    first, *others = sample.refilled
    length = sample.examples[first].shape[-1]

    def in_every_axis(place: int) -> Shape:
        return tuple(PAST_A_VECTOR if one == length else one for one in sample.examples[place].shape)

    def in_its_last_axis(place: int) -> Shape:
        return (*sample.examples[place].shape[:-1], *in_every_axis(place)[-1:])

    alone = {place: in_its_last_axis(place) for place in (first, *_companions(sample, length))}
    yield alone
    if "kernel_shape" not in sample.attributes:  # nothing checks a longer weight against it
        yield alone | {place: in_its_last_axis(place) for place in others}
        yield alone | {place: in_every_axis(place) for place in others}


def _with_more_channels(sample: OnnxSample) -> Shapes:
    """The operands' shapes with more channels, or nothing if the sample cannot have those."""
    op, first = sample.node.op_type, sample.examples[0].shape
    if not (op in _WITH_CHANNELS or op.endswith("Pool")) or math.prod(first[2:]) > _MOST_ROWS:
        return {}
    shapes = {0: (first[0], _MORE_CHANNELS, *first[2:])}
    for place in sample.examples.keys() - {0}:
        shape = sample.examples[place].shape
        shapes[place] = (*(_MORE_CHANNELS if length == first[1] else length for length in shape[:2]), *shape[2:])
    return shapes if _in_its_first_dtype(sample).is_valid_for(shapes) else {}


def _own_classes(sample: OnnxSample) -> list[InputClass]:
    """The input classes that depend on a sample's other operands: a quantizer's ties, and indices from the end."""
    op, names = sample.node.op_type, sample.names
    if op == "QuantizeLinear" and sample.refilled and sample.examples[1].size == 1:
        step = float(sample.examples[1].item())
        return [InputClass("half-steps", lambda draw: step * (draw.rng.integers(-40, 40, draw.shape) + 0.5))]
    has_free_indices = 1 in sample.examples and 1 not in sample.weights
    if op in ("Gather", "GatherElements") and has_free_indices and sample.examples[1].size > 1:
        length = sample.examples[0].shape[sample.attributes.get("axis", 0)]
        from_the_end = sample.examples[1] % length - length
        return [inputs.normal.but("negative-indices", **{names[1]: inputs.given(from_the_end)})]
    return []


def _variant(sample: OnnxSample, dtype: str, name: str, shapes: Shapes, classes: Sequence[InputClass]) -> Variant:
    operands = {
        sample.names[place]: sample.operand(place, dtype, shapes.get(place, example.shape))
        for place, example in sample.examples.items()
    }
    attributes = {key: value for key, value in sample.attributes.items() if isinstance(value, (int, float, str, list))}
    return Variant(name).changed(operands=operands, attributes=attributes).on(*classes)


def check_usable(sample: OnnxSample) -> None:
    """Raises `NoCheck` if the sample gives no check."""
    names = [*(value.dtype.name for value in sample.examples.values()), *(port.dtype for port in sample.outputs)]
    if not set(names) <= set(dtypes.SENDABLE) or not sample.dtypes:
        raise NoCheck("it has a dtype that opdiff lacks")
    try:
        evaluation = _in_its_first_dtype(sample).evaluation({})
    except (NoReference, Unsupported):
        raise NoCheck("it has no reference") from None
    if evaluation.is_random:
        raise NoCheck("its result is random")


def cases_of(sample: OnnxSample, wanted: Collection[str], with_hard_inputs: bool = True) -> Iterator[OnnxCase]:
    """In those of its dtypes that are wanted. The hard inputs go to the longer shapes, where there are any."""
    refills = with_hard_inputs and bool(sample.refilled)
    resizes = refills and not sample.is_of_a_model
    longer: Shapes = {}
    if resizes and _can_grow(sample):
        longer = next(filter(_in_its_first_dtype(sample).is_valid_for, _longer_shapes(sample)), {})
    wider = _with_more_channels(sample) if resizes else {}
    examples = hard_inputs.examples({sample.names[place]: sample.examples[place] for place in sample.refilled})
    for dtype in (dtype for dtype in sample.dtypes if dtype in wanted):
        hard = sample.hard_classes(dtype) if refills else []
        on_its_own_shapes = [examples] if dtype == sample.own_dtype else []
        if not longer:
            on_its_own_shapes += hard
        elif on_its_own_shapes:
            on_its_own_shapes += hard[:1]
        if with_hard_inputs:
            on_its_own_shapes += [one for one in _own_classes(sample) if dtype in one.dtypes]
        variants = [_variant(sample, dtype, sample.name, {}, on_its_own_shapes)] if on_its_own_shapes else []
        if longer and hard:
            variants.append(_variant(sample, dtype, f"{sample.name}-longer", longer, hard))
        if wider and hard:
            variants.append(_variant(sample, dtype, f"{sample.name}-wider", wider, hard[:1]))
        if variants:
            yield OnnxCase(sample, dtype, variants)
