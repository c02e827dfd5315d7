"""A case file and its checks as pytest nodes."""

from __future__ import annotations

from argparse import Namespace
from collections.abc import Generator, Iterator, Sequence
from pathlib import Path
from typing import Any

import pytest

from ...core import hardware
from ...core.asked import Asked
from ...core.errors import UsageError
from ...core.result import Result, scope_needed_by, scopes_judged_by
from ...core.text import printable
from ...core.verdicts import Verdict
from ...models.model_ops import ModelOps
from ...ops import shards
from ...ops.causes.checks import diagnosed
from ...ops.discovery import source_of
from ...ops.plan import Check
from ...ops.runner import Runner
from ...ops.shards import Shard
from ...reports import failures, json_file
from ...reports.remarks import simulators
from ...worker.cache import Cache
from ...worker.process import Limits
from .. import common
from .names import cases_folder


class CheckRunner:
    """What the checks of one pytest process share."""

    def __init__(self, config: pytest.Config, folder: Path) -> None:
        # Without its prefix, each option has the name that it has in `opdiff run`.
        own = {name: value for name, value in vars(config.option).items() if name.startswith("opdiff_")}
        arguments = Namespace(**{name.removeprefix("opdiff_"): value for name, value in own.items()}, html=None)
        model = ModelOps(config.option.opdiff_from, arguments.dim) if config.option.opdiff_from else None
        self.settings = settings = common.settings_from(arguments, root=folder.parent, model=model)
        if arguments.bit_exact and not arguments.against:
            raise UsageError("--opdiff-bit-exact compares two backends, so it needs --opdiff-against")
        self.judge = common.judge_from(arguments, settings)
        self.notes = settings.notes()
        seat = getattr(config, "workerinput", {}).get("opdiff_seat")
        gpus = hardware.gpus()
        gpu = gpus[seat % len(gpus)] if gpus and seat is not None else None
        limits = Limits(arguments.timeout, arguments.memory_limit, gpu)
        self.runner = Runner(limits, settings.plan.against, Cache.of_user())
        config.add_cleanup(self.runner.close)


def _asked_of(engine: CheckRunner, items: Sequence[CheckItem], config: pytest.Config) -> list[Asked]:
    """The named dtypes, and the ops of --opdiff-op or of the case files that are named, unless they are deselected."""
    files = {(config.invocation_params.dir / argument.partition("::")[0]).resolve() for argument in config.args}
    names = config.option.opdiff_op or list(dict.fromkeys(item.check.case.name for item in items if item.path in files))
    asked = engine.settings.asked(names, [item.check for item in items])
    if not (config.option.keyword or config.option.deselect or any("::" in argument for argument in config.args)):
        return asked
    selected = [Result(item.name, item.check.case.name, item.check.target.label, item.check.dtype) for item in items]
    return [one for one in asked if any(map(one.fits, selected))]


def _shortfalls_of(result: Result) -> dict[str, bool]:
    """The lines of the summary that a check bears on, each with whether the check disproves it."""
    lines = {"no check could be judged; see opdiff doctor": not result.verdict.is_inconclusive}
    lines |= {f"not judged: {scope}": True for scope in scopes_judged_by(result)}
    if result.verdict is Verdict.NOT_JUDGED:
        lines[f"not judged: {scope_needed_by(result)}"] = False
    return lines


class Engines:
    """Holds a `CheckRunner` for each `cases` folder in this run, and picks the shard's checks."""

    def __init__(self) -> None:
        self.by_folder: dict[Path, CheckRunner] = {}
        self.shard: Shard | None = None
        self.planned: set[str] = set()
        self.named: list[str] = []
        self.asked: list[Asked] = []

    @pytest.hookimpl(trylast=True)
    def pytest_collection_modifyitems(self, config: pytest.Config, items: list[pytest.Item]) -> None:
        check_items = [item for item in items if isinstance(item, CheckItem)]
        # A backend whose checks were all deselected, as by -k, is not held to have judged any.
        deselected = self.planned - {item.check.target.label for item in check_items}
        named = [label for engine in self.by_folder.values() for label in engine.settings.named_backends()]
        self.named = [label for label in dict.fromkeys(named) if label not in deselected]
        for engine in self.by_folder.values():
            self.asked += _asked_of(engine, [item for item in check_items if item.engine is engine], config)
        if not config.option.opdiff_shard:
            return
        try:
            self.shard, chosen = shards.pick([item.check for item in check_items], config.option.opdiff_shard)
        except UsageError as error:
            raise pytest.UsageError(str(error)) from None
        others = {item for item, is_in_shard in zip(check_items, chosen) if not is_in_shard}
        config.hook.pytest_deselected(items=list(others))
        items[:] = [item for item in items if item not in others]

    def _notes(self, item: CheckItem) -> dict[str, bool]:
        """Only the note that a known issue is stale can be disproved, by a check of it that still fails."""
        notes = dict.fromkeys([*item.engine.notes, *simulators([item.result] if item.result else [])], False)
        if item.result and not self.shard:
            notes |= item.engine.judge.known_issues.still_failing(item.result)
        return notes

    def _shortfalls(self, result: Result | None) -> dict[str, bool]:
        """A shard may hold no check that a backend supports, so there only a missing backend counts."""
        sides = result.by_backend if result else ()
        judged = [side for side in sides if side.was_judged]
        lines = _shortfalls_of(result) if result else {}
        for label in self.named:
            has_judged = any(side.backend == label for side in judged)
            is_missing = any(side.backend == label and side.verdict is Verdict.UNAVAILABLE for side in sides)
            if has_judged or is_missing or not self.shard:
                lines[f"{label} was asked for and judged nothing"] = has_judged
        if not self.shard:
            lines |= {one.shortfall: any(map(one.fits, judged)) for one in self.asked}
        return lines

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_makereport(self, item: pytest.Item) -> Generator[None, pytest.TestReport, pytest.TestReport]:
        report = yield
        if isinstance(item, CheckItem) and report.when == "call":
            # These are plain data, which xdist can send.
            notes, shortfalls = self._notes(item), self._shortfalls(item.result)
            vars(report).update(opdiff_notes=notes, opdiff_shortfalls=shortfalls, opdiff_named=self.named)
            if item.result and item.config.option.opdiff_json:
                saved = json_file.dumps([item.result, self.shard, item.engine.settings.rerun_options(), self.asked])
                vars(report).update(opdiff_saved=saved)
            item.result = None  # pytest keeps every item until the end
        return report


