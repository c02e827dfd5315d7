"""`opdiff diff`."""

from __future__ import annotations

from argparse import Namespace
from collections.abc import Mapping, Sequence

from ..judging import changes
from ..judging.changes import Change, Kind
from ..reports import json_file, markdown, terminal
from ..reports.files import replacing
from ..reports.markdown import escaped
from ..reports.run import FINE, FOUND, NOTHING_JUDGED, printable
from . import common

_ON_TERMINAL, _IN_MARKDOWN = 10, 100


def _markdown(summary: str, versions: Mapping[str, tuple[str, str]], groups: Mapping[Kind, Sequence[Change]]) -> str:
    parts = [f"## opdiff: {escaped(summary)}"]
    if versions:
        parts.append(
            markdown.table(
                ["Changed", "Old", "New"], ([*map(escaped, (name, *pair))] for name, pair in versions.items())
            )
        )
    for kind, listed in groups.items():
        parts.append(f"### {kind.capitalize()} ({len(listed)})")
        parts.append(
            markdown.table(["Check", "Change"], ([escaped(c.id), escaped(c.detail)] for c in listed[:_IN_MARKDOWN]))
        )
        parts += [f"... and {len(listed) - _IN_MARKDOWN} more"] if listed[_IN_MARKDOWN:] else []
    return "\n\n".join(parts) + "\n"


def main(arguments: Namespace) -> int:
    common.check_reports(arguments)
    old, new = json_file.read(arguments.old), json_file.read(arguments.new)
    found = changes.between(old.checks, new.checks)
    versions = changes.versions(old.checks, new.checks)
    for key in ("opdiff", "python", "cpu"):
        pair = str(old.environment.get(key)), str(new.environment.get(key))
        versions |= {key: pair} if pair[0] != pair[1] else {}
    groups = {kind: listed for kind in Kind if (listed := [change for change in found if change.kind is kind])}
    regressed = any(kind.is_regression for kind in groups)
    status = FOUND if regressed else NOTHING_JUDGED if all(r.verdict.skipped for r in new.checks) else FINE
    counts = "; ".join(f"{len(listed)} {kind}" for kind, listed in groups.items()) or "no check changed"
    summary = f"{ {FOUND: 'REGRESSION', NOTHING_JUDGED: 'NOTHING JUDGED', FINE: 'OK'}[status] }: {counts}"
    if arguments.json:
        json_file.write_document({"regression": regressed, "versions": versions, "changes": found}, arguments.json)
    if arguments.markdown:
        with replacing(arguments.markdown) as file:
            file.write(_markdown(summary, versions, groups))
    out = terminal.console()
    for name, (before, after) in versions.items():
        out.print(printable(f"{name}: {before} -> {after}"))
    for kind, listed in groups.items():
        out.print(f"\n{kind} ({len(listed)})", style="bold red" if kind.is_regression else "bold")
        for change in listed[:_ON_TERMINAL]:
            out.print(printable(f"  {change.id}  {change.detail}"))
        if listed[_ON_TERMINAL:]:
            out.print(f"  ... and {len(listed) - _ON_TERMINAL} more")
    out.print(f"\n{summary}", style="bold red" if status else "bold green")
    return status
