"""Readers for each file format. None unpickles an object, and none allocates more than its file holds.

Each raises ValueError with the cause. A tensor that has no name in its file gets the name "".
"""

from __future__ import annotations

import base64
import io
import json
import math
import pickle
import struct
import zipfile
from collections.abc import Iterable, Iterator, Mapping
from typing import IO, Any

import numpy as np

from ...core import dtypes
from ...core.tensor import Array

MAX_BYTES = 16 << 30
_ZIP_MARK = b"PK"
Named = dict[str, Array]
_SAFETENSORS = {"BF16": "bfloat16", "BOOL": "bool", "F8_E4M3": "float8_e4m3fn", "F8_E8M0": "float8_e8m0fnu"}
_SAFETENSORS |= {f"F8_{kind.upper()}": f"float8_{kind}" for kind in ("e5m2", "e4m3fnuz", "e5m2fnuz")}
_SAFETENSORS |= {
    f"{kind[0].upper()}{bits}": f"{kind}{bits}" for kind in ("float", "int", "uint") for bits in (8, 16, 32, 64)
}


def _refuse_if_truncated(claimed: int, held: int) -> None:
    if claimed > held:
        raise ValueError(f"it is truncated: its header claims {claimed} bytes of data, and it holds {held}")


def npy(file: IO[bytes], size: int, mapped: bool = False) -> Array:
    version = np.lib.format.read_magic(file)
    read_header = np.lib.format.read_array_header_1_0 if version == (1, 0) else np.lib.format.read_array_header_2_0
    shape, fortran_order, dtype = read_header(file)
    if dtype.hasobject:
        raise ValueError("it holds pickled objects, which opdiff never loads")
    if dtype == np.dtype("V2"):  # numpy has no name for bfloat16, and saves it as two raw bytes
        dtype = dtypes.numpy_dtype("bfloat16")
    wanted = math.prod(shape) * dtype.itemsize
    _refuse_if_truncated(wanted, size - file.tell())
    if rest := size - file.tell() - wanted:
        raise ValueError(f"{rest} bytes follow its array, as when np.save is called twice on one file; use np.savez")
    data: Any = np.memmap(file, np.uint8, "r", file.tell(), wanted) if mapped and wanted else file.read(wanted)
    _refuse_if_truncated(wanted, len(data))
    array = np.frombuffer(data, dtype).reshape(shape, order="F" if fortran_order else "C")
    return array if dtype.isnative else array.astype(dtype.newbyteorder("="))


def _archive(file: IO[bytes]) -> zipfile.ZipFile:
    try:
        archive = zipfile.ZipFile(file)
    except zipfile.BadZipFile:
        raise ValueError("it is truncated, or not a zip archive") from None
    if sum(member.file_size for member in archive.infolist()) > MAX_BYTES:
        raise ValueError(f"it unpacks to more than the limit of {MAX_BYTES >> 30} GiB")
    return archive


def npz(file: IO[bytes]) -> Named:
    archive = _archive(file)
    if len(set(archive.namelist())) < len(archive.namelist()):
        raise ValueError("it has two arrays of one name")
    return {
        member.filename.removesuffix(".npy"): npy(archive.open(member), member.file_size)
        for member in archive.infolist()
    }


def safetensors(file: IO[bytes]) -> Named:
    from safetensors import SafetensorError, deserialize

    try:
        entries = sorted(deserialize(file.read()))
    except SafetensorError as error:
        raise ValueError(f"it is truncated or damaged: {error}") from None
    for name, entry in entries:
        if entry["dtype"] not in _SAFETENSORS:
            raise ValueError(f"opdiff has no type for its tensor {name!r}, which is {entry['dtype']}")
    return {
        name: np.frombuffer(entry["data"], dtypes.numpy_dtype(_SAFETENSORS[entry["dtype"]])).reshape(entry["shape"])
        for name, entry in entries
    }


def onnx_tensor(file: IO[bytes]) -> Named:
    import onnx
    from google.protobuf.message import DecodeError

    try:
        tensor = onnx.load_tensor_from_string(file.read())
    except DecodeError:
        raise ValueError("it is truncated, or not an ONNX tensor") from None
    if not tensor.data_type or tensor.data_location == onnx.TensorProto.EXTERNAL:
        raise ValueError("it is not an ONNX tensor that holds its own data")
    fewest_bytes = math.prod(tensor.dims) // 4  # no type packs more than four values into a byte
    _refuse_if_truncated(fewest_bytes, tensor.ByteSize())
    return {tensor.name: onnx.numpy_helper.to_array(tensor)}


