"""Notices writes that torch's dispatcher does not see.

numpy and extensions make them, and so does torch when it turns a list, such as ctc_loss's lengths, into a tensor.
"""

from __future__ import annotations

import zlib
from collections.abc import Iterable
from dataclasses import dataclass
from enum import Enum, auto

import torch
from torch import Tensor

from ...worker.torch_calls import bytes_behind, storage_of


class Access(Enum):
    """Who may write to a storage."""

    TORCH = auto()
    ANYONE_UNTIL_USED = auto()
    """It is a new buffer, which other code may fill."""
    ANYONE = auto()
    """It was handed to other code, as by `numpy()`."""


@dataclass
class Watched:
    tensor: Tensor
    """The first tensor that was seen in the storage."""
    checksum: int
    access: Access = Access.TORCH


def _has_memory(tensor: Tensor) -> bool:
    is_plain = tensor.layout is torch.strided and not tensor._python_dispatch  # type: ignore[attr-defined]
    return is_plain and not tensor.is_meta and not tensor._is_zerotensor()


def _checksum(tensor: Tensor) -> int:
    return zlib.crc32(bytes_behind(tensor).data)


class WatchedMemory:
    """Keeps a checksum of each storage, as torch's last call left it."""

    def __init__(self) -> None:
        self._by_storage: dict[int, Watched] = {}

    def add(self, tensors: Iterable[Tensor]) -> None:
        for tensor in filter(_has_memory, tensors):
            if storage_of(tensor) not in self._by_storage:
                # After `tensor.data = ...` the detached twin still has this storage.
                self._by_storage[storage_of(tensor)] = Watched(tensor.detach(), _checksum(tensor))

    def _behind(self, tensors: Iterable[Tensor]) -> list[Watched]:
        storages = dict.fromkeys(map(storage_of, filter(_has_memory, tensors)))
        return [self._by_storage[storage] for storage in storages if storage in self._by_storage]

    def allow(self, tensor: Tensor, access: Access) -> None:
        for watched in self._behind([tensor]):
            watched.access = access

    def _changed(self, candidates: Iterable[Watched]) -> list[Watched]:
        """A change is reported once."""
        changed = []
        for watched in candidates:
            checksum = _checksum(watched.tensor)
            if checksum != watched.checksum:
                watched.checksum = checksum
                changed.append(watched)
        return changed

    def changed_before_a_call(self, read: Iterable[Tensor], written: Iterable[Tensor]) -> list[Watched]:
        """What only torch may write, and the call only reads, is left to the end of the run."""
        open_to_others = [watched for watched in self._behind(read) if watched.access is not Access.TORCH]
        return self._changed([*open_to_others, *self._behind(written)])

    def changed_at_the_end(self) -> list[Watched]:
        return self._changed(self._by_storage.values())

    def note_call(self, read: Iterable[Tensor], written: Iterable[Tensor]) -> None:
        for watched in self._behind(read):
            if watched.access is Access.ANYONE_UNTIL_USED:
                watched.access = Access.TORCH
        for watched in self._behind(written):
            watched.checksum = _checksum(watched.tensor)
