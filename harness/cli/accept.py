"""`opdiff accept`."""

from __future__ import annotations

from argparse import Namespace
from collections.abc import Sequence
from itertools import pairwise
from pathlib import Path

from ruamel.yaml.error import YAMLError

from ..config import editing, known_issues, project, yaml_file
from ..config.editing import Fields
from ..config.known_issues import KnownIssue
from ..core.errors import UsageError
from ..core.text import counted, printable, shortened
from ..ops.verdict import Judge
from ..reports import accepting, json_file, terminal
from ..reports.files import replacing
from ..reports.run import Run
from . import common

_MOST_LISTED = 20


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


def main(arguments: Namespace) -> int:
    saved = _read_run(arguments)
    path = project.own_file("known-issues", arguments.known_issues)
    arguments.known_issues = [file for file in arguments.known_issues if file != path or file.exists()]
    settings, judge = common.judge_for_saved(arguments, [saved])
    run = common.judged_again(saved, judge)
    entries = accepting.entries_for(run.checks, saved.cpu_features, [issue.name for issue in settings.known_issues])
    out = terminal.console()
    if entries:
        text, issues = _with_entries(path, entries)
        with replacing(path) as file:
            file.write(text)
        run = common.judged_again(
            saved, Judge(settings.tolerances, [*settings.known_issues, *issues], cpu=saved.cpu_features)
        )
        for entry in entries[:_MOST_LISTED]:
            out.print(printable(shortened(f"{entry['name']}: {entry['cause']}", 160)))
        if len(entries) > _MOST_LISTED:
            out.print(f"... and {len(entries) - _MOST_LISTED} more")
        out.print(printable(f"wrote {counted(len(entries), 'known issue')} to {yaml_file.shown(path)}"))
    else:
        out.print("there is nothing new to accept")
    terminal.show_closing(run, out)
    return run.exit_status
