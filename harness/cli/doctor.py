"""`opdiff doctor`."""

from __future__ import annotations

import shlex
from argparse import Namespace

from ..config import project
from ..config.yaml_file import shown
from ..core.exit_status import FINE
from ..core.text import printable
from ..ops import targets
from ..ops.runner import Runner
from ..reports import terminal
from ..reports.run import environment
from . import common


def main(arguments: Namespace) -> int:
    settings = common.settings_from(arguments)
    out, here = terminal.console(), environment()
    out.print(f"opdiff {here['opdiff']}, Python {here['python']}, {here['cpu']} ({' '.join(here['cpu_features'])})")
    for stem in ("tolerances", "known-issues"):
        out.print(printable(f"{stem}: {', then '.join(map(shown, project.layers(stem)))}"))
    of_the_suites = ", ".join(map(shown, project.known_issues_of_the_suites()))
    out.print(printable(f"known issues of the borrowed suites: {of_the_suites}"))
    for note in settings.notes():
        out.print(printable(note), style="yellow")
    out.print()
    catalog = settings.catalog
    chosen = settings.plan.targets if arguments.backend else [targets.parse(name, catalog) for name in catalog.backends]
    width = max(map(len, (*catalog.backends, *catalog.named))) + 2

    def say(name: str, text: str, style: str | None = None) -> None:
        out.print(printable(f"{name:<{width}}{text}"), style=style)

    with Runner() as runner:
        probes = [runner.probe(target) for target in chosen]  # all start before the first is awaited
        for target, probe in zip(chosen, probes):
            outcome, backend = probe.result(), target.backend
            if outcome.failure:
                say(target.name, f"cannot run: {outcome.failure.message}", "yellow")
                if backend.install:
                    say("", f"install: {backend.install}")
            else:
                say(target.name, "ready: " + ", ".join(map(" ".join, outcome.versions.items())), "green")
            if backend.evidence.value and backend.__module__.startswith("opdiff.backends"):
                say("", f"evidence: {backend.evidence.value}", "dim")
    if not arguments.backend:
        for name, named in catalog.named.items():
            say(name, f"{named.backend}, through {shlex.join(named.command) or 'this Python'}")
            say("", f"not started; opdiff doctor -b {name} tries it", "dim")
    return FINE
