"""The tensors that an ONNX model stores, inside its file or beside it."""

from __future__ import annotations

import math
import os
import shutil
from collections.abc import Iterator, Mapping
from pathlib import Path

import numpy as np
import onnx
from onnx import TensorProto, external_data_helper, helper, numpy_helper

from ...core.errors import UsageError
from ...core.lookalikes import refuse_lfs_pointer
from ...core.tensor import Array

_SMALL = 1 << 16
_PAGE = 4096
_SPILLED = "weights.bin"


def bodies_of(node: onnx.NodeProto) -> dict[str, onnx.GraphProto]:
    return {attribute.name: attribute.g for attribute in node.attribute if attribute.HasField("g")}


def _stored_in(graph: onnx.GraphProto | onnx.FunctionProto) -> Iterator[TensorProto]:
    yield from getattr(graph, "initializer", ())
    for sparse in getattr(graph, "sparse_initializer", ()):
        yield from (sparse.values, sparse.indices)
    for node in graph.node:
        for attribute in node.attribute:
            yield from [attribute.t] if attribute.HasField("t") else attribute.tensors
            yield from (attribute.sparse_tensor.values, attribute.sparse_tensor.indices)
            for body in [attribute.g] if attribute.HasField("g") else attribute.graphs:
                yield from _stored_in(body)


def external_tensors(model: onnx.ModelProto) -> list[TensorProto]:
    """The tensors whose data is in another file, in bodies and attributes too."""
    stored = (tensor for graph in (model.graph, *model.functions) for tensor in _stored_in(graph))
    return [tensor for tensor in stored if tensor.data_location == TensorProto.EXTERNAL]


def external_files(model: onnx.ModelProto, path: Path) -> dict[str, Path]:
    """The real file behind each location that the model at `path` names."""
    files = {}
    for tensor in external_tensors(model):
        try:
            info = external_data_helper.ExternalDataInfo(tensor)
        except ValueError as error:
            raise UsageError(f"{path}: {error}") from None
        file = (path.parent / info.location).resolve()
        # A hub's cache links a model and its data into one other folder, which is as good as their own.
        is_near = any(file.is_relative_to(folder) for folder in (path.parent.resolve(), path.resolve().parent))
        if not is_near or Path(info.location).is_absolute() or ".." in Path(info.location).parts:
            raise UsageError(
                f"{path}: the external data of {tensor.name!r}, {info.location}, lies outside the model's folder"
            )
        if not file.is_file():
            raise UsageError(f"{path}: the external data file {info.location} is missing")
        refuse_lfs_pointer(file)
        if (info.offset or 0) + (info.length or 0) > file.stat().st_size:
            raise UsageError(f"{path}: the external data file {info.location} is truncated")
        files[info.location] = file
    return files


def folder_without_links(files: Mapping[str, Path], home: Path, scratch: Path) -> Path:
    """A folder that holds the files themselves. Runtimes refuse a symbolic link that leaves the model's folder."""
    if all(file.is_relative_to(home.resolve()) for file in files.values()):
        return home.absolute()
    for location, file in {Path(location): file for location, file in files.items()}.items():
        (scratch / location).parent.mkdir(parents=True, exist_ok=True)
        try:
            os.link(file, scratch / location)
        except OSError:  # another file system, or another user's file
            shutil.copyfile(file, scratch / location)
    return scratch


def spilled(model: onnx.ModelProto, folder: Path) -> onnx.ModelProto:
    """The model with its large weights in a file, so that no part that is cut from it holds them again."""
    folder.mkdir(exist_ok=True)
    with (folder / _SPILLED).open("wb") as file:
        for tensor in model.graph.initializer:
            if math.prod(tensor.dims) > _SMALL and (data := tensor.raw_data):
                file.seek(-file.tell() % _PAGE, os.SEEK_CUR)
                external_data_helper.set_external_data(tensor, _SPILLED, file.tell(), len(data))
                file.write(data)
                tensor.ClearField("raw_data")
    return onnx.load_from_string(model.SerializeToString())  # a message gives back no memory while it lives


def read(tensor: TensorProto, folder: Path | None) -> Array:
    """External data is mapped, so that its pages are given back with the array."""
    if tensor.data_location != TensorProto.EXTERNAL:
        try:
            return numpy_helper.to_array(tensor)
        except (ValueError, TypeError) as error:
            raise UsageError(f"the model's tensor {tensor.name!r} cannot be read: {error}") from None
    assert folder is not None
    dtype = helper.tensor_dtype_to_np_dtype(tensor.data_type)
    info = external_data_helper.ExternalDataInfo(tensor)
    size = math.prod(tensor.dims)
    if not size:
        return np.empty(tensor.dims, dtype)
    file = folder / info.location
    is_packed = dtype.itemsize == 1 and info.length and info.length < size
    try:
        if is_packed:
            data = np.fromfile(file, np.uint8, info.length, offset=info.offset or 0).tobytes()
            return numpy_helper.to_array(TensorProto(dims=tensor.dims, data_type=tensor.data_type, raw_data=data))
        return np.asarray(np.memmap(file, dtype, "r", info.offset or 0, (size,))).reshape(tensor.dims)
    except ValueError:
        raise UsageError(f"the external data file {info.location} is truncated") from None
