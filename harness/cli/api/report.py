"""What `check` and `run` return."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from ...core.asked import Asked
from ...core.errors import UsageError
from ...core.result import Result, never_judged
from ...core.text import counted, printable
from ...diagnosis.findings import findings_in
from ...reports import failures, files, html_page, json_file, repro, terminal
from ...reports.run import Run, environment

_IN_DETAIL = 2
_IN_BRIEF = 6


def save_run(run: Run, json: str | Path | None, html: str | Path | None) -> None:
    """Writes the run in each format for which there is a path."""
    for path, write in ((json, json_file.write), (html, html_page.write)):
        if path is not None:
            files.check_report_path(Path(path))
            write(run, Path(path))


@dataclass(frozen=True, repr=False)
class Report:
    """It is true if it passed, and prints as a diagnosis."""

    checks: list[Result]
    notes: Sequence[str] = ()
    asked: Sequence[Asked] = ()
    smallest: Sequence[str] = ()
    """Describes the example of a kernel's worst finding, cut down."""
    reproduce: Callable[[Sequence[str], Path], None] | None = None
    """Writes that example's reproduction, with these lines as the diagnosis, into an empty folder."""

    @property
    def _run(self) -> Run:
        return Run(self.checks, {}, list(self.notes), rerun=None, asked=list(self.asked))

    @property
    def failures(self) -> list[Result]:
        return self._run.failures

    @property
    def judged(self) -> bool:
        """Whether it was judged in full. A backend may be missing or lack the op, and an allowance may be too wide."""
        return self._run.judged_in_full

    @property
    def passed(self) -> bool:
        return self.judged and not self.failures

    def __bool__(self) -> bool:
        return self.passed

    def _lines(self) -> list[str]:
        lines, found = [terminal.summary(self._run)], findings_in(self.checks)
        if not self.judged:
            reasons = [result.message for result in (never_judged(self.checks) or self.checks)[:1]]
            lines += map(printable, self._run.left_unjudged[:_IN_DETAIL] or reasons)
        for finding in found[:_IN_DETAIL]:
            details = [failures.subtitle(finding), *failures.example_lines(finding, (), None)]
            if finding is found[0]:
                details += [f"  {printable(line)}" for line in self.smallest]
            lines += [failures.title(finding), *(f"  {line}" for line in details)]
        lines += map(failures.one_line, found[_IN_DETAIL:][:_IN_BRIEF])
        if more := len(found[_IN_DETAIL + _IN_BRIEF :]):
            lines.append(f"... and {counted(more, 'more finding')}; save(html=...) shows them all")
        return [*lines, *map(printable, self.notes)]

    def __repr__(self) -> str:
        return "\n".join(self._lines())

    def save(
        self, *, json: str | Path | None = None, html: str | Path | None = None, repro: str | Path | None = None
    ) -> None:
        """Writes the results as JSON, as one page, or a folder that reproduces a kernel's worst failure."""
        save_run(replace(self._run, environment=environment()), json, html)
        if repro is not None:
            self._save_reproduction(Path(repro))

    def _save_reproduction(self, folder: Path) -> None:
        if self.reproduce is None:
            raise UsageError("there is nothing to reproduce: no call of a kernel failed, or none failed again")
        repro.check_empty(folder)
        with files.adding_to(folder) as draft:
            self.reproduce([repro.scrubbed(line) for line in self._lines()], draft)
