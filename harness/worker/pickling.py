"""Pickles what torch's own pickles cannot: its registered ops, and tensors of its newer dtypes."""

from __future__ import annotations

import io
from collections.abc import Callable
from operator import attrgetter
from typing import Any

import cloudpickle
import torch


def _registered_op(name: str) -> Any:
    return attrgetter(name)(torch.ops)


def _loaded(data: bytes) -> object:
    return torch.load(io.BytesIO(data), weights_only=True)


def saved(tensor: torch.Tensor) -> tuple[Callable[[bytes], object], tuple[bytes]]:
    """A tensor's own pickle cannot be loaded if it holds float8 or unsigned integers."""
    data = io.BytesIO()
    torch.save(tensor, data)
    return _loaded, (data.getvalue(),)


class Pickler(cloudpickle.Pickler):  # type: ignore[misc]
    def reducer_override(self, value: Any) -> Any:
        if isinstance(value, (torch._ops.OpOverload, torch._ops.OpOverloadPacket)):
            return _registered_op, (str(value),)
        if type(value) is torch.Tensor and value.dtype in torch.storage._new_dtypes():
            return saved(value)
        return super().reducer_override(value)
