"""Markdown in which names and messages stay text, and the page of the known issues."""

from __future__ import annotations

import html
import re
from collections.abc import Iterable, Sequence

from ..config import patterns
from ..config.known_issues import KnownIssue
from ..core.text import printable
from ..diagnosis.findings import grouped_by

_INTRODUCTION = """\
# Known issues

Bugs that opdiff finds in the runtimes. `opdiff list --issues` writes this page from `known-issues.yaml` and
`harness/ops/suites/known-issues/`, which have each entry's checks.
`opdiff run OP -b BACKEND --suite full --no-known-issues` shows them fail; for a [borrowed op](suites.md), the suite is
`onnx` or `opinfo`.
"""


def escaped(text: str) -> str:
    """The text on one line, with no markup, link, HTML or mention left active."""
    line = html.escape(printable(" ".join(text.split())), quote=False)
    line = re.sub(r"[\\`*\[\]|~$#!]|(?<![^\W_])_|_(?![^\W_])", r"\\\g<0>", line)
    return re.sub(r"@|:(?=//)|(?<=www)\.", lambda found: f"<span>{found[0]}</span>", line)


def table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    """The cells must be escaped already."""
    return "\n".join(f"| {' | '.join(row)} |" for row in (header, ["---"] * len(header), *rows))


def fenced(lines: Sequence[str]) -> str:
    """A block of text that nothing inside it can close."""
    text = "\n".join(map(printable, lines))
    longest_run = max(map(len, re.findall("`+", text)), default=0)
    fence = "`" * max(3, longest_run + 1)
    return f"{fence}text\n{text}\n{fence}"


def _row(issue: KnownIssue) -> list[str]:
    ops = sorted({op for check in issue.checks for op in patterns.alternatives(check.partition("/")[0])})
    conditions = [f"with {' and '.join(sorted(issue.cpu_has))}"] if issue.cpu_has else []
    conditions += [f"without {' or '.join(sorted(issue.cpu_lacks))}"] if issue.cpu_lacks else []
    cpu = f" Only on CPUs {' and '.join(conditions)}." if conditions else ""
    example = [issue.example.get(key, "") for key in ("input", "got", "right")]
    report = issue.example.get("report", "").removeprefix("https://github.com/")
    return [escaped(text) for text in (issue.name, ", ".join(ops), issue.cause + cpu, *example, report)]


def _versions(issue: KnownIssue) -> str:
    return ", ".join(f"{package}{wanted}" for package, wanted in issue.versions.items())


def known_issues_page(issues: Sequence[KnownIssue]) -> str:
    groups = grouped_by(issues, _versions)
    header = ["Name", "Ops", "Cause", "Input", "Got", "Right", "Report"]
    sections = [f"## {escaped(versions)}\n\n{table(header, map(_row, group))}\n" for versions, group in groups.items()]
    return "\n".join([_INTRODUCTION, *sections])
