"""A .tflite file, and the new models that are made from its operators."""

from __future__ import annotations

import copy
import struct
from collections.abc import Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

import flatbuffers
import numpy as np
from ai_edge_litert import schema_py_generated as schema

from ...core.errors import UsageError
from ...core.lookalikes import refuse_lfs_pointer
from ...worker.backend import TFLITE
from ..model_file import Executable, ModelFile, Part
from .reading import as_list, graph_of, quantization_of, tensor_names
from .semantics import native_of

_IDENTIFIER = b"TFL3"
_VERSIONS_OF_DEQUANTIZE = {schema.TensorType.INT8: 2, schema.TensorType.INT16: 3}


def _executable(data: bytes) -> Executable:
    return Executable(np.frombuffer(data, np.uint8), format=TFLITE)


def parsed(data: bytes) -> Any:
    if not schema.Model.ModelBufferHasIdentifier(data, 0):
        raise ValueError("it lacks the identifier")
    model = schema.ModelT.InitFromPackedBuf(data, 0)
    for buffer in model.buffers:
        if buffer.offset > 1:  # a large model keeps its weights behind the flatbuffer
            buffer.data, buffer.offset, buffer.size = np.frombuffer(data, np.uint8, buffer.size, buffer.offset), 0, 0
    return model


def packed(model: Any) -> bytes:
    builder = flatbuffers.Builder(1024)
    builder.Finish(model.Pack(builder), file_identifier=_IDENTIFIER)
    return bytes(builder.Output())


def _with(original: Any, **fields: Any) -> Any:
    changed = copy.copy(original)
    vars(changed).update(fields)
    return changed


def _calls_a_subgraph(operator: Any) -> bool:
    options = (one for one in (operator.builtinOptions, operator.builtinOptions2) if one)
    return any("subgraph" in key.lower() for one in options for key in vars(one))


class _PartWriter:
    def __init__(self, model: Any, names: Sequence[str], part: Part) -> None:
        self.model = model
        self.names = names
        self.part = part
        self.tensors: list[Any] = []
        self.buffers = [schema.BufferT() for _ in model.buffers]
        self.places: dict[str, int] = {}

    def tensor(self, index: int, name: str | None = None) -> int:
        """The place in the part of one of the model's tensors, under its own name or another."""
        if index < 0:
            return index
        name, tensor = name or self.names[index], self.model.subgraphs[0].tensors[index]
        if name not in self.places:
            self.places[name] = len(self.tensors)
            self.buffers[tensor.buffer] = self.model.buffers[tensor.buffer]
            tensor = _with(tensor, name=f"t{len(self.tensors)}")
            given = self.part.inputs.get(name, self.part.as_constants.get(name))
            if given is not None:
                tensor.shape, tensor.shapeSignature = list(given.shape), None
            if name in self.part.as_constants and given is not None:
                tensor.buffer = len(self.buffers)
                self.buffers.append(_with(schema.BufferT(), data=np.frombuffer(given.tobytes(), np.uint8)))
            self.tensors.append(tensor)
        return self.places[name]

    def operators(self) -> list[Any]:
        results: dict[int, tuple[Any, dict[int, str]]] = {}
        for node in self.part.nodes:
            native = native_of(node)
            if shown := {index: name for index, name in zip(native.outputs, node.outputs) if index is not None}:
                results.setdefault(id(native.operator), (native.operator, {}))[1].update(shown)
        return [
            _with(
                operator,
                inputs=[self.tensor(index) for index in as_list(operator.inputs)],
                outputs=[
                    self.tensor(index, names.get(index, f"unused {index}")) for index in as_list(operator.outputs)
                ],
                intermediates=[self.tensor(index) for index in as_list(operator.intermediates)],
                debugMetadataIndex=-1,
            )
            for operator, names in results.values()
        ]


def _part_of(model: Any, names: Sequence[str], part: Part) -> Any:
    writer, indices = _PartWriter(model, names, part), {name: index for index, name in enumerate(names)}
    operators = writer.operators()
    subgraph = _with(
        schema.SubGraphT(),
        inputs=[writer.tensor(indices[name]) for name in part.inputs],
        outputs=[writer.places[name] for name in part.outputs],
        operators=operators,
        tensors=writer.tensors,
    )
    others = model.subgraphs[1:] if any(map(_calls_a_subgraph, operators)) else []
    others = [_with(other, name=None, tensors=[_with(one, name=None) for one in other.tensors]) for other in others]
    for tensor in (tensor for other in others for tensor in other.tensors):
        writer.buffers[tensor.buffer] = model.buffers[tensor.buffer]
    return _with(
        schema.ModelT(),
        version=model.version,
        operatorCodes=model.operatorCodes,
        subgraphs=[subgraph, *others],
        buffers=writer.buffers,
    )


