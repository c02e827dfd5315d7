"""`opdiff tune`."""

from __future__ import annotations

import difflib
from argparse import Namespace
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from ruamel.yaml.error import YAMLError

from ..config import patterns, project, tolerances, yaml_file
from ..config.tolerances import Entry
from ..core.errors import UsageError
from ..core.exit_status import FINE, FOUND, NOT_JUDGED
from ..core.text import printable
from ..ops.runner import Runner
from ..ops.settings import Settings
from ..ops.tuning.proposals import Measurements, propose, with_overrides
from ..ops.verdict import Judge
from ..reports import json_file, terminal
from ..reports.files import replacing
from . import common


def _measure(arguments: Namespace) -> tuple[Settings, Measurements]:
    if not arguments.saved:
        settings = common.settings_from(arguments, seeds=range(arguments.seeds))
        measurements = Measurements(Judge(settings.tolerances, settings.known_issues, keep_evidence=True))
        checks = settings.select(arguments.ops)
        with Runner(common.limits_from(arguments)) as runner, common.progress(len(checks)) as advance:
            for trial in runner.trials(checks):
                measurements.add(measurements.judge(trial))
                advance(trial.check.case.name)
        return settings, measurements
    runs = [json_file.read(path) for path in arguments.saved]
    settings, judge = common.judge_for_saved(arguments, runs, runs_project_code=True)
    measurements = Measurements(judge)
    for name in arguments.ops:
        if not patterns.is_glob(name):
            settings.catalog.check_op(name)
    backends = set(common.settings_from(arguments).named_backends())
    for run in runs:
        judge.known_issues.cpu = run.cpu_features
        for result in run.checks:
            has_the_op = not arguments.ops or patterns.matches(tuple(arguments.ops), result.op)
            has_the_backend = not backends or result.backend in backends
            has_the_dtype = not settings.plan.dtypes or result.dtype in settings.plan.dtypes
            if has_the_op and has_the_backend and has_the_dtype:
                measurements.add(result)
    return settings, measurements


def _edited(path: Path, entries: Sequence[Entry]) -> tuple[str, str]:
    """The file's text now, and with the entries; the new one is read back before anyone relies on it."""
    try:
        before = yaml_file.text_to_edit(path)
        after = with_overrides(before, entries)
        last = tolerances.entries_in(yaml_file.parse(after.encode(), str(path)))[-len(entries) :]
        if [replace(entry, where="proposed") for entry in last] == list(entries):
            return before, after
    except (UsageError, YAMLError, UnicodeDecodeError, StopIteration):
        pass
    refusal = UsageError(f"cannot edit {path}, which is not in UTF-8 and block style; add these yourself:")
    for line in with_overrides("", entries).splitlines():
        refusal.add_note(line)
    raise refusal


def main(arguments: Namespace) -> int:
    common.check_reports(arguments)
    settings, measurements = _measure(arguments)
    proposals = list(propose(measurements, settings.catalog.cases, arguments.headroom, arguments.loosen))
    if arguments.json:
        json_file.write_document({"proposals": proposals}, arguments.json)
    out, path = terminal.console(), project.own_file("tolerances", arguments.tolerances)
    entries = [proposal.entry for proposal in proposals if proposal.values]
    if entries:
        before, after = _edited(path, entries)
        name = yaml_file.shown(path)
        for line in difflib.unified_diff(before.splitlines(), after.splitlines(), name, name, lineterm=""):
            out.print(printable(line), style={"+": "green", "-": "red"}.get(line[0]))
        looser = sum(proposal.loosens for proposal in proposals if proposal.values)
        if arguments.write:
            with replacing(path) as file:
                file.write(after)
        warning = f", {looser} of them LOOSER," if looser else ""
        fate = f"written to {name}" if arguments.write else "proposed; --write applies them"
        out.print(f"\n{len(entries)} entries{warning} {fate}")
    bugs = [proposal for proposal in proposals if proposal.looks_like_a_bug]
    for bug in bugs:
        out.print(printable(f"{bug.op} on {bug.backend} in {bug.dtype} looks like a bug: {bug.reason}"), style="red")
    unasked = [proposal for proposal in proposals if proposal.loosens and not proposal.values]
    for one in unasked:
        line = f"{one.op} on {one.backend} in {one.dtype} fails: {one.reason}; find the cause, or pass --loosen"
        out.print(printable(line), style="red")
    if not proposals:
        out.print(
            "nothing to change" if measurements.groups else "nothing was measured; see opdiff doctor and opdiff list"
        )
    idle = common.say_idle(common.settings_from(arguments).named_backends(), measurements.backends, out)
    if bugs or unasked:
        return FOUND
    return FINE if measurements.groups and not idle else NOT_JUDGED
