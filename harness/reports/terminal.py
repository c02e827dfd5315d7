"""A run on the terminal: the op-by-backend matrix, the failures, and a closing line."""

from __future__ import annotations

import sys
from collections import Counter
from collections.abc import Sequence

from rich.console import Console
from rich.text import Text

from ..judging.remarks import remarks
from ..judging.result import Result
from ..verdicts import Verdict
from . import failures
from .run import NOTHING_JUDGED, Run, printable

_MOST_FAILURES = 25
_SHORT = {"float16": "f16", "bfloat16": "bf16", "float32": "f32", "float64": "f64"}


def console() -> Console:
    """Prints text as it is: no markup, and no line breaks that would spoil a command or a log."""
    width = None if sys.stdout.isatty() else 1000
    return Console(markup=False, highlight=False, emoji=False, soft_wrap=True, width=width)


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


def _cell(results: Sequence[Result]) -> Text:
    failing = [result for result in results if result.fails]
    known = sum(result.known_issue is not None for result in results)
    passed = sum(result.verdict is Verdict.PASS for result in results)
    if failing:
        text = Text(f"{len(failing)} FAIL", "bold red")
    elif known:
        text = Text(f"{known} known", "yellow")
    elif passed:
        text = Text(f"{passed} ok", "green")
    elif results:
        text = Text("absent" if results[0].verdict is Verdict.UNAVAILABLE else "n/a", "dim")
    else:
        text = Text("-", "dim")
    others = sorted({result.other_precision for result in results} - {""})
    return text + Text("".join(f" ({_SHORT.get(name, name)})" for name in others), "cyan")


def _header(title: str, backends: Sequence[str]) -> list[list[str | Text]]:
    """Two rows: the backends' names over their options."""
    names, _, options = zip(*(label.partition(":") for label in backends))
    return [[title, *names], ["", *options]]


def _matrix(out: Console, results: Sequence[Result]) -> None:
    cells: dict[tuple[str, str], list[Result]] = {}
    for result in results:
        cells.setdefault((result.op, result.backend), []).append(result)
    ops = list(dict.fromkeys(op for op, _ in cells))
    backends = list(dict.fromkeys(backend for _, backend in cells))
    rows = _header("", backends)
    rows += [[op, *(_cell(cells.get((op, backend), [])) for backend in backends)] for op in ops]
    table(out, rows, header_rows=2)
    ran_in: dict[str, set[str]] = {}
    for result in results:
        if result.other_precision:
            ran_in.setdefault(result.other_precision, set()).add(result.dtype)
    for precision, asked in ran_in.items():
        line = (
            f"({_SHORT.get(precision, precision)}): {' or '.join(sorted(asked))} checks that really ran in {precision}"
        )
        out.print(printable(line), style="cyan")


def _ulps(out: Console, results: Sequence[Result]) -> None:
    swept = {
        (f"{r.op}/{r.id.split('/')[1]}/{r.dtype}", r.backend): r
        for r in results
        if "every-value" in r.id and r.elements
    }
    if swept:
        backends = list(dict.fromkeys(backend for _, backend in swept))
        rows = _header("worst error in ulps", backends)
        for name in dict.fromkeys(name for name, _ in swept):
            found = [swept.get((name, backend)) for backend in backends]
            rows.append([name.replace(".every-value", ""), *(f"{r.max_ulps:.3g}" if r else "-" for r in found)])
        out.print()
        table(out, rows, header_rows=2)


def _skips(out: Console, results: Sequence[Result]) -> None:
    """Why a backend judged nothing."""
    working = {result.backend for result in results if not result.verdict.skipped}
    reasons = {r.backend: r for r in reversed(results) if r.backend not in working and not r.required}
    for backend, result in sorted(reasons.items()):
        hint = "; see opdiff doctor" if result.verdict is Verdict.UNAVAILABLE else ""
        out.print(printable(f"{backend}: {result.verdict}: {result.message[:300]}{hint}"), style="dim")


def summary(run: Run) -> str:
    counts = Counter("known issues" if r.known_issue else r.verdict.value for r in run.checks)
    order = [*(verdict.value for verdict in Verdict), "known issues"]
    parts = ", ".join(f"{counts[name]} {name}" for name in order if counts[name])
    if run.interrupted:
        state = "INTERRUPTED"
    else:
        state = "NOTHING JUDGED" if run.exit_status == NOTHING_JUDGED else "OK" if run.passed else "FAILED"
    against = f" against {run.checks[0].against}" if run.checks and run.checks[0].against else ""
    return f"{state}: {len(run.checks)} checks{against}{': ' + parts if parts else ''}"


def show(run: Run, out: Console) -> None:
    if run.checks:
        _matrix(out, run.checks)
    _ulps(out, run.checks)
    _skips(out, run.checks)
    groups = failures.grouped(run)
    for result, facts in groups[:_MOST_FAILURES]:
        out.print()
        out.print(failures.headline(result), style="bold red")
        for line in failures.details(result, run.rerun, facts):
            out.print(f"  {line}")
    if groups[_MOST_FAILURES:]:
        out.print(f"\n... and {len(groups) - _MOST_FAILURES} more kinds of failure; name an op, or see --json")
    out.print()
    known = Counter(result.known_issue for result in run.checks if result.known_issue)
    if known:
        names = ", ".join(map(str, known)) if len(known) <= 4 else f"{len(known)} causes"
        out.print(printable(f"known issues: {names} (--no-known-issues shows them)"), style="yellow")
    for note in (*remarks(run.checks), *run.notes):
        out.print(printable(note), style="yellow")
    for reason in run.missing:
        out.print(printable(reason), style="bold red")
    out.print(summary(run), style="bold green" if run.passed else "bold red")
