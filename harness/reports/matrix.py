"""A run as a table of ops by backends, on the terminal."""

from __future__ import annotations

from collections.abc import Sequence

from rich.console import Console
from rich.text import Text

from ..core.result import Result
from ..core.text import printable
from ..core.verdicts import Verdict
from ..diagnosis.findings import grouped_by
from .tables import table

_SHORT = {"float16": "f16", "bfloat16": "bf16", "float32": "f32", "float64": "f64"}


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
    cells = grouped_by(results, lambda result: (result.op, result.backend))
    ops = list(dict.fromkeys(op for op, _ in cells))
    backends = list(dict.fromkeys(backend for _, backend in cells))
    rows = _header("", backends)
    rows += [[op, *(_cell(cells.get((op, backend), [])) for backend in backends)] for op in ops]
    table(out, rows, header_rows=2)


def _legend(out: Console, results: Sequence[Result]) -> None:
    """Explains the precisions that the cells show in brackets."""
    ran_in = grouped_by((result for result in results if result.other_precision), lambda result: result.other_precision)
    for precision, alike in ran_in.items():
        asked = {result.dtype for result in alike}
        short = _SHORT.get(precision, precision)
        line = f"({short}): {' or '.join(sorted(asked))} checks that really ran in {precision}"
        out.print(printable(line), style="cyan")
    if ran_in:
        out.print()


def _ulps(out: Console, results: Sequence[Result]) -> None:
    swept = {
        (f"{r.op}/{r.id.split('/')[1]}/{r.dtype}", r.backend): r
        for r in results
        if "every-value/" in r.id and r.elements
    }
    if swept:
        backends = list(dict.fromkeys(backend for _, backend in swept))
        rows = _header("worst error in ulps", backends)
        for name in dict.fromkeys(name for name, _ in swept):
            found = [swept.get((name, backend)) for backend in backends]
            rows.append([name.replace(".every-value", ""), *(f"{r.max_ulps:.3g}" if r else "-" for r in found)])
        table(out, rows, header_rows=2)


def show(results: Sequence[Result], out: Console) -> None:
    _matrix(out, results)
    _legend(out, results)
    _ulps(out, results)
