"""`opdiff list`."""

from __future__ import annotations

from argparse import Namespace

from rich.console import Console

from ..catalog.case import Case, Variant
from ..catalog.discovery import Catalog
from ..core.errors import UsageError
from ..inputs import ABSENT
from ..reports import known_issues_page, terminal
from ..reports.tables import table
from . import common


def _formats(case: Case, variants: list[Variant]) -> str:
    return " ".join(name for name in case.formats if any(case.builder(name, variant) for variant in variants))


def _overview(out: Console, catalog: Catalog) -> None:
    rows = [[c.name, _formats(c, c.variants), " ".join(c.dtypes)] for c in catalog.cases.values()]
    table(out, [["op", "formats", "dtypes"], *rows])
    rows = [[name, backend.format, " ".join(backend.options)] for name, backend in catalog.backends.items()]
    rows += [[name, "", f"stands for {named.backend}"] for name, named in catalog.named.items()]
    table(out, [["backend", "format", "options"], *rows])
    out.print("opdiff list OP shows an op's variants; opdiff doctor shows which backends run here")


def _variants(out: Console, case: Case) -> None:
    out.print(f"{case.name}: {case.summary}", style="bold")
    for variant in case.variants:
        operands = [f"{name}={None if o is ABSENT else list(o.shape)}" for name, o in variant.operands.items()]
        attributes = [f"{name}={value!r}" for name, value in variant.attributes.items()]
        out.print(f"  {variant.name}{'' if variant.quick else ' (full suite)'}: {', '.join(operands + attributes)}")
        out.print(f"    {_formats(case, [variant])}; {' '.join(variant.dtypes)}", style="dim")
        out.print(f"    inputs: {' '.join(input_class.name for input_class in variant.classes)}", style="dim")


def main(arguments: Namespace) -> int:
    settings = common.settings_from(arguments)
    out = terminal.console()
    if arguments.issues and arguments.ops:
        raise UsageError("--issues lists every known issue, and takes no op")
    if arguments.issues:
        print(known_issues_page.page(settings.known_issues), end="")
    elif arguments.checks:
        print("\n".join(check.id for check in settings.select(arguments.ops)))
    elif arguments.ops or arguments.backend or arguments.dtype or "--suite" in arguments.given:
        for case in dict.fromkeys(check.case for check in settings.select(arguments.ops)):
            _variants(out, case)
    else:
        _overview(out, settings.catalog)
    return 0
