"""References, graphs and converted models on disk, under a digest of all that went into them. Never a backend's output.

An entry appears whole or not at all and carries a checksum, so runs can share the folder and be killed at any moment.
"""

from __future__ import annotations

import contextlib
import hashlib
import io
import os
import tempfile
import zlib
from collections.abc import Callable, Sequence
from functools import cached_property
from importlib import import_module, metadata
from pathlib import Path
from typing import Any

import numpy as np

from ..core import hardware
from ..core.exact import Exact, Leeway
from ..core.numerics import spread_over
from ..core.tensor import Array, Tensor
from . import wire
from .wire import Header, Message

MAX_BYTES = 512 << 20
_LARGEST_ENTRY = 16 << 20
_BLOCK = 4096
_SUFFIX = ".entry"
_CHECKSUM_BYTES = 4


def _checksum(key: str, message: bytes) -> bytes:
    return zlib.crc32(key.encode() + message).to_bytes(_CHECKSUM_BYTES)


class Cache:
    """A folder that cannot be used is the same as an empty one."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self._written = 0

    @classmethod
    def of_user(cls) -> Cache | None:
        named = os.environ.get("OPDIFF_CACHE")
        home = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")
        return None if named == "off" else cls(Path(named or os.path.join(home, "opdiff")).absolute())

    @cached_property
    def _origin(self) -> bytes:
        digest = hashlib.sha256(repr(hardware.cpu_features()).encode())
        for package in ("opdiff", "opdiff.cases", "opdiff.references"):
            for path in sorted(Path(import_module(package).__path__[0]).rglob("*.py")):
                digest.update(path.read_bytes())
        digest.update(repr([metadata.version(name) for name in ("torch", "numpy", "onnx", "ml_dtypes")]).encode())
        return digest.digest()

    def key(self, description: object, arrays: Sequence[Array | None] = ()) -> str:
        forms = [None if array is None else (array.dtype, array.shape) for array in arrays]
        digest = hashlib.sha256(self._origin + repr((description, forms)).encode())
        for array in arrays:
            digest.update(b"" if array is None else wire.bytes_of(array))
        return digest.hexdigest()

    def get(self, key: str) -> Message | None:
        path = os.path.join(self.folder, key + _SUFFIX)
        with contextlib.suppress(OSError), open(path, "rb") as file:
            checksum, message = file.read(_CHECKSUM_BYTES), file.read()
            if checksum == _checksum(key, message):
                with contextlib.suppress(OSError):
                    os.utime(file.fileno())
                return wire.receive(io.BytesIO(message).readinto)
        return None

    def put(self, key: str, header: Header, tensors: Sequence[Tensor]) -> None:
        if sum(tensor.array.nbytes for tensor in tensors) > _LARGEST_ENTRY:
            return
        data = io.BytesIO()
        wire.send(data.write, header, tensors)
        with contextlib.suppress(OSError):
            self.folder.mkdir(0o700, parents=True, exist_ok=True)
            descriptor, draft = tempfile.mkstemp(_SUFFIX, "draft-", self.folder)
            with open(descriptor, "wb") as file:
                file.write(_checksum(key, data.getvalue()) + data.getvalue())
            os.replace(draft, self.folder / (key + _SUFFIX))
        self._written += data.tell()
        if self._written > MAX_BYTES // 8:
            self.trim()

    def trim(self) -> None:
        """Drops the entries that were used longest ago, if this run has added any."""
        if not self._written:
            return
        self._written = 0
        entries = []
        for path in self.folder.glob(f"*{_SUFFIX}"):
            with contextlib.suppress(OSError):
                status = path.stat()
                entries.append((status.st_mtime, status.st_size + _BLOCK, path))
        total = 0
        for _, size, path in sorted(entries, reverse=True):
            total += size
            if total > MAX_BYTES:
                with contextlib.suppress(OSError):
                    path.unlink()

    def exacts(self, key: str, compute: Callable[[], list[Exact]]) -> list[Exact]:
        if entry := self.get(key):
            return _unpacked(entry)
        exacts = compute()
        if not any(exact.review for exact in exacts):  # a review is code
            self.put(key, *_packed(exacts))
        return exacts


def _without_broadcasts(part: Array) -> Array:
    """An axis along which a part was only broadcast is stored once."""
    return part[tuple(slice(None) if stride else slice(1) for stride in part.strides)]


def _packed(exacts: Sequence[Exact]) -> Message:
    parts: list[Any] = []
    forms = []
    for exact in exacts:
        parts += [exact.value, exact.scale, exact.stored]
        for one in exact.leeway:
            parts += [one.where, one.scale, 0 if one.value is None else one.value]
        leeway = [[one.under, one.value is None] for one in exact.leeway]
        forms.append([exact.value.shape, exact.dtype, exact.saturated, leeway])
    return {"exacts": forms}, [Tensor.of(_without_broadcasts(np.asarray(part))) for part in parts]


def _unpacked(entry: Message) -> list[Exact]:
    header, tensors = entry
    parts = iter(tensors)

    def next_three(shape: list[int]) -> list[Array]:
        return [spread_over(next(parts).array, tuple(shape)) for _ in range(3)]

    exacts = []
    for shape, dtype, saturated, forms in header["exacts"]:
        value, scale, stored = next_three(shape)
        leeway = []
        for under, is_anything in forms:
            where, own_scale, other = next_three(shape)
            leeway.append(Leeway(where, None if is_anything else other, tuple(under), own_scale))
        exacts.append(Exact(value, scale, stored, dtype, tuple(leeway), saturated=saturated))
    return exacts
