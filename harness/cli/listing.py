"""`opdiff list`."""

from __future__ import annotations

from argparse import Namespace
from collections.abc import Sequence
from dataclasses import replace

from rich.console import Console

from ..config import patterns
from ..core.check_id import LIBRARY_SUITES, ONNX_SUITE, OPINFO_SUITE
from ..core.errors import UsageError
from ..core.exit_status import FINE
from ..core.text import listed, printable
from ..diagnosis.findings import grouped_by
from ..inputs import ABSENT
from ..ops.borrowed import BorrowedCase
from ..ops.case import Case, Variant
from ..ops.discovery import Catalog
from ..ops.selection import ops_called
from ..ops.settings import Settings
from ..ops.suites.loading import suite_named
from ..reports import markdown, terminal
from ..reports.terminal import table
from . import common

_MOST_NODES = 4


def _formats(case: Case, variants: list[Variant]) -> str:
    return " ".join(name for name in case.formats if any(case.builder(name, variant) for variant in variants))


def _overview(out: Console, catalog: Catalog) -> None:
    rows = [[c.name, _formats(c, c.variants), " ".join(c.dtypes)] for c in catalog.cases.values()]
    table(out, [["op", "formats", "dtypes"], *rows])
    rows = [[name, backend.format, " ".join(backend.options)] for name, backend in catalog.backends.items()]
    rows += [[name, "", f"stands for {named.backend}"] for name, named in catalog.named.items()]
    table(out, [["backend", "format", "options"], *rows])
    out.print("opdiff list OP shows an op's variants; opdiff doctor shows which backends run here")
    out.print(f"opdiff list --suite {ONNX_SUITE} and --suite {OPINFO_SUITE} show the ops that can be borrowed")


def _described(variant: Variant) -> str:
    operands = [f"{name}={None if o is ABSENT else list(o.shape)}" for name, o in variant.operands.items()]
    attributes = [f"{name}={value!r}" for name, value in variant.attributes.items()]
    return printable(f"{variant.name}{'' if variant.quick else ' (full suite)'}: {', '.join(operands + attributes)}")


def _variants(out: Console, cases: Sequence[Case]) -> None:
    """Prints the variants of one op. A borrowed op has a case for each sample and dtype."""
    out.print(printable(f"{cases[0].name}: {cases[0].summary}"), style="bold")
    pairs = [(case, variant) for case in cases for variant in case.variants]
    for alike in grouped_by(pairs, lambda pair: pair[1].name).values():
        case, first = alike[0]
        dtypes = dict.fromkeys(dtype for _, variant in alike for dtype in variant.dtypes)
        classes = dict.fromkeys(one.name for _, variant in alike for one in variant.classes)
        formats = case.model_format if isinstance(case, BorrowedCase) else _formats(case, [first])
        out.print(f"  {_described(first)}")
        out.print(f"    {formats}; {' '.join(dtypes)}", style="dim")
        out.print(f"    inputs: {' '.join(classes)}", style="dim")
        if isinstance(case, BorrowedCase) and case.used_by:
            out.print(printable(f"    nodes: {listed(case.used_by, _MOST_NODES)}"), style="dim")


def _with_the_op(settings: Settings, name: str) -> Settings:
    """An op that the catalogue lacks is looked for in the borrowed suites."""
    if settings.selector.chosen or "/" in name or patterns.is_glob(name) or ops_called(name, settings.catalog.cases):
        return settings
    lending = (suite for suite in LIBRARY_SUITES if ops_called(name, suite_named(suite).ops))
    return replace(settings, suite=next(lending, settings.suite))


def _ops(out: Console, settings: Settings, names: Sequence[str]) -> None:
    for name in names or ["*"]:
        own = _with_the_op(settings, name)
        checks = own.select([name])
        for cases in grouped_by(dict.fromkeys(check.case for check in checks), lambda case: case.name).values():
            _variants(out, cases)
        if own.selector.chosen:
            found_in = [] if own is settings else [f"to run it: opdiff run {name} --suite {own.suite}"]
            for note in (*own.unmatched([name], checks), *found_in):
                out.print(printable(note), style="yellow")


def main(arguments: Namespace) -> int:
    settings = common.settings_from(arguments)
    out = terminal.console()
    if arguments.issues and arguments.ops:
        raise UsageError("--issues lists every known issue, and takes no op")
    if arguments.issues:
        print(markdown.known_issues_page(settings.known_issues), end="")
    elif arguments.checks:
        print("\n".join(check.id for check in settings.select(arguments.ops)))
    elif arguments.suite in LIBRARY_SUITES and not arguments.ops:
        print("\n".join(suite_named(arguments.suite).ops))
    elif arguments.ops or arguments.given & {"--backend", "--dtype", "--suite", "--from"}:
        _ops(out, settings, arguments.ops)
    else:
        _overview(out, settings.catalog)
    return FINE
