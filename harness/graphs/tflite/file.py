"""A .tflite file, opened for reading."""

from __future__ import annotations

import struct
from collections.abc import Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
from ai_edge_litert import schema_py_generated as schema

from ...core.errors import UsageError
from ...core.lookalikes import refuse_lfs_pointer
from ...worker.backend import TFLITE
from ..model_file import Executable, ModelFile, Part
from . import reading, writing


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


class TfliteFile(ModelFile):
    def __init__(self, data: bytes, name: str, files: Sequence[Path] = ()) -> None:
        self._data = data
        self.files = files
        try:
            self._model = parsed(data)
            self._names = reading.tensor_names(self._model)
            self.graph = reading.graph_of(self._model, self._names, name)
        except UsageError:
            raise
        except (struct.error, IndexError, TypeError, ValueError):  # how a flatbuffer's reader runs off its end
            raise UsageError(f"{name} is truncated, or not a .tflite model") from None

    @cached_property
    def by_signature(self) -> dict[str, TfliteFile]:
        """A file for each of the model's functions. This one stands for the first."""
        files = {}
        for signature in sorted(reading.as_list(self._model.signatureDefs), key=lambda one: one.subgraphIndex):
            key = (signature.signatureKey or b"").decode(errors="replace")
            if signature.subgraphIndex >= len(self._model.subgraphs):
                raise UsageError(f"{self.graph.name} has no subgraph for its signature {key!r}")
            if signature.subgraphIndex:
                data = writing.packed(writing.of_a_signature(self._model, signature))
                files[key] = TfliteFile(data, f"{self.graph.name}:{key}", self.files)
            else:
                files[key] = self
        return files or {"": self}

    @property
    def has_quantized_ends(self) -> bool:
        subgraph = self._model.subgraphs[0]
        ends = (*reading.as_list(subgraph.inputs), *reading.as_list(subgraph.outputs))
        return any(reading.quantization_of(subgraph.tensors[index]) for index in ends)

    def with_float_ends(self) -> TfliteFile:
        if not self.has_quantized_ends:
            return self
        model = writing.with_float_ends(self._model, self._names)
        return TfliteFile(writing.packed(model), self.graph.name, self.files)

    def as_given(self) -> Executable:
        return _executable(self._data)

    def executable(self, part: Part) -> Executable:
        return _executable(writing.packed(writing.part_of(self._model, self._names, part)))


def load(path: Path) -> TfliteFile:
    try:
        refuse_lfs_pointer(path)
        return TfliteFile(path.read_bytes(), path.name, [path])
    except OSError as error:
        raise UsageError(f"cannot read {path}: {error.strerror}") from None
