"""How much work the references put into their scales, which cost more than their values."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

from opdiff.core.exact import Effort

_EFFORT = ContextVar("effort", default=Effort.USUAL)


@contextmanager
def scales_with(effort: Effort) -> Iterator[None]:
    token = _EFFORT.set(effort)
    try:
        yield
    finally:
        _EFFORT.reset(token)


def wants_values_only() -> bool:
    return _EFFORT.get() is Effort.NONE


def wants_thorough_scales() -> bool:
    return _EFFORT.get() is Effort.THOROUGH
