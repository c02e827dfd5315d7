"""Holds the names in configuration files against the catalogue."""

from __future__ import annotations

from collections.abc import Collection, Iterable
from dataclasses import replace

from ..config import patterns
from ..config.known_issues import KnownIssue
from ..config.tolerances import Entry, Tolerances
from ..core import dtypes
from ..core.check_id import CheckId, suite_of
from ..core.errors import UsageError, unknown
from ..worker.backend import Backend
from . import targets
from .case import Case
from .discovery import Catalog
from .suites.loading import may_be_borrowed

USER_KERNEL = "user"
"""The backend in the ids of `opdiff.check`, before the kernel's own name."""


def _are_kernels(backends: Collection[str]) -> bool:
    """Whether these name only users' kernels, whose ops may be any function."""
    return bool(backends) and all(backend.partition(":")[0] == USER_KERNEL for backend in backends)


def _is_borrowed(op: str, entry: Entry, catalog: Catalog) -> bool:
    """Whether an entry names an op of a borrowed suite. A bundled entry is trusted, which saves loading the suites."""
    is_plain = op not in catalog.cases and not patterns.is_glob(op) and not catalog.may_be_elsewhere(op)
    return is_plain and (entry.is_bundled or may_be_borrowed(op))


def checked(tolerances: Tolerances, catalog: Catalog) -> Tolerances:
    """Refuses a misspelt op, backend, option, format or arithmetic, and spells each backend as its label does."""

    def backend(written: str, entry: Entry) -> str:
        if patterns.is_glob(written) or _are_kernels([written]) or catalog.may_be_elsewhere(written.partition(":")[0]):
            return written
        target = targets.parse(written, catalog, entry.where)
        if written.count("=") > len(target.chosen):
            raise UsageError(f"{entry.where}: {written} names a default; give {target.name}, then override the others")
        return target.label

    def format_of(label: str) -> str | None:
        try:
            return targets.parse(label, catalog).format
        except UsageError:  # a user's kernel, or a backend that only a saved run names
            return None

    formats = {name for case in catalog.cases.values() for name in case.formats}
    for named in catalog.named.values():
        tolerances.arithmetics.check(named.arithmetic or (), named.where)
    for entry in tolerances.entries:
        misspelt = sorted(set(entry.format) - formats)
        if misspelt and not catalog.has_unread_code:
            raise unknown("format", misspelt[0], sorted(formats), entry.where)
        for op in entry.op:
            if not (patterns.is_glob(op) or _are_kernels(entry.backend) or _is_borrowed(op, entry, catalog)):
                catalog.check_op(op, entry.where)
    entries = [
        replace(entry, backend=tuple(backend(name, entry) for name in entry.backend)) for entry in tolerances.entries
    ]
    return replace(tolerances, entries=entries, format_of=format_of)


def _has_builders(case: Case, backend: type[Backend]) -> bool:
    return backend.format in case.formats and bool(case.formats[backend.format].builders)


def idle_overrides(tolerances: Tolerances, catalog: Catalog) -> list[str]:
    """A note for each override that no check of the whole catalogue can match."""

    def is_used(entry: Entry) -> bool:
        if _are_kernels(entry.backend) or any(_is_borrowed(op, entry, catalog) for op in entry.op):
            return True
        if any(patterns.matches((*entry.op, *entry.backend), name) for name in catalog.elsewhere):
            return True
        names = replace(entry, backend=tuple(pattern.partition(":")[0] for pattern in entry.backend))
        labels = [*catalog.backends, *catalog.named, USER_KERNEL]
        return any(
            names.matches(case.name, name, dtype)
            for case in catalog.cases.values()
            for name in labels
            if name not in catalog.backends or _has_builders(case, catalog.backends[name])
            for dtype in case.dtypes
            if dtypes.has_tolerance(dtype)
        )

    return [
        f"{entry.where}: this override matches no check"
        for entry in tolerances.entries
        if entry.is_override and not catalog.has_unread_code and not is_used(entry)
    ]


def check_known_issues(issues: Iterable[KnownIssue], catalog: Catalog) -> None:
    for issue in issues:
        if issue.accepted:  # its run may come from a machine with other cases and backends
            continue
        for pattern in issue.checks:
            check = CheckId.parse(pattern)
            if check is None or not check.is_of_an_op or _are_kernels([check.backend]):
                continue
            op, dtype, backend = check.subject, check.dtype, check.backend
            for name in patterns.alternatives(op):
                is_known = name in catalog.cases or catalog.may_be_elsewhere(name) or suite_of(check.part)
                if not (patterns.is_glob(name) or is_known or may_be_borrowed(name)):
                    catalog.check_op(name, issue.where)
            for name in patterns.alternatives(dtype):
                if not patterns.is_glob(name) and dtypes.parse(name, issue.where) != name:
                    raise UsageError(f"{issue.where}: check ids spell {name} as {dtypes.parse(name)}")
            for name in patterns.alternatives(backend):
                if not patterns.is_glob(name) and not catalog.may_be_elsewhere(name.partition(":")[0]):
                    targets.parse(name, catalog, issue.where)
