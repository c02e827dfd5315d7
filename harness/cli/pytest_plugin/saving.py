"""`--opdiff-json`: the results of a pytest run, from every process, as a saved run."""

from __future__ import annotations

from pathlib import Path

import msgspec
import pytest

from ...core.asked import Asked
from ...core.errors import UsageError
from ...core.interrupts import stop_as_on_ctrl_c
from ...core.result import Result
from ...ops.shards import Shard
from ...reports import json_file
from ...reports.files import check_report_path
from ...reports.run import Run
from .names import CHECK_ID


class Saver:
    def __init__(self, config: pytest.Config) -> None:
        self.path: Path = config.invocation_params.dir / config.option.opdiff_json
        try:
            check_report_path(self.path)
        except UsageError as error:
            raise pytest.UsageError(str(error)) from None
        read = (*config.option.opdiff_tolerances, *config.option.opdiff_known_issues)
        if self.path.suffix == ".py" or self.path.resolve() in [path.resolve() for path in read]:
            raise pytest.UsageError(f"{self.path} is an input; write the results to another file")
        stop_as_on_ctrl_c()
        self.run = Run()
        self.planned: set[str] = set()
        self.results: dict[str, Result] = {}

    def pytest_collection_finish(self, session: pytest.Session) -> None:
        self.planned.update(item.nodeid for item in session.items if CHECK_ID.search(item.nodeid))

    @pytest.hookimpl(optionalhook=True)
    def pytest_xdist_node_collection_finished(self, ids: list[str]) -> None:
        self.planned.update(filter(CHECK_ID.search, ids))

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        self.run.named_backends = getattr(report, "opdiff_named", self.run.named_backends)
        if saved := getattr(report, "opdiff_saved", None):
            decoded = msgspec.json.decode(saved, type=tuple[Result, Shard | None, list[str], list[Asked]])
            self.results[report.nodeid], self.run.shard, self.run.rerun, self.run.asked = decoded

    def pytest_sessionfinish(self, session: pytest.Session) -> None:
        self.run.checks = sorted(self.results.values(), key=lambda result: result.op)
        self.run.interrupted = session.exitstatus == pytest.ExitCode.INTERRUPTED
        if lost := sorted(self.planned - self.results.keys()):
            self.run.missing.append(f"{len(lost)} checks have no result, such as {lost[0]}")
        if not session.config.option.collectonly:
            json_file.write(self.run, self.path)
