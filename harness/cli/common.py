"""What several commands do with their arguments."""

from __future__ import annotations

import itertools
import re
import sys
from argparse import Namespace
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

from rich.console import Console

from ..core import dtypes
from ..core.errors import UsageError
from ..core.interrupts import uninterrupted
from ..inputs.files.loading import RawLayout, files_in, split_name
from ..ops.borrowed import ModelSuite
from ..ops.plan import Check
from ..ops.settings import Settings
from ..ops.verdict import Judge
from ..reports import html_page, json_file, junit, terminal
from ..reports.files import check_report_path
from ..reports.run import Run
from ..worker.process import Limits

_WRITERS = {"json": json_file.write, "junit": junit.write, "html": html_page.write}
_TENSOR_FILES = ("actual", "expected", "input", "inputs")


def refuse_unused(arguments: Namespace, options: Sequence[str], reason: str) -> None:
    for option in options:
        if option in arguments.given:
            raise UsageError(f"{option} has no effect: {reason}")


def _model_ops(arguments: Namespace) -> ModelSuite | None:
    if "from_model" not in arguments:
        return None
    if arguments.from_model is None:
        if arguments.dim:
            raise UsageError("--dim has no effect without --from")
        return None
    from ..models.model_ops import ModelOps

    return ModelOps(arguments.from_model, arguments.dim)


def settings_from(arguments: Namespace, **fixed: Any) -> Settings:
    given = vars(arguments)
    return Settings(
        **{
            "backends": given.get("backend", ()),
            "dtypes": given.get("dtype", ()),
            "suite": given.get("suite", "quick"),
            "seeds": (given.get("seed", 0),),
            "against": given.get("against"),
            "if_installed": given.get("if_installed", ()),
            "require": given.get("require", ()),
            "tolerance_files": given.get("tolerances", ()),
            "known_issue_files": given.get("known_issues", ()),
            "use_known_issues": not given.get("no_known_issues"),
            "case_folders": given.get("cases", ()),
            "backend_files": given.get("backend_files", ()),
            "model": _model_ops(arguments),
            **fixed,
        }
    )


def judge_from(arguments: Namespace, settings: Settings, checks: Sequence[Check] | None = None) -> Judge:
    """`checks` is None where they are not collected yet."""
    if arguments.bit_exact and not arguments.against:
        raise UsageError("--bit-exact compares two backends, so it needs --against")
    return Judge(
        settings.tolerances,
        settings.known_issues if checks is None else settings.known_issues_for(checks),
        required=[target.name for target in settings.required],
        keep_evidence=bool(arguments.json or arguments.html),
        bit_exact=arguments.bit_exact,
    )


def judge_for_saved(
    arguments: Namespace, runs: Sequence[Run], runs_project_code: bool = False
) -> tuple[Settings, Judge]:
    """This project's files, applied to the versions and the hardware on which the runs were made."""
    settings = settings_from(arguments, runs_project_code=runs_project_code, backends=())
    catalog = settings.catalog
    results = [result for run in runs for result in run.checks]
    labels = {label for result in results for label in (result.backend, result.against) if label}
    names = {result.op for result in results} | {label.partition(":")[0] for label in labels}
    catalog.elsewhere = names - catalog.cases.keys() - catalog.backends.keys()
    return settings, Judge(settings.tolerances, settings.known_issues, cpu=runs[0].cpu_features)


def layout_from(arguments: Namespace) -> RawLayout:
    dtype = arguments.raw_dtype and dtypes.parse(arguments.raw_dtype)
    if dtype and dtype not in dtypes.NAMES:
        raise UsageError(f"a raw dump cannot be {dtype}; give the dtype that is stored")
    if arguments.shape is None:
        return RawLayout(dtype)
    lengths = re.split(r"\s*[x,]\s*|\s+", arguments.shape.strip("()[] ,"))
    if not all(length.isdecimal() for length in lengths):
        raise UsageError(f"cannot read the shape {arguments.shape!r}; write it as 1x3x224x224")
    return RawLayout(dtype, tuple(map(int, lengths)))


