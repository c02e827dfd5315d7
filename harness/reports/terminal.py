"""A run on the terminal, in about two screens however many checks fail: its backends, its findings and a last line."""

from __future__ import annotations

import sys
from collections import Counter
from collections.abc import Sequence

from rich.console import Console
from rich.text import Text

from ..core.exit_status import FINE, FOUND, INTERRUPTED, OWN_FAULT
from ..core.result import Result, never_judged
from ..core.text import counted, listed, printable
from ..core.verdicts import Verdict
from ..diagnosis.findings import Finding, findings_in, grouped_by
from . import failures
from .remarks import remarks, simulators
from .run import Run, why_idle

_SHORT = {"float16": "f16", "bfloat16": "bf16", "float32": "f32", "float64": "f64"}
_MOST_OPS_IN_MATRIX = 12
_IN_DETAIL = 4
_MORE_WRONG_OUTPUTS = 8
_MORE_WITHOUT_OUTPUT = 5
_MOST_NOTES = 6
_STATES = {FINE: "OK", FOUND: "FAILED", OWN_FAULT: "OPDIFF FAILED", INTERRUPTED: "INTERRUPTED"}


class _Console(Console):
    def on_broken_pipe(self) -> None:
        """rich would exit with 1, which reads as a finding."""
        self.quiet = True
        raise BrokenPipeError


def console() -> Console:
    """Prints text as it is: no markup, and no line breaks that would spoil a command or a log."""
    width = None if sys.stdout.isatty() else 1000
    return _Console(markup=False, highlight=False, emoji=False, soft_wrap=True, width=width)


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


def _backends(results: Sequence[Result], findings: Sequence[Finding], out: Console) -> None:
    rows: list[list[str | Text]] = [["backend", "pass", "known", "failed", "findings", "skipped"]]
    for backend, own in grouped_by(results, lambda result: result.backend).items():
        passed = sum(result.verdict is Verdict.PASS for result in own)
        known = sum(result.known_issue is not None for result in own)
        failed = sum(result.fails for result in own)
        found = sum(backend in finding.backends for finding in findings)
        skipped = sum(result.verdict.is_inconclusive for result in own)
        style = "bold red" if failed else ""
        rows.append([backend, str(passed), str(known), Text(str(failed), style), Text(str(found), style), str(skipped)])
    table(out, rows)


def _not_run(run: Run, out: Console) -> None:
    """For each backend: that it did not run, the ops for which it has no kernel, and the inputs that it excludes."""
    for backend, own in grouped_by(run.checks, lambda result: result.backend).items():
        by_op = grouped_by(own, lambda result: result.op)
        lacking = [op for op, results in by_op.items() if all(result.lacks_a_kernel for result in results)]
        if 0 < len(lacking) < len(by_op):
            out.print(printable(f"{backend} has no kernel for {listed(lacking, 6)}"), style="dim")
        elif lacking and backend not in run.named_backends:
            out.print(printable(f"{backend}: {why_idle(own)}"), style="dim")
        if excluded := sum(result.is_outside_domain for result in own):
            why = "its arithmetic has no NaN or infinity"
            out.print(printable(f"{backend}: {counted(excluded, 'check')} outside its domain: {why}"), style="dim")
    if unearned := never_judged(run.checks):
        names = listed((result.id for result in unearned), 3)
        out.print(printable(f"not judged: {names}: {unearned[0].message}"), style="bold red")


def _findings(run: Run, findings: Sequence[Finding], out: Console) -> None:
    numbered = list(enumerate(findings, 1))
    for number, finding in numbered[:_IN_DETAIL]:
        out.print(f"{number}. {failures.title(finding)}", style="bold red")
        for line in (failures.subtitle(finding), *failures.example_lines(finding, run.checks, run.rerun)):
            out.print(f"   {line}")
        out.print()
    # Errors and fallbacks rank last, so they have places of their own.
    wrong_outputs = [(number, finding) for number, finding in numbered[_IN_DETAIL:] if finding.harm.is_wrong_output]
    others = [(number, finding) for number, finding in numbered[_IN_DETAIL:] if not finding.harm.is_wrong_output]
    others.sort(key=lambda pair: -len(pair[1].results))
    brief = sorted([*wrong_outputs[:_MORE_WRONG_OUTPUTS], *others[:_MORE_WITHOUT_OUTPUT]], key=lambda pair: pair[0])
    for number, finding in brief:
        out.print(f"{number}. {failures.one_line(finding)}", style="red")
    if left_out := len(numbered[_IN_DETAIL:]) - len(brief):
        out.print(f"... and {counted(left_out, 'more finding')}; --html shows them all, and so does naming an op")
    if brief:
        out.print()


def summary(run: Run) -> str:
    counts = Counter(result.verdict for result in run.checks if not result.known_issue)
    tallies = [f"{counts[verdict]} {verdict}" for verdict in Verdict if counts[verdict]]
    if known := len(run.checks) - counts.total():
        tallies.append(counted(known, "known issue"))
    parts = ", ".join(tallies)
    state = _STATES.get(run.exit_status, "NOTHING JUDGED" if run.judged_nothing else "NOT JUDGED IN FULL")
    against = f" against {run.checks[0].against}" if run.checks and run.checks[0].against else ""
    breakdown = f": {parts}" if parts else ""
    return printable(f"{state}: {counted(len(run.checks), 'check')}{against}{breakdown}")


def show_closing(run: Run, out: Console) -> None:
    for line in simulators(run.checks):
        out.print(printable(line), style="cyan")
    for reason in run.problems:
        out.print(printable(reason), style="bold red")
    out.print(summary(run), style="bold green" if run.passed else "bold red")


def show(run: Run, out: Console, with_matrix: bool = False) -> None:
    findings = findings_in(run.checks)
    is_small = len({result.op for result in run.checks}) <= _MOST_OPS_IN_MATRIX and len(findings) <= _IN_DETAIL
    if run.checks and (with_matrix or is_small):
        _matrix(out, run.checks)
        _legend(out, run.checks)
        _ulps(out, run.checks)
    if run.checks:
        _backends(run.checks, findings, out)
    _findings(run, findings, out)
    _not_run(run, out)
    known = Counter(result.known_issue for result in run.checks if result.known_issue)
    if known:
        names = ", ".join(map(str, known)) if len(known) <= 4 else f"{len(known)} causes"
        out.print(printable(f"known issues: {names} (--no-known-issues shows them)"), style="yellow")
    notes = [*remarks(run.checks), *run.notes]
    shown = notes[:_MOST_NOTES] if run.rerun is not None else notes  # a model's notes are its report
    for note in shown:
        out.print(printable(note), style="yellow")
    if len(notes) > len(shown):
        out.print(f"... and {counted(len(notes) - len(shown), 'more note')}; --html shows them all", style="yellow")
    show_closing(run, out)
