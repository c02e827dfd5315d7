"""Markdown in which names and messages stay text."""

from __future__ import annotations

import html
import re
from collections.abc import Iterable, Sequence

from ..core.text import printable


def escaped(text: str) -> str:
    """The text on one line, with no markup, link, HTML or mention left active."""
    line = html.escape(printable(" ".join(text.split())), quote=False)
    line = re.sub(r"[\\`*\[\]|~$#!]|(?<![^\W_])_|_(?![^\W_])", r"\\\g<0>", line)
    return re.sub(r"@|:(?=//)|(?<=www)\.", lambda found: f"<span>{found[0]}</span>", line)


def table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    """The cells must be escaped already."""
    return "\n".join(f"| {' | '.join(row)} |" for row in (header, ["---"] * len(header), *rows))


def fenced(lines: Sequence[str]) -> str:
    """A block of text that nothing inside it can close."""
    text = "\n".join(map(printable, lines))
    longest_run = max(map(len, re.findall("`+", text)), default=0)
    fence = "`" * max(3, longest_run + 1)
    return f"{fence}text\n{text}\n{fence}"
