"""The commands that take a saved run: `opdiff report`, `judge`, `merge` and `accept`."""

from __future__ import annotations

from argparse import Namespace
from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import pairwise
from pathlib import Path

from ruamel.yaml.error import YAMLError

from ..config import editing, known_issues, project, yaml_file
from ..config.editing import Fields
from ..config.known_issues import KnownIssue
from ..core.errors import UsageError
from ..core.text import counted, first_lines, printable, shortened
from ..ops.rejudge import rejudge
from ..ops.verdict import Judge
from ..reports import accepting, json_file, terminal
from ..reports.files import replacing
from ..reports.run import Run
from . import common

_MOST_LISTED = 20


def report(arguments: Namespace) -> int:
    common.check_reports(arguments)
    return common.finish(json_file.read(arguments.run), arguments)


def _judged_again(run: Run, judge: Judge) -> Run:
    return replace(run, checks=[rejudge(result, judge) for result in run.checks])


def judge(arguments: Namespace) -> int:
    common.check_reports(arguments)
    run = json_file.read(arguments.run)
    is_of_ops = run.rerun is not None
    if not is_of_ops:  # the verdicts of `model`, `generate` and `compare` stand, and only the known issues apply anew
        common.refuse_unused(arguments, ["--tolerances"], "only a run of ops can be judged under other tolerances")
        if not all(result.check_id for result in run.checks):
            common.refuse_unused(arguments, ["--known-issues"], "these results have no check's id")
            return common.finish(run, arguments)
    settings, today = common.judge_for_saved(arguments, [run])
    run = _judged_again(run, today)
    if is_of_ops:
        run.notes = [*settings.notes(), *([] if run.shard else today.known_issues.stale(run.checks))]
        run.rerun = settings.rerun_options()
    return common.finish(run, arguments)


def _gaps(runs: Mapping[Path, Run]) -> list[str]:
    """What keeps the shards from being the whole plan. Shards of different plans, or repeats, are refused."""
    first_path, first = next(iter(runs.items()))
    seen: dict[int, Path] = {}
    gaps = []
    for path, run in runs.items():
        if run.shard is None or first.shard is None:
            raise UsageError(f"{path} is not a shard; make each with --shard I/N")
        if (run.shard.plan, run.shard.count) != (first.shard.plan, first.shard.count):
            raise UsageError(f"{path} and {first_path} are shards of different plans: other ops, options or counts")
        if seen.setdefault(run.shard.number, path) != path:
            raise UsageError(f"{seen[run.shard.number]} and {path} are both shard {run.shard.number}")
        if run.interrupted or len(run.checks) < run.shard.checks:
            gaps.append(f"shard {run.shard.number} ({path}) has {len(run.checks)} of its {run.shard.checks} checks")
    assert first.shard
    last_listed = min(first.shard.count, len(seen) + _MOST_LISTED)
    absent = [number for number in range(1, last_listed + 1) if number not in seen]
    return gaps + [f"shard {number} of {first.shard.count} is missing" for number in absent]


def merge(arguments: Namespace) -> int:
    common.check_reports(arguments)
    if len(set(arguments.shards)) < len(arguments.shards):
        raise UsageError(f"{max(arguments.shards, key=arguments.shards.count)} is named twice")
    runs = {path: json_file.read(path) for path in arguments.shards}
    every = list(runs.values())
    missing = [*dict.fromkeys(line for run in every for line in run.missing), *_gaps(runs)]
    checks = sorted((result for run in every for result in run.checks), key=lambda result: result.op)
    notes = list(dict.fromkeys(note for run in every for note in run.notes))
    if len(cpus := {str(run.environment.get("cpu")) for run in every}) > 1:
        notes.append(f"the shards ran on different CPUs: {', '.join(sorted(cpus))}")
    elif not missing:
        _, today = common.judge_for_saved(arguments, every)
        notes += today.known_issues.stale(checks)
    own_fault = next((run.own_fault for run in every if run.own_fault), None)
    whole = replace(every[0], checks=checks, notes=notes, missing=missing, own_fault=own_fault)
    whole.shard, whole.interrupted = None, False
    return common.finish(whole, arguments)


def _with_entries(path: Path, entries: Sequence[Fields]) -> tuple[str, list[KnownIssue]]:
    """The file's new text, and the issues in it. It is read back before anything is written."""
    try:
        before = yaml_file.text_to_edit(path)
        after = editing.with_entries(before, "issues", [editing.as_block(entry) for entry in entries])
    except (YAMLError, UnicodeDecodeError):
        raise UsageError(f"cannot add to {path}; it must be in UTF-8, with 'issues:' on a line of its own") from None
    if len(after.encode()) > yaml_file.MAX_BYTES:
        raise UsageError(f"{path} would be larger than the limit of {yaml_file.MAX_BYTES >> 20} MiB; accept fewer ops")
    try:
        issues = known_issues.issues_in(yaml_file.parse(after.encode(), str(path)))
    except UsageError as error:
        raise UsageError(f"cannot add to {path}, since it would no longer load: {error}") from None
    return after, list(issues.values())


def _read_run(arguments: Namespace) -> Run:
    run = json_file.read(arguments.run)
    if not all(result.check_id for result in run.checks):
        raise UsageError(
            f"{arguments.run} has results without a check's id; it is from opdiff compare, or from an older opdiff"
        )
    if not arguments.tolerances:
        arguments.tolerances = [Path(value) for flag, value in pairwise(run.rerun or ()) if flag == "--tolerances"]
    return run


def accept(arguments: Namespace) -> int:
    saved = _read_run(arguments)
    path = project.own_file("known-issues", arguments.known_issues)
    arguments.known_issues = [file for file in arguments.known_issues if file != path or file.exists()]
    settings, today = common.judge_for_saved(arguments, [saved])
    run = _judged_again(saved, today)
    entries = accepting.entries_for(run.checks, saved.cpu_features, [issue.name for issue in settings.known_issues])
    out = terminal.console()
    if entries:
        text, issues = _with_entries(path, entries)
        with replacing(path) as file:
            file.write(text)
        run = _judged_again(
            saved, Judge(settings.tolerances, [*settings.known_issues, *issues], cpu=saved.cpu_features)
        )
        for line in first_lines([f"{entry['name']}: {entry['cause']}" for entry in entries], _MOST_LISTED):
            out.print(printable(shortened(line, 160)))
        out.print(printable(f"wrote {counted(len(entries), 'known issue')} to {yaml_file.shown(path)}"))
    else:
        out.print("there is nothing new to accept")
    terminal.show_closing(run, out)
    return run.exit_status
