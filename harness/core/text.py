"""Text and numbers, made safe and short enough to show."""

from __future__ import annotations

import json
import re
import signal
import sys
from collections.abc import Iterable, Sequence
from decimal import ROUND_CEILING, Context

_UNSAFE = re.compile(r"[\x00-\x08\x0a-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff\ufffe\uffff]")


def printable(text: str) -> str:
    """The text on one line, with control characters as escapes: it can neither forge a line nor steer a terminal."""
    return _UNSAFE.sub(lambda found: ascii(found[0])[1:-1], text)


def quoted(text: str) -> str:
    return json.dumps(text, ensure_ascii=False)


def shortened(text: str, length: int) -> str:
    """The text without its middle. A runtime's error starts with where it was raised, and ends with why."""
    if len(text) <= length:
        return text
    head = length // 3
    tail = length - head
    return f"{text[:head]} ... {text[-tail:]}"


def listed(names: Iterable[str], most: int) -> str:
    """The first few distinct names, and how many others there are."""
    distinct = list(dict.fromkeys(names))
    shown = ", ".join(distinct[:most])
    others = len(distinct) - most
    return f"{shown} and {others} more" if others > 0 else shown


def first_lines(lines: Sequence[str], most: int, others: str = "more") -> list[str]:
    """The first few lines, and one that counts the others."""
    return [*lines[:most], f"... and {len(lines) - most} {others}"] if len(lines) > most else list(lines)


def counted(count: int, noun: str) -> str:
    return f"{count} {noun}" if count == 1 else f"{count} {noun}s"


def rounded_up(value: float) -> float:
    """The value with two digits, for a file that people read."""
    short = Context(prec=2, rounding=ROUND_CEILING).create_decimal(repr(float(value)))
    return min(float(short), sys.float_info.max)


def ending_of(exit_code: int) -> str:
    """How a process ended. A negative code is minus the number of a signal."""
    if exit_code >= 0:
        return f"exited with status {exit_code}"
    return f"died of {signal.strsignal(-exit_code)} (signal {-exit_code})"
