"""Decides what `torch.empty` holds, so that an element which a kernel never writes cannot be right by luck."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from typing import Any

import torch
from torch.overrides import TorchFunctionMode

Memory = Callable[[], AbstractContextManager[object]]
"""Inside it, new memory holds known values."""


@contextmanager
def poisoned_memory() -> Iterator[None]:
    """New memory holds NaN, or the largest integer. torch does that in its deterministic mode, for C++ callers too."""
    before = torch.get_deterministic_debug_mode()
    torch.set_deterministic_debug_mode(before or "warn")
    try:
        yield
    finally:
        torch.set_deterministic_debug_mode(before)


class ZeroedMemory(TorchFunctionMode):
    """New memory holds zeros. A result that differs from the one on poisoned memory has read some of it."""

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Sequence[Any] = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        result = func(*args, **(kwargs or {}))
        return result.zero_() if "empty" in getattr(func, "__name__", "") and torch.is_tensor(result) else result
