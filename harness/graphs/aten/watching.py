"""Notices writes that torch's dispatcher does not see, such as those of numpy and of extensions."""

from __future__ import annotations

import zlib
from collections.abc import Iterable

import torch
from torch import Tensor, UntypedStorage

from ...worker.torch_calls import bytes_of, same_bits, storage_of
from .program import Untraceable

_ROW = 509
"""A storage is added up as a matrix with rows of so many words. It is prime, so that no axis falls into a column."""
_SMALL_SHARE = 1 / 8


def _with_memory(tensors: Iterable[Tensor]) -> list[Tensor]:
    plain = (x for x in tensors if x.layout is torch.strided and not x._python_dispatch)  # type: ignore[attr-defined]
    return [tensor for tensor in plain if not tensor.is_meta and not tensor._is_zerotensor()]


def _checksum(storage: UntypedStorage) -> int:
    """Only the sums of its rows and of its columns leave the device."""
    data = bytes_of(storage)
    if whole := len(data) - len(data) % (_ROW * torch.int64.itemsize):
        rows = data[:whole].view(torch.int64).view(-1, _ROW)
        data = torch.cat([rows.sum(0).view(torch.uint8), rows.sum(1).view(torch.uint8), data[whole:]])
    return zlib.crc32(data.to("cpu", copy=True).numpy().data)


def _in_the_place_of(tensor: Tensor, storage: UntypedStorage) -> Tensor:
    """The elements of the storage that lie where the tensor's lie in its own, each only once."""
    shape = [length if stride else min(length, 1) for length, stride in zip(tensor.shape, tensor.stride())]
    view = torch.empty(0, dtype=tensor.dtype, device=tensor.device)
    return view.set_(storage, int(tensor.storage_offset()), shape, tensor.stride())


class WatchedMemory:
    """Remembers how torch's calls have left each storage.

    Most have only a checksum. One of which a call takes a small part gets a copy, so that a loop over its rows need
    not go through all of it each time.
    """

    def __init__(self) -> None:
        self._checksums: dict[int, int] = {}
        self._copies: dict[int, UntypedStorage] = {}

    def watch(self, tensors: Iterable[Tensor]) -> None:
        for tensor in _with_memory(tensors):
            if storage_of(tensor) not in self._checksums:
                self._checksums[storage_of(tensor)] = _checksum(tensor.untyped_storage())

    def _is_unchanged(self, tensor: Tensor) -> bool:
        key, storage = storage_of(tensor), tensor.untyped_storage()
        if key in self._copies:
            return same_bits(_in_the_place_of(tensor, storage), _in_the_place_of(tensor, self._copies[key]))
        if tensor.nbytes < _SMALL_SHARE * storage.nbytes():
            self._copies[key] = storage.clone()
        return key not in self._checksums or _checksum(storage) == self._checksums[key]

    def refuse_changes(self, tensors: Iterable[Tensor]) -> None:
        if not all(map(self._is_unchanged, _with_memory(tensors))):
            raise Untraceable("code outside torch changes one of its tensors; write it with torch's own ops")

    def note_written(self, tensors: Iterable[Tensor]) -> None:
        for tensor in _with_memory(tensors):
            key, storage = storage_of(tensor), tensor.untyped_storage()
            if key in self._copies and self._copies[key].nbytes() == storage.nbytes():
                _in_the_place_of(tensor, self._copies[key]).copy_(_in_the_place_of(tensor, storage))
            else:
                self._copies.pop(key, None)
                self._checksums[key] = _checksum(storage)
