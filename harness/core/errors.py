"""Errors in what the user gave us, and in the inputs that a reference gets."""

from __future__ import annotations

import difflib
from collections.abc import Iterable

_MOST_LISTED = 12
ANY_ERROR = (Exception, SystemExit)
"""What to catch around a user's code. Its `sys.exit` is an error like any other, and must not become our status."""


class UsageError(ValueError):
    """Bad usage or input; the message names the cause. The command line prints it and exits with 2."""


class OutsideDomain(Exception):
    """The function, as it is written, has no one right answer for these inputs."""


def unknown(kind: str, name: object, valid: Iterable[str], where: str = "") -> UsageError:
    """The error for a misspelt name, with the nearest valid one."""
    names = list(valid)
    by_lower = {candidate.lower(): candidate for candidate in names}
    lists_them_all = len(names) <= _MOST_LISTED
    nearest = difflib.get_close_matches(str(name).lower(), by_lower, n=1, cutoff=0.4 if lists_them_all else 0.0)
    place = f"{where}: " if where else ""
    message = f"{place}unknown {kind} {name!r}"
    if nearest:
        message += f"; did you mean {by_lower[nearest[0]]!r}?"
    if lists_them_all:
        message += f" (valid: {', '.join(names) or 'none'})"
    return UsageError(message)
