"""The known issues as a Markdown page."""

from __future__ import annotations

from collections.abc import Sequence

from ..config import patterns
from ..config.known_issues import KnownIssue
from ..diagnosis.findings import grouped_by
from .markdown import escaped, table

_INTRODUCTION = """\
# Known issues

Bugs that opdiff finds in the runtimes. `opdiff list --issues` writes this page from `known-issues.yaml` and
`harness/ops/suites/known-issues/`, which have each entry's checks.
`opdiff run OP -b BACKEND --suite full --no-known-issues` shows them fail; for a [borrowed op](suites.md), the suite is
`onnx` or `opinfo`.
"""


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


def page(issues: Sequence[KnownIssue]) -> str:
    groups = grouped_by(issues, _versions)
    header = ["Name", "Ops", "Cause", "Input", "Got", "Right", "Report"]
    sections = [f"## {escaped(versions)}\n\n{table(header, map(_row, group))}\n" for versions, group in groups.items()]
    return "\n".join([_INTRODUCTION, *sections])
