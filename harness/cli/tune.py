"""`opdiff tune`."""

from __future__ import annotations

import difflib
from argparse import Namespace
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from ruamel.yaml.error import YAMLError

from ..config import patterns, project, tolerances, yaml_file
from ..config.tolerances import Entry
from ..errors import UsageError
from ..judging.judge import Judge
from ..judging.result import Result
from ..planning.settings import Settings
from ..reports import json_file, terminal
from ..reports.files import replacing
from ..reports.run import FINE, FOUND, NOTHING_JUDGED, printable
from ..running.runner import Runner
from ..tuning.editing import with_overrides
from ..tuning.proposals import Measurements, propose
from . import common


def _fresh(arguments: Namespace, settings: Settings, judge: Judge) -> Iterator[Result]:
    checks = settings.select(arguments.ops)
    with Runner(common.limits_from(arguments)) as runner, common.progress(len(checks)) as advance:
        for trial in runner.trials(checks):
            yield judge(trial)
            advance(trial.check.case.name)


def _measure(arguments: Namespace) -> tuple[Settings, Measurements]:
    if not arguments.saved:
        settings = common.settings_from(arguments, seeds=range(arguments.seeds))
        measurements = Measurements(Judge(settings.tolerances, settings.known_issues, keep_evidence=True))
        for result in _fresh(arguments, settings, measurements.judge):
            measurements.add(result)
        return settings, measurements
    runs = [json_file.read(path) for path in arguments.saved]
    settings, judge = common.judge_for_saved(arguments, runs)
    measurements = Measurements(judge)
    for name in arguments.ops:
        if not patterns.is_glob(name):
            settings.catalog.check_op(name)
    backends = {target.label for target in settings.plan.targets} if arguments.backend else set()
    for run in runs:
        judge.cpu = run.environment.get("cpu_features", ())
        for result in run.checks:
            op = not arguments.ops or patterns.matches(tuple(arguments.ops), result.op)
            if (
                op
                and result.backend in (backends or [result.backend])
                and result.dtype in (settings.plan.dtypes or [result.dtype])
            ):
                measurements.add(result)
    return settings, measurements


def _own_file(arguments: Namespace) -> Path:
    """The last layer, unless that lies inside the installed package."""
    named = arguments.tolerances[-1:] or [project.nearest(f"tolerances.{suffix}") for suffix in ("yaml", "yml")]
    return next((path for path in named if path), Path("tolerances.yaml"))


def _edited(path: Path, entries: Sequence[Entry]) -> tuple[str, str]:
    """The file's text now, and with the entries; the new one is read back before anyone relies on it."""
    try:
        before = path.read_bytes().decode() if path.exists() else ""
        after = with_overrides(before, entries)
        last = tolerances.entries_in(yaml_file.parse(after.encode(), str(path)))[-len(entries) :]
        if [replace(entry, where="proposed") for entry in last] == list(entries):
            return before, after
    except (UsageError, YAMLError, UnicodeDecodeError, StopIteration):
        pass
    by_hand = with_overrides("", entries)
    raise UsageError(f"cannot edit {path}, which is not in UTF-8 and block style; add these yourself:\n{by_hand}")


def main(arguments: Namespace) -> int:
    common.check_reports(arguments)
    settings, measurements = _measure(arguments)
    proposals = list(propose(measurements, settings.catalog.cases, arguments.headroom))
    if arguments.json:
        json_file.write_document({"proposals": proposals}, arguments.json)
    out, path = terminal.console(), _own_file(arguments)
    entries = [proposal.entry for proposal in proposals if proposal.values]
    if entries:
        before, after = _edited(path, entries)
        name = yaml_file.shown(path)
        for line in difflib.unified_diff(before.splitlines(), after.splitlines(), name, name, lineterm=""):
            out.print(printable(line), style={"+": "green", "-": "red"}.get(line[0]))
        if arguments.write:
            with replacing(path) as file:
                file.write(after)
        out.print(
            f"\n{len(entries)} entries "
            + (f"written to {name}" if arguments.write else "proposed; --write applies them")
        )
    bugs = [proposal for proposal in proposals if proposal.looks_like_a_bug]
    for bug in bugs:
        out.print(printable(f"{bug.op} on {bug.backend} in {bug.dtype} looks like a bug: {bug.reason}"), style="red")
    if not proposals:
        out.print(
            "nothing to change" if measurements.groups else "nothing was measured; see opdiff doctor and opdiff list"
        )
    return FOUND if bugs else FINE if measurements.groups else NOTHING_JUDGED
