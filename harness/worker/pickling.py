"""Pickles what cloudpickle cannot: torch's ops and namespaces, tensors of its newer dtypes, and Triton's kernels."""

from __future__ import annotations

import io
import linecache
import sys
from collections.abc import Callable
from importlib import import_module
from pkgutil import resolve_name
from types import FunctionType, ModuleType
from typing import Any

import cloudpickle
import torch


def _triton_kernel(function: FunctionType, file: str, lines: list[str]) -> Any:
    """Triton reads a function's source, and cloudpickle drops the name of its file."""
    linecache.cache[file] = (0, None, lines, file)
    function.__code__ = function.__code__.replace(co_filename=file)
    return import_module("triton").jit(function)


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
            return resolve_name, (f"torch.ops.{value}",)
        if isinstance(value, ModuleType) and type(value) is not ModuleType:  # such as torch.ops
            return resolve_name, (value.__name__,)
        if type(value) is torch.Tensor and value.dtype in torch.storage._new_dtypes():
            return saved(value)
        if (triton := sys.modules.get("triton")) and isinstance(value, triton.JITFunction):
            file = value.fn.__code__.co_filename
            return _triton_kernel, (value.fn, file, linecache.getlines(file))
        return super().reducer_override(value)


def pickled(value: object) -> bytes:
    data = io.BytesIO()
    Pickler(data).dump(value)
    return data.getvalue()