def limits_from(arguments: Namespace) -> Limits:
    return Limits(arguments.timeout, arguments.memory_limit)


def _files_read(given: Mapping[str, Any], reports: Collection[str]) -> list[Path]:
    """Every path in the arguments that is no report's, and the files of the saved tensors."""
    named = [value for name, value in given.items() if name not in reports and value]
    listed = [one for value in named for one in (value if isinstance(value, list) else [value])]
    dumps = [split_name(given[name])[0] for name in _TENSOR_FILES if given.get(name)]
    tensor_files = [file for dump in dumps for file in (files_in(dump) if dump.is_dir() else [dump])]
    return [*(one for one in listed if isinstance(one, Path)), *tensor_files]


def check_reports(arguments: Namespace, also_read: Iterable[Path] = ()) -> None:
    """Each report must be writable, and replace neither another report nor a file that the command reads."""
    given = vars(arguments)
    reports: dict[str, Path] = {name: given[name] for name in (*_WRITERS, "markdown", "record") if given.get(name)}
    read = [*also_read, *_files_read(given, reports)]
    taken = {given[name].resolve(): name.replace("_", "-") for name in ("save_mixed", "repro") if given.get(name)}
    for name, path in reports.items():
        check_report_path(path)
        if path.exists() and not path.is_file():  # a pipe or a device loses nothing
            continue
        if taken.setdefault(path.resolve(), name) != name:
            raise UsageError(f"--{taken[path.resolve()]} and --{name} both name {path}")
        updated = given.get("run") if name == "json" else None  # a run that is written back keeps all its checks
        if path.exists() and any(one is not updated and one.exists() and one.samefile(path) for one in read):
            raise UsageError(f"{path} is an input; write the report to another file")


def write_reports(run: Run, arguments: Namespace) -> None:
    with uninterrupted():
        for name, write in _WRITERS.items():
            if path := getattr(arguments, name, None):
                write(run, path)


@contextmanager
def reporting_if_stopped(arguments: Namespace, so_far: Callable[[], Run] = lambda: Run(rerun=None)) -> Iterator[None]:
    """After a signal it writes the results so far, so that no older report is taken for this run's."""
    try:
        yield
    except KeyboardInterrupt:
        with uninterrupted():
            write_reports(replace(so_far(), interrupted=True), arguments)
        raise


def finish(run: Run, arguments: Namespace) -> int:
    """Writes the files first, so that no closed pipe can lose them."""
    try:
        write_reports(run, arguments)
    finally:
        terminal.show(run, terminal.console(), arguments.matrix)
    return run.exit_status


def finish_with(lines: list[str], run: Run, arguments: Namespace, after: Sequence[str] = ()) -> int:
    """For a command whose result is a few lines, the first a headline. They are saved as the run's notes."""
    write_reports(replace(run, notes=lines), arguments)
    out = terminal.console()
    out.print(lines[0], style="bold green" if run.passed else "bold red")
    for line in (*lines[1:], *after):
        out.print(line)
    return run.exit_status


@contextmanager
def progress(total: int) -> Iterator[Callable[[str], None]]:
    """A bar on the terminal, and nothing in a log. Call what it yields after each step, with that step's name."""
    if not sys.stderr.isatty():
        yield lambda name: None
        return
    from rich import progress as bars

    name_column = bars.TextColumn("{task.description}", markup=False)
    columns = (bars.BarColumn(), bars.MofNCompleteColumn(), bars.TimeElapsedColumn(), name_column)
    with bars.Progress(*columns, console=Console(stderr=True), transient=True, redirect_stdout=False) as bar:
        task = bar.add_task("starting", total=total)
        steps = itertools.count(1)
        # A step that nobody foresaw must not take the bar past its end.
        yield lambda name: bar.update(task, completed=min(next(steps), total), description=name)