def _flattened(value: Any, path: str, leaf: type) -> Iterator[tuple[str, Any]]:
    if isinstance(value, leaf):
        yield path, value
    elif isinstance(value, (Mapping, list, tuple)):
        for key, item in value.items() if isinstance(value, Mapping) else enumerate(value):
            yield from _flattened(item, f"{path}.{key}" if path else str(key), leaf)
    elif value is not None:
        raise ValueError(f"it holds a {type(value).__name__} at {path or 'its top'}, and only tensors are read")


def torch_file(file: IO[bytes]) -> Named:
    import torch

    from ...worker.torch_tensors import from_torch

    is_an_archive = file.read(len(_ZIP_MARK)) == _ZIP_MARK  # before 1.6, torch wrote bare pickles
    if is_an_archive:
        _archive(file)
    file.seek(0)
    try:
        loaded = torch.load(file, map_location="cpu", weights_only=True)
    except pickle.UnpicklingError:
        objects = "it holds pickled objects other than tensors, which opdiff never loads"
        raise ValueError(objects if is_an_archive else f"torch.save did not write it, or {objects}") from None
    except (RuntimeError, IndexError, struct.error) as error:
        raise ValueError(f"it is truncated or damaged: {str(error).splitlines()[0]}") from None
    tensors = dict(_flattened(loaded, "", torch.Tensor))
    for name, tensor in tensors.items():
        if tensor.is_meta:
            raise ValueError(f"its tensor {name!r} is on the meta device, and so has no values")
        if tensor.is_nested:
            raise ValueError(f"its tensor {name!r} is nested; save its parts")
    if sum(tensor.numel() * tensor.element_size() for tensor in tensors.values()) > MAX_BYTES:
        raise ValueError(f"its tensors expand to more than the limit of {MAX_BYTES >> 30} GiB")
    plain = {name: x.dequantize() if x.is_quantized else x.to_dense() for name, x in tensors.items()}
    return {name: dtypes.from_wire(from_torch(tensor)) for name, tensor in plain.items()}


def _polygraphy_array(entry: Mapping[str, Any]) -> Array:
    entry = entry.get("values", entry)
    if "array" in entry:
        data = base64.b64decode(entry["array"])
        return npy(io.BytesIO(data), len(data))
    return torch_file(io.BytesIO(base64.b64decode(entry["tensor"])))[""]


def by_iteration(iterations: Iterable[Named]) -> Named:
    """The tensors of iterations after the first are named `name#1` and so on."""
    return {
        name + (f"#{index}" if index else ""): array
        for index, iteration in enumerate(iterations)
        for name, array in iteration.items()
    }


def polygraphy(file: IO[bytes], runner: str = "") -> list[Named]:
    """The iterations that --save-outputs or --save-inputs wrote, into one file or into one of a folder's."""
    try:
        document = json.load(file)
    except json.JSONDecodeError as error:
        raise ValueError(f"it is truncated, or not JSON: {error}") from None
    try:
        if isinstance(document, list):
            iterations = document
        elif isinstance(document.get("lst"), list):
            runs = [(name, run) for name, run in document["lst"] if runner in name]
            if len(runs) != 1:
                names = ", ".join(name for name, _ in document["lst"])
                raise ValueError(f"pick one of its runners as FILE:NAME, with a part of a name from: {names}")
            iterations = [iteration["outputs"] for iteration in runs[0][1]]
        else:
            iterations = [document]
        return [{name: _polygraphy_array(entry) for name, entry in iteration.items()} for iteration in iterations]
    except (KeyError, TypeError, AttributeError):
        raise ValueError(
            "it is not what Polygraphy's --save-outputs or --save-inputs, or trtexec's --exportOutput, writes"
        ) from None


def raw(data: bytes, dtype: str, shape: tuple[int, ...] | None) -> Array:
    """Little-endian and in row-major order."""
    size, itemsize = len(data), dtypes.numpy_dtype(dtype).itemsize
    if shape is None and size % itemsize:
        raise ValueError(f"it holds {size} bytes, and in {dtype} that is no whole number of values")
    if shape is not None and (needed := math.prod(shape) * itemsize) != size:
        raise ValueError(f"it holds {size} bytes, and in {dtype} the shape {shape} needs {needed}")
    return np.frombuffer(data, dtypes.numpy_dtype(dtype)).reshape(-1 if shape is None else shape)
