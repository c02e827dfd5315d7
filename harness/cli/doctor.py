"""`opdiff doctor`."""

from __future__ import annotations

from argparse import Namespace

from ..config import project
from ..config.yaml_file import shown
from ..planning.targets import Target
from ..reports import terminal
from ..reports.run import environment, printable
from ..running.runner import Runner
from . import common


def main(arguments: Namespace) -> int:
    settings = common.settings_from(arguments)
    out, here = terminal.console(), environment()
    out.print(f"opdiff {here['opdiff']}, Python {here['python']}, {here['cpu']} ({' '.join(here['cpu_features'])})")
    for stem in ("tolerances", "known-issues"):
        out.print(printable(f"{stem}: {', then '.join(map(shown, project.layers(stem)))}"))
    for note in settings.notes():
        out.print(printable(note), style="yellow")
    out.print()
    backends = settings.catalog.backends
    width = max(map(len, backends)) + 2
    with Runner() as runner:
        probes = {name: runner.probe(Target(name, backend)) for name, backend in backends.items()}
        for name, probe in probes.items():
            outcome = probe.result()
            if outcome.failure:
                out.print(printable(f"{name:<{width}}cannot run: {outcome.failure.message}"), style="yellow")
                if backends[name].install:
                    out.print(f"{'':<{width}}install: {backends[name].install}")
            else:
                versions = ", ".join(f"{package} {version}" for package, version in outcome.versions.items())
                out.print(printable(f"{name:<{width}}ready: {versions}"), style="green")
    return 0
