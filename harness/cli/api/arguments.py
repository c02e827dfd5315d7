"""Reads the arguments that the Python functions share."""

from __future__ import annotations

from collections.abc import Iterable

from ...core.errors import UsageError


def names_in(given: str | Iterable[str]) -> tuple[str, ...]:
    names = tuple(given) if isinstance(given, Iterable) and not isinstance(given, str) else (given,)
    if not all(isinstance(name, str) for name in names):
        raise UsageError(f"{given!r} is neither a name nor a list of names")
    return names
