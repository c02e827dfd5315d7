"""Prints commands.md, from the command line's own parsers: make docs."""

from __future__ import annotations

import argparse
from collections.abc import Iterator

from opdiff.cli.arguments import JOBS, parsers

HEAD = """# Commands

`make docs` writes this page from `opdiff COMMAND --help`. [Results](results.md) has the exit statuses.
An option that would have no effect beside another is refused, and so is a second name or file for an option that
takes one."""


def _row(action: argparse.Action) -> str:
    value = "\\|".join(action.choices) if action.choices else action.metavar or action.dest.upper()
    words = [", ".join(action.option_strings), "" if action.nargs == 0 else str(value)]
    return f"| `{' '.join(filter(None, words))}` | {action.help or ''} |"


def lines() -> Iterator[str]:
    yield HEAD
    _, commands = parsers()
    for job, names in JOBS.items():
        yield f"\n## {job}"
        for name in names:
            about = str(commands[name].description)
            yield f"\n### opdiff {name}\n\n{about[0].upper()}{about[1:]}.\n\n| Argument | Meaning |\n|---|---|"
            yield from (_row(action) for action in commands[name]._actions if action.dest != "help")


if __name__ == "__main__":
    print(*lines(), sep="\n")
