"""Notices writes that torch's dispatcher does not see, such as those of numpy and of extensions."""

from __future__ import annotations

from collections.abc import Iterable

import torch
from torch import Tensor, UntypedStorage

from ...worker.torch_calls import bytes_of, same_bits, storage_of
from .program import Untraceable

_ROWS, _COLUMNS = 61, 251
"""A block of memory is added up as a matrix of so many words. Both are prime, so that no axis falls into a column."""
_BLOCK_BYTES = _ROWS * _COLUMNS * torch.int64.itemsize
_SUMS_BYTES = (_ROWS + _COLUMNS) * torch.int64.itemsize
_THINLY_SPREAD = 8


def _with_memory(tensors: Iterable[Tensor]) -> list[Tensor]:
    plain = (x for x in tensors if x.layout is torch.strided and not x._python_dispatch)  # type: ignore[attr-defined]
    return [x for x in plain if x.numel() and not x.is_meta and not x._is_zerotensor()]


def _fingerprint(data: Tensor) -> Tensor:
    """The sums of each whole block's rows and columns, and then the remaining bytes as they are."""
    whole = len(data) - len(data) % _BLOCK_BYTES
    if not whole:
        return data.clone()
    blocks = data[:whole].view(torch.int64).view(-1, _ROWS, _COLUMNS)
    sums = torch.cat([blocks.sum(1), blocks.sum(2)], 1)
    return torch.cat([sums.view(-1).view(torch.uint8), data[whole:]])


def _in_the_place_of(tensor: Tensor, storage: UntypedStorage) -> Tensor:
    """The elements of the storage that lie where the tensor's lie in its own, each only once."""
    shape = [length if stride else 1 for length, stride in zip(tensor.shape, tensor.stride())]
    view = torch.empty(0, dtype=tensor.dtype, device=tensor.device)
    return view.set_(storage, int(tensor.storage_offset()), shape, tensor.stride())


class _Watched:
    """One storage, as torch's calls have left it."""

    def __init__(self, storage: UntypedStorage) -> None:
        self.size = storage.nbytes()
        self._fingerprint = _fingerprint(bytes_of(storage))
        self._copy: UntypedStorage | None = None
        """It is made for a loop over columns, each of which lies in all the blocks."""

    def now_and_before(self, tensor: Tensor) -> tuple[Tensor, Tensor]:
        """What stands for the tensor's part of the storage. The second is a view of what is remembered."""
        storage = tensor.untyped_storage()
        if self._copy is not None:
            return _in_the_place_of(tensor, storage), _in_the_place_of(tensor, self._copy)
        start = int(tensor.storage_offset()) * tensor.itemsize
        span = tensor.itemsize * sum((length - 1) * stride for length, stride in zip(tensor.shape, tensor.stride()))
        first, last = start // _BLOCK_BYTES, (start + span) // _BLOCK_BYTES
        if span > _THINLY_SPREAD * max(tensor.nbytes, _BLOCK_BYTES // _THINLY_SPREAD):
            self._copy = storage.clone()
            first, last = 0, self.size // _BLOCK_BYTES
        now = _fingerprint(bytes_of(storage)[first * _BLOCK_BYTES : (last + 1) * _BLOCK_BYTES])
        return now, self._fingerprint[first * _SUMS_BYTES :][: len(now)]


class WatchedMemory:
    def __init__(self) -> None:
        self._by_storage: dict[int, _Watched] = {}

    def watch(self, tensors: Iterable[Tensor]) -> None:
        """A storage that has been resized is watched anew."""
        for tensor in _with_memory(tensors):
            watched, storage = self._by_storage.get(storage_of(tensor)), tensor.untyped_storage()
            if watched is None or watched.size != storage.nbytes():
                self._by_storage[storage_of(tensor)] = _Watched(storage)

    def refuse_changes(self, tensors: Iterable[Tensor]) -> None:
        for tensor in _with_memory(tensors):
            watched = self._by_storage.get(storage_of(tensor))
            if watched and not same_bits(*watched.now_and_before(tensor)):
                raise Untraceable("code outside torch changes one of its tensors; write it with torch's own ops")

    def note_written(self, tensors: Iterable[Tensor]) -> None:
        for tensor in _with_memory(tensors):
            self.watch([tensor])
            now, before = self._by_storage[storage_of(tensor)].now_and_before(tensor)
            before.copy_(now)
