"""Notices writes that torch's dispatcher does not see.

numpy and extensions make them, and so does torch when it turns a list, such as ctc_loss's lengths, into a tensor.
"""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass

import torch
from torch import Tensor

from ...worker.torch_calls import same_bits, storage_of


@dataclass(frozen=True)
class _Watched:
    tensor: Tensor
    last_seen: Tensor
    is_shared: bool


class WatchedTensors:
    def __init__(self) -> None:
        self._by_storage: dict[int, list[_Watched]] = {}

    def __bool__(self) -> bool:
        return bool(self._by_storage)

    def add(self, tensor: Tensor, is_shared: bool) -> None:
        """A new buffer is watched until a call uses it, and memory that other code shares for as long as it lives."""
        watched = _Watched(tensor, tensor.detach().clone(), is_shared)
        self._by_storage.setdefault(storage_of(tensor), []).append(watched)

    def _storages_of(self, tensors: Iterable[Tensor]) -> list[int]:
        storages = (storage_of(tensor) for tensor in tensors if tensor.layout is torch.strided)
        return [storage for storage in dict.fromkeys(storages) if storage in self._by_storage]

    def changed_among(self, tensors: Iterable[Tensor]) -> list[Tensor]:
        """The watched tensors that share memory with these, and have changed since the last call on them."""
        watched = (one for storage in self._storages_of(tensors) for one in self._by_storage[storage])
        return [one.tensor for one in watched if not same_bits(one.tensor, one.last_seen)]

    def after_a_call_on(self, tensors: Iterable[Tensor]) -> None:
        for storage in self._storages_of(tensors):
            for one in self._by_storage.pop(storage):
                if one.is_shared:
                    self.add(one.tensor, is_shared=True)
