"""Finds cases and backends: the bundled ones, those of installed packages, and those in a project's folders."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, field
from importlib import import_module
from importlib.metadata import entry_points
from pathlib import Path
from pkgutil import iter_modules

from ..config.named_backends import NamedBackend
from ..core.errors import ANY_ERROR, UsageError, unknown
from ..worker import modules
from ..worker.backend import Backend
from .case import Case


@dataclass
class Catalog:
    cases: dict[str, Case] = field(default_factory=dict)
    backends: dict[str, type[Backend]] = field(default_factory=dict)
    named: dict[str, NamedBackend] = field(default_factory=dict)
    elsewhere: set[str] = field(default_factory=set)
    """Ops and backends that a saved run names. Configuration may name them too, though their code is not here."""
    has_unread_code: bool = False
    """Some of the project's files were not run, so any name may be one of theirs."""

    def may_be_elsewhere(self, name: str) -> bool:
        is_here = name in self.cases or name in self.backends
        return not is_here and (self.has_unread_code or name in self.elsewhere)

    def check_op(self, name: str, where: str = "") -> None:
        if not self.may_be_elsewhere(name):
            self.case(name, where)

    def case(self, name: str, where: str = "") -> Case:
        if name not in self.cases:
            raise unknown("op", name, self.cases, where)
        return self.cases[name]

    def add(self, source: str) -> list[Case]:
        """Take in what a module or file defines, and return its cases. A later definition replaces an earlier one."""
        try:
            module = modules.load(source)
        except ANY_ERROR as error:  # a user's module, or another package's entry point, can raise anything
            raise UsageError(f"cannot load {source}: {modules.describe(error)}") from error
        cases = []
        for value in vars(module).values():
            if isinstance(value, Case):
                if not value.source:
                    value.source, value.summary = source, (module.__doc__ or "").strip().partition("\n")[0]
                self.cases[value.name] = value
                cases.append(value)
            elif isinstance(value, type) and issubclass(value, Backend) and "name" in vars(value):
                self.backends[value.name] = value
        return cases


def is_bundled_case(path: Path) -> bool:
    return Path(import_module("opdiff.cases").__path__[0], path.name).resolve() == path.resolve()


def source_of(path: Path) -> str:
    """A bundled case is known by its module's name, and any other by its path."""
    return f"opdiff.cases.{path.stem}" if is_bundled_case(path) else str(path.resolve())


def discover(files: Iterable[Path] = ()) -> Catalog:
    catalog = Catalog()
    for package in ("opdiff.cases", "opdiff.backends", *(point.module for point in entry_points(group="opdiff"))):
        catalog.add(package)
        for found in iter_modules(getattr(import_module(package), "__path__", [])):
            if not found.name.startswith("_"):
                catalog.add(f"{package}.{found.name}")
    for path in files:
        catalog.add(source_of(path))
    catalog.cases = dict(sorted(catalog.cases.items()))
    catalog.backends = dict(sorted(catalog.backends.items(), key=lambda item: (item[1].rank, item[0])))
    return catalog
