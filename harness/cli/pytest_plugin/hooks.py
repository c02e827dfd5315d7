"""The hooks that pytest loads in every project. They import nothing of the engine until a case file turns up."""

from __future__ import annotations

from collections.abc import Generator
from pathlib import Path

import pytest

from ...core.casefiles import is_case_file
from ...core.check_id import OWN_SUITES, SUITES
from .names import cases_folder


def pytest_addoption(parser: pytest.Parser) -> None:
    # Prefixed, since pytest refuses to start when a project's own conftest.py has an option of the same name.
    add = parser.getgroup("opdiff").addoption
    add("--opdiff-backend", action="append", default=[], metavar="BACKEND", help="repeatable (default: every CPU one)")
    add("--opdiff-dtype", action="append", default=[], metavar="DTYPE", help="repeatable (default: all)")
    add("--opdiff-suite", choices=SUITES, default="quick")
    add("--opdiff-from", metavar="MODEL", help="take this model's ops, at its shapes, in the place of a suite")
    add("--opdiff-dim", action="append", default=[], metavar="NAME=N", help="a dynamic dimension of that model")
    add("--opdiff-op", action="append", default=[], metavar="OP", help="only these ops of a borrowed suite or a model")
    add("--opdiff-seed", type=int, default=0, metavar="N")
    add("--opdiff-against", metavar="BACKEND", help="compare with this backend instead of the reference")
    add("--opdiff-bit-exact", action="store_true", help="with --opdiff-against: every bit must be equal")
    add("--opdiff-require", action="append", default=[], metavar="BACKEND", help="it must run, and judge what you name")
    add("--opdiff-tolerances", action="append", default=[], type=Path, metavar="FILE")
    add("--opdiff-known-issues", action="append", default=[], type=Path, metavar="FILE")
    add("--opdiff-no-known-issues", action="store_true", help="let known issues fail")
    add("--opdiff-timeout", type=float, default=120.0, metavar="S", help="for one build or run")
    add("--opdiff-memory-limit", type=float, metavar="GB", help="how far a check may grow its worker")
    add("--opdiff-shard", metavar="I/N", help="run one of N parts; opdiff merge joins their results")
    add("--opdiff-json", type=Path, metavar="FILE", help="write every result, as opdiff run --json does")


def _borrows(config: pytest.Config) -> bool:
    return config.option.opdiff_suite not in OWN_SUITES or bool(config.option.opdiff_from)


def _may_have_checks(config: pytest.Config) -> bool:
    """xdist's controller collects nothing, and a project without cases must keep xdist's own scheduling."""
    for argument in config.args or ["."]:
        path = config.invocation_params.dir / argument.partition("::")[0]
        for place in (path, path / "cases", *path.glob("*/cases")):
            if any(cases_folder(file, config.rootpath) and is_case_file(file) for file in (place, *place.glob("*.py"))):
                return True
    return False


def pytest_configure(config: pytest.Config) -> None:
    config.pluginmanager.register(RunSummary(), "opdiff-tally")
    if _borrows(config):
        from .items import add_borrowed_checks

        add_borrowed_checks(config)
    elif config.option.opdiff_op or config.option.opdiff_dim:
        raise pytest.UsageError("--opdiff-op and --opdiff-dim are for a borrowed suite or a model; name a case's file")
    if hasattr(config, "workerinput"):
        return
    if config.getoption("tx", None) and (_borrows(config) or _may_have_checks(config)):
        from .spreading import Seats

        config.pluginmanager.register(Seats(), "opdiff-seats")
    if config.option.opdiff_json:
        from .saving import Saver

        config.pluginmanager.register(Saver(config), "opdiff-saver")


@pytest.hookimpl(wrapper=True)
def pytest_collect_file(
    file_path: Path, parent: pytest.Collector
) -> Generator[None, list[pytest.Collector], list[pytest.Collector]]:
    collected = yield
    folder = cases_folder(file_path, parent.config.rootpath)
    if folder is None or not is_case_file(file_path):
        return collected
    from .items import CaseFile

    # A file named on the command line would be imported as a test module as well.
    others = [collector for collector in collected if type(collector) is not pytest.Module]
    return others if _borrows(parent.config) else [*others, CaseFile.from_parent(parent, path=file_path)]


class RunSummary:
    """Keeps a run from being green if it, or a backend, an op or a dtype that was asked for, was not judged.

    It reads reports, so it works under xdist too. Each report brings lines, and says for each whether its check
    disproves it. The lines that no check disproves are printed.
    """

    def __init__(self) -> None:
        self.notes: dict[str, bool] = {}
        self.shortfalls: dict[str, bool] = {}

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        for lines, attribute in ((self.notes, "opdiff_notes"), (self.shortfalls, "opdiff_shortfalls")):
            for line, is_disproved in getattr(report, attribute, {}).items():
                lines[line] = lines.get(line, False) or is_disproved

    def pytest_sessionfinish(self, session: pytest.Session) -> None:
        if not all(self.shortfalls.values()) and session.exitstatus == pytest.ExitCode.OK:
            session.exitstatus = pytest.ExitCode.NO_TESTS_COLLECTED

    def pytest_terminal_summary(self, terminalreporter: pytest.TerminalReporter) -> None:
        for lines, colour in ((self.notes, "yellow"), (self.shortfalls, "red")):
            for line, is_disproved in lines.items():
                if not is_disproved:
                    terminalreporter.write_line(f"opdiff: {line}", **{colour: True})
