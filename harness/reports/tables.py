"""Aligned columns on the terminal."""

from __future__ import annotations

from collections.abc import Sequence

from rich.console import Console
from rich.text import Text

from ..core.text import printable


def table(out: Console, rows: Sequence[Sequence[str | Text]], header_rows: int = 1) -> None:
    """Aligned columns. Those that do not fit the terminal continue below, beside the first column again."""
    cells = [[cell if isinstance(cell, Text) else Text(printable(cell)) for cell in row] for row in rows]
    widths = [max(row[column].cell_len for row in cells) + 2 for column in range(len(cells[0]))]
    pages: list[list[int]] = [[0]]
    for column in range(1, len(widths)):
        if len(pages[-1]) > 1 and sum(widths[c] for c in pages[-1]) + widths[column] - 2 > out.width:
            pages.append([0])
        pages[-1].append(column)
    for page in pages:
        for index, row in enumerate(cells):
            line = Text.assemble(*(row[c] + " " * (widths[c] - row[c].cell_len) for c in page))
            line.rstrip()
            if line:
                out.print(line, style="bold" if index < header_rows else None)
        out.print()