def _engines(config: pytest.Config) -> Engines:
    engines = config.pluginmanager.get_plugin("opdiff-engines")
    if not isinstance(engines, Engines):
        engines = Engines()
        config.pluginmanager.register(engines, "opdiff-engines")
    return engines


def _engine(config: pytest.Config, path: Path) -> CheckRunner:
    engines = _engines(config)
    folder = cases_folder(path, config.rootpath)
    assert folder is not None
    if folder not in engines.by_folder:
        engines.by_folder[folder] = CheckRunner(config, folder)
    return engines.by_folder[folder]


class CaseFile(pytest.File):
    def collect(self) -> Iterator[pytest.Item]:
        try:
            engine = _engine(self.config, self.path)
        except UsageError as error:
            # Said once: the same typo would otherwise be reported for every file.
            first = not self.session.shouldstop
            self.session.shouldstop = f"opdiff: {printable(str(error))}"
            if first:
                raise self.CollectError(self.session.shouldstop) from None
            return
        cases = engine.settings.catalog.add(source_of(self.path))
        for check in engine.settings.plan.checks(cases):
            _engines(self.config).planned.add(check.target.label)
            yield CheckItem.from_parent(self, name=check.id, check=check, engine=engine)


class BorrowedChecks:
    """Adds the checks of a borrowed suite or a model, which are in no file, before any are deselected."""

    @pytest.hookimpl(tryfirst=True)
    def pytest_collection_modifyitems(
        self, session: pytest.Session, config: pytest.Config, items: list[pytest.Item]
    ) -> None:
        try:
            engine = _engine(config, config.rootpath / "cases" / "borrowed")
            checks = engine.settings.select(config.option.opdiff_op)
        except UsageError as error:
            raise pytest.UsageError(f"opdiff: {printable(str(error))}") from None
        engine.notes += engine.settings.unmatched(config.option.opdiff_op, checks)
        for check in checks:
            _engines(config).planned.add(check.target.label)
            item = CheckItem.from_parent(
                session, name=check.id, nodeid=f"opdiff::{check.id}", check=check, engine=engine
            )
            items.append(item)


def add_borrowed_checks(config: pytest.Config) -> None:
    _engines(config)
    config.pluginmanager.register(BorrowedChecks(), "opdiff-borrowed")


class CheckItem(pytest.Item):
    def __init__(self, *, check: Check, engine: CheckRunner, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.check = check
        self.engine = engine
        self.result: Result | None = None

    def runtest(self) -> None:
        engine = self.engine
        for reason in engine.runner.missing(engine.settings.required):
            pytest.fail(printable(reason), pytrace=False)
        self.result = result = diagnosed(engine.runner.trial(self.check), engine.judge)
        self.user_properties += [("opdiff_verdict", result.verdict.value), ("precision", result.precision)]
        self.user_properties += [(f"version of {name}", version) for name, version in result.versions.items()]
        if result.fails:
            pytest.fail(failures.describe(result, engine.settings.rerun_options()), pytrace=False)
        if result.known_issue:
            pytest.xfail(printable(f"known issue {result.known_issue}"))
        if result.verdict.is_inconclusive:
            raise pytest.skip.Exception(printable(f"{result.verdict}: {result.message}"), _use_item_location=True)

    def repr_failure(self, excinfo: pytest.ExceptionInfo[BaseException], style: Any = None) -> Any:
        return str(excinfo.value) if isinstance(excinfo.value, pytest.fail.Exception) else super().repr_failure(excinfo)

    def reportinfo(self) -> tuple[Path, int, str]:
        return self.path, 0, self.name