def _with_float_ends(model: Any, names: Sequence[str]) -> Any:
    """The model with a quantizer after each quantized input, and a dequantizer before each such output."""
    original = model.subgraphs[0]
    tensors, codes = list(original.tensors), list(model.operatorCodes)
    ends = {"inputs": as_list(original.inputs), "outputs": as_list(original.outputs)}
    added: dict[str, list[Any]] = {"inputs": [], "outputs": []}
    for side, op in (("inputs", schema.BuiltinOperator.QUANTIZE), ("outputs", schema.BuiltinOperator.DEQUANTIZE)):
        for place, index in enumerate(ends[side]):
            tensor, outer = tensors[index], len(tensors)
            if quantization_of(tensor):
                version = _VERSIONS_OF_DEQUANTIZE.get(tensor.type, 1) if side == "outputs" else 1
                codes.append(_with(schema.OperatorCodeT(), builtinCode=op, deprecatedBuiltinCode=op, version=version))
                source, result = (outer, index) if side == "inputs" else (index, outer)
                added[side].append(
                    _with(schema.OperatorT(), opcodeIndex=len(codes) - 1, inputs=[source], outputs=[result])
                )
                tensors[index] = _with(tensor, name=f"{names[index]}/integers".encode())
                tensors.append(_with(tensor, type=schema.TensorType.FLOAT32, quantization=None, buffer=0))
                ends[side][place] = outer
            tensors[ends[side][place]] = _with(tensors[ends[side][place]], name=names[index].encode())
    operators = [*added["inputs"], *as_list(original.operators), *added["outputs"]]
    subgraph = _with(original, tensors=tensors, operators=operators, **ends)
    return _with(model, operatorCodes=codes, subgraphs=[subgraph, *model.subgraphs[1:]], signatureDefs=None)


def _of_a_signature(model: Any, signature: Any) -> Any:
    """The model with this signature alone, whose subgraph replaces the first. No op calls a first subgraph."""
    subgraphs = [model.subgraphs[signature.subgraphIndex], *model.subgraphs[1:]]
    return _with(model, subgraphs=subgraphs, signatureDefs=[_with(signature, subgraphIndex=0)])


class TfliteFile(ModelFile):
    def __init__(self, data: bytes, name: str, files: Sequence[Path] = ()) -> None:
        self._data = data
        self.files = files
        try:
            self._model = parsed(data)
            self._names = tensor_names(self._model)
            self.graph = graph_of(self._model, self._names, name)
        except UsageError:
            raise
        except (struct.error, IndexError, TypeError, ValueError):  # how a flatbuffer's reader runs off its end
            raise UsageError(f"{name} is truncated, or not a .tflite model") from None

    @cached_property
    def by_signature(self) -> dict[str, TfliteFile]:
        """A file for each of the model's functions. This one stands for the first."""
        files = {}
        for signature in sorted(as_list(self._model.signatureDefs), key=lambda one: one.subgraphIndex):
            key = (signature.signatureKey or b"").decode(errors="replace")
            if signature.subgraphIndex >= len(self._model.subgraphs):
                raise UsageError(f"{self.graph.name} has no subgraph for its signature {key!r}")
            if signature.subgraphIndex:
                data = packed(_of_a_signature(self._model, signature))
                files[key] = TfliteFile(data, f"{self.graph.name}:{key}", self.files)
            else:
                files[key] = self
        return files or {"": self}

    @property
    def has_quantized_ends(self) -> bool:
        subgraph = self._model.subgraphs[0]
        ends = (*as_list(subgraph.inputs), *as_list(subgraph.outputs))
        return any(quantization_of(subgraph.tensors[index]) for index in ends)

    def with_float_ends(self) -> TfliteFile:
        if not self.has_quantized_ends:
            return self
        model = _with_float_ends(self._model, self._names)
        return TfliteFile(packed(model), self.graph.name, self.files)

    def as_given(self) -> Executable:
        return _executable(self._data)

    def executable(self, part: Part) -> Executable:
        return _executable(packed(_part_of(self._model, self._names, part)))


def load(path: Path) -> TfliteFile:
    try:
        refuse_lfs_pointer(path)
        return TfliteFile(path.read_bytes(), path.name, [path])
    except OSError as error:
        raise UsageError(f"cannot read {path}: {error.strerror}") from None
