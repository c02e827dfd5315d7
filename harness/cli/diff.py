"""`opdiff diff`."""

from __future__ import annotations

from argparse import Namespace
from collections.abc import Mapping, Sequence
from dataclasses import replace

from ..core.errors import UsageError, unknown
from ..core.exit_status import FINE, FOUND, NOT_JUDGED
from ..core.text import first_lines, listed, printable
from ..reports import changes, files, json_file, markdown, terminal
from ..reports.changes import Change, ChangeKind
from ..reports.markdown import escaped
from ..reports.run import Run
from . import common

_ON_TERMINAL, _IN_MARKDOWN = 10, 100
_STATES = {FOUND: "REGRESSION", NOT_JUDGED: "NOTHING JUDGED", FINE: "OK"}


def _markdown(
    summary: str, versions: Mapping[str, tuple[str, str]], groups: Mapping[ChangeKind, Sequence[Change]]
) -> str:
    parts = [f"## opdiff: {escaped(summary)}"]
    if versions:
        rows = [[escaped(name), escaped(old), escaped(new)] for name, (old, new) in versions.items()]
        parts.append(markdown.table(["Changed", "Old", "New"], rows))
    for kind, changed in groups.items():
        parts.append(f"### {kind.capitalize()} ({len(changed)})")
        rows = [[escaped(change.id), escaped(change.detail)] for change in changed[:_IN_MARKDOWN]]
        parts.append(markdown.table(["Check", "Change"], rows))
        if len(changed) > _IN_MARKDOWN:
            parts.append(f"... and {len(changed) - _IN_MARKDOWN} more")
    return "\n\n".join(parts) + "\n"


def _two_backends(arguments: Namespace, old: Run, new: Run) -> tuple[Run, Run]:
    """The first backend's checks in the old run and the second's in the new one, all under the second's label."""
    if len(arguments.backend) != 2:
        raise UsageError("give -b twice: a backend of the old run, then one of the new run")
    sides = []
    for run, path, label in zip((old, new), (arguments.old, arguments.new), arguments.backend):
        checks = changes.as_backend(run.checks, label, arguments.backend[1])
        if not checks:
            raise unknown("backend", label, dict.fromkeys(result.backend for result in run.checks), str(path))
        sides.append(replace(run, checks=checks))
    return sides[0], sides[1]


def _changed_conditions(old: Run, new: Run) -> dict[str, tuple[str, str]]:
    """The versions, hardware and seeds in which the runs differ, each with its old and its new value."""
    changed = changes.versions(old.checks, new.checks)
    for key in ("opdiff", "python", "cpu"):
        before, after = str(old.environment.get(key)), str(new.environment.get(key))
        if before != after:
            changed[key] = (before, after)
    old_seeds, new_seeds = (listed((str(result.seed) for result in run.checks), 3) for run in (old, new))
    if old_seeds != new_seeds:
        changed["seed, so that the sizes of errors are not compared"] = (old_seeds, new_seeds)
    return changed


def main(arguments: Namespace) -> int:
    common.check_reports(arguments)
    old, new = json_file.read(arguments.old), json_file.read(arguments.new)
    if arguments.backend:
        old, new = _two_backends(arguments, old, new)
    found = changes.between(old.checks, new.checks)
    versions = _changed_conditions(old, new)
    groups = {kind: changed for kind in ChangeKind if (changed := [change for change in found if change.kind is kind])}
    regressed = any(kind.is_regression for kind in groups)
    if regressed:
        status = FOUND
    elif new.judged_nothing:
        status = NOT_JUDGED
    else:
        status = FINE
    counts = "; ".join(f"{len(changed)} {kind}" for kind, changed in groups.items()) or "no check changed"
    summary = f"{_STATES[status]}: {counts}"
    if arguments.json:
        json_file.write_document({"regression": regressed, "versions": versions, "changes": found}, arguments.json)
    if arguments.markdown:
        files.append(_markdown(summary, versions, groups), arguments.markdown)
    out = terminal.console()
    for name, (before, after) in versions.items():
        out.print(printable(f"{name}: {before} -> {after}"))
    for kind, changed in groups.items():
        out.print(f"\n{kind} ({len(changed)})", style="bold red" if kind.is_regression else "bold")
        for line in first_lines([f"{change.id}  {change.detail}" for change in changed], _ON_TERMINAL):
            out.print(printable(f"  {line}"))
    if not {result.backend for result in old.checks} & {result.backend for result in new.checks}:
        out.print("\nthe runs have no backend in common; -b OLD -b NEW compares one with another")
    out.print(f"\n{summary}", style="bold red" if status else "bold green")
    return status
