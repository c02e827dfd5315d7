"""An ONNX file, opened for reading."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from pathlib import Path

import numpy as np
import onnx
from google.protobuf.message import DecodeError
from onnx import numpy_helper
from onnx.inliner import inline_local_functions

from ...core.errors import UsageError
from ...core.lookalikes import refuse_lfs_pointer
from ..graph import Node, Port
from ..model_file import Executable, Part
from . import reading, weights, writing

_SPILL_BYTES = 32 << 20
_MOST_INLINE_BYTES = 1 << 30


def _executable(model: onnx.ModelProto, folder: Path | None) -> Executable:
    return Executable(np.frombuffer(model.SerializeToString(), np.uint8), folder)


class OnnxFile:
    def __init__(
        self,
        model: onnx.ModelProto,
        name: str,
        folder: Path | None,
        given: Executable | None = None,
        files: Sequence[Path] = (),
    ) -> None:
        """`folder` holds the external data of `model`."""
        self._model = inline_local_functions(model) if model.functions else model
        self._folder = folder
        self._given = given
        self._stored = reading.stored_tensors(self._model.graph)
        self.files = files
        self.graph = reading.graph_of(self._model, name, folder)

    @property
    def output_ports(self) -> list[Port]:
        return [reading.port_of(value) for value in self._model.graph.output]

    def as_given(self) -> Executable:
        return self._given or _executable(self._model, self._folder)

    def executable(self, part: Part) -> Executable:
        return _executable(writing.part_of(self._model, self.graph, self._stored, part), self._folder)

    def _take_weights_inside(self, model: onnx.ModelProto) -> None:
        for tensor in weights.external_tensors(model):
            tensor.CopyFrom(numpy_helper.from_array(weights.read(tensor, self._folder), tensor.name))

    def shareable(self, part: Part) -> Executable:
        model = writing.part_of(self._model, self.graph, self._stored, part)
        self._take_weights_inside(model)
        writing.strip_metadata(model)
        return _executable(model, None)

    def with_float32(self, nodes: Collection[Node]) -> OnnxFile:
        return OnnxFile(writing.in_float32(self._model, self.graph, nodes), self.graph.name, self._folder)

    def save(self, path: Path) -> None:
        model = onnx.ModelProto()
        model.CopyFrom(self._model)
        is_large = sum(constant.nbytes for constant in self.graph.constants.values()) > _MOST_INLINE_BYTES
        self._take_weights_inside(model)
        onnx.save(model, path, "protobuf", save_as_external_data=is_large, location=f"{path.name}.data")


def _parsed(path: Path) -> onnx.ModelProto:
    if path.suffix.lower() == ".xml":
        raise UsageError(f"opdiff does not read OpenVINO's .xml; give the model from which {path} was converted")
    try:
        refuse_lfs_pointer(path)
        model = onnx.load_from_string(path.read_bytes())
    except OSError as error:
        raise UsageError(f"cannot read {path}: {error.strerror}") from None
    except DecodeError:
        raise UsageError(f"{path} is truncated, or not an ONNX model") from None
    if not model.graph.output or not model.opset_import:
        raise UsageError(f"{path} is truncated, or not an ONNX model: it has no outputs or no opset")
    return model


def load(path: Path, scratch: Path | None = None) -> OnnxFile:
    """`scratch` is a folder to make, if the backend can read this machine's files."""
    model = _parsed(path)
    external = weights.external_files(model, path)
    folder = None
    if external:
        folder = weights.folder_without_links(external, path.parent, scratch) if scratch else path.parent.absolute()
    original = Executable(np.memmap(path, np.uint8, "r"), folder)
    if scratch and not external and path.stat().st_size > _SPILL_BYTES:
        model, folder = weights.spilled(model, scratch), scratch
    return OnnxFile(model, path.name, folder, original, [path, *external.values()])
