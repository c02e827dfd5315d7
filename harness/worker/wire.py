"""Messages between the parent and a worker: a JSON header, then raw tensor buffers. Nothing is pickled."""

from __future__ import annotations

import json
import struct
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import numpy as np

from ..core.tensor import Array, storage
from ..core.tensor import Tensor as Tensor

Header: TypeAlias = dict[str, Any]
Message: TypeAlias = tuple[Header, Sequence[Tensor]]

GREETING = b"\n\x00opdiff worker 1\x00\n"
"""Starts the worker's stream. Whatever comes before it, such as a login banner, is not ours."""

SMALL = 1 << 16
"""A message up to this size is written at once."""

_LENGTH = struct.Struct("<I")
_MAX_HEADER = 256 << 20


def bytes_of(array: Array) -> memoryview:
    return np.ascontiguousarray(array).reshape(-1).view(np.uint8).data


def send(write: Callable[[memoryview], int | None], header: Header, tensors: Sequence[Tensor] = ()) -> None:
    text = json.dumps({**header, "tensors": [[tensor.dtype, tensor.array.shape] for tensor in tensors]}).encode()
    views = [memoryview(_LENGTH.pack(len(text)) + text), *(bytes_of(tensor.array) for tensor in tensors)]
    if sum(map(len, views)) <= SMALL:
        views = [memoryview(b"".join(views))]
    for view in views:
        while view.nbytes:
            view = view[write(view) or 0 :]


def receive(read_into: Callable[[memoryview], int | None]) -> tuple[Header, list[Tensor]]:
    """Raises EOFError when the stream ends, and ValueError when it does not hold a message."""

    def fill(view: memoryview) -> None:
        while view.nbytes:
            count = read_into(view)
            if not count:
                raise EOFError
            view = view[count:]

    def read(size: int) -> bytearray:
        data = bytearray(size)
        fill(memoryview(data))
        return data

    (length,) = _LENGTH.unpack(read(_LENGTH.size))
    if length > _MAX_HEADER:
        raise ValueError("the stream does not hold a message")
    header = json.loads(read(length))
    tensors = [Tensor(dtype, np.empty(shape, storage(dtype))) for dtype, shape in header.pop("tensors")]
    for tensor in tensors:
        fill(bytes_of(tensor.array))
    return header, tensors
