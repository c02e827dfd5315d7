"""Globs, with {a,b} alternatives, for the names in configuration files and on the command line."""

from __future__ import annotations

import fnmatch
import re
from collections.abc import Iterator
from functools import cache

from ..core.errors import UsageError

_MOST_ALTERNATIVES = 4096


def is_glob(pattern: str) -> bool:
    return any(mark in pattern for mark in "*?[{")


def alternatives(pattern: str) -> Iterator[str]:
    group = re.search(r"\{([^{}]*)\}", pattern)
    if group is None:
        yield pattern
        return
    for choice in group[1].split(","):
        yield from alternatives(pattern[: group.start()] + choice.strip() + pattern[group.end() :])


@cache
def _compiled(patterns: tuple[str, ...]) -> re.Pattern[str]:
    parts = []
    for pattern in patterns:
        for count, alternative in enumerate(alternatives(pattern)):
            if count == _MOST_ALTERNATIVES:
                raise UsageError(f"{pattern!r} has more than {_MOST_ALTERNATIVES} alternatives")
            parts.append(fnmatch.translate(alternative))
    return re.compile("|".join(parts))


def matches(patterns: tuple[str, ...], name: str) -> bool:
    return bool(patterns) and _compiled(patterns).match(name) is not None
