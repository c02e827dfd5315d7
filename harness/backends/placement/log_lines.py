"""Splits a build log into TensorRT's messages, whatever was put before each of them."""

from __future__ import annotations

import re
from collections.abc import Iterator
from dataclasses import dataclass

_COLOUR = re.compile(r"\x1b\[[\d;]*m")
# What trtexec, the samples, Polygraphy and the Python logger put before a message.
_OWN_PREFIX = re.compile(
    r"((?:\[\d[\d/:. -]{7,24}\] ?)?(?:\[(?:[VIWEF]|TRT|TensorRT|TRT-LLM)\] ?)+(?:(?:WARNING|INFO|VERBOSE|ERROR): )?"
    r"|^(?:WARNING|INFO|VERBOSE|ERROR): (?:\[TRT\]: )?)"
)
_KNOWN_START = re.compile(
    r"-{3,} Layers [Rr]unning on|\[(?:Dla|Gpu)Layer\]|Layer '|Default DLA is enabled|Detected \d+ inputs|&&&& [A-Z]"
    r"|No implementation (?:of layer|obeys)|Engine generation completed|Validation failed for DLA|DLA LAYER: "
)
_ERROR_LEVEL = re.compile(r"\[[EF][\]:]|\b(?:ERROR|FATAL|CRITICAL|error)\b|^[EF]\d{4} ")
_LONGEST_PREFIX = 200
_MOST_LOGGERS = 16


@dataclass(frozen=True)
class LogMessage:
    text: str
    is_error: bool


def _as_template(prefix: str) -> str:
    """A pattern for this prefix with any time, level, source file or process id in it."""
    template = ""
    for part in re.findall(r"\w+|\s+|.", prefix):
        if re.match(r"\w", part):
            template += r"\w++"
        elif part.isspace():
            template += r"\s*+"
        else:
            template += re.escape(part)
    return template


def _logger_prefixes(lines: list[str]) -> re.Pattern[str]:
    """What a logger, a CI server or a container puts before each line. It shows on the lines that are TensorRT's."""
    templates: set[str] = set()
    for line in lines:
        start = _KNOWN_START.search(line, 0, 2 * _LONGEST_PREFIX)
        if start is None:
            continue
        own = _OWN_PREFIX.search(line, 0, start.start())
        prefix = line[: (own or start).start()]
        if prefix.strip() and len(prefix) <= _LONGEST_PREFIX and len(templates) < _MOST_LOGGERS:
            templates.add(_as_template(prefix))
    return re.compile("|".join([*sorted(templates, key=len, reverse=True), ""]))


def messages(log: str) -> Iterator[LogMessage]:
    """TensorRT's prefix starts a message even in the middle of a line, as in a log pasted without its breaks."""
    lines = _COLOUR.sub("", log).replace("\xa0", " ").splitlines()  # a web page has non-breaking spaces
    logger_prefix = _logger_prefixes(lines)
    for line in lines:
        found = logger_prefix.match(line)
        assert found  # the last alternative is empty
        first, *rest = _OWN_PREFIX.split(line[found.end() :])
        prefixed = [(found[0], first), *zip(rest[::2], rest[1::2])]
        for prefix, text in prefixed:
            if text.strip():
                yield LogMessage(text.strip(), is_error=bool(_ERROR_LEVEL.search(prefix)))
