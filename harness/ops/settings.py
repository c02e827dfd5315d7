"""What the user asked for, resolved against their project. The command line and pytest both start here."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import product
from pathlib import Path

from ..config import known_issues, named_backends, patterns, project, tolerances
from ..config.known_issues import KnownIssue
from ..config.named_backends import NamedBackend
from ..config.tolerances import Tolerances
from ..core import dtypes
from ..core.asked import Asked
from ..core.casefiles import mentions
from ..core.check_id import LIBRARY_SUITES, MODEL_SUITE, OPINFO_SUITE, OWN_SUITES, CheckId, suite_of
from ..core.errors import UsageError
from ..worker.target import Target
from . import targets, validation
from .borrowed import ModelSuite
from .discovery import Catalog, discover, is_bundled_case
from .plan import Check, Plan
from .selection import Selector


@dataclass(frozen=True)
class Settings:
    backends: Sequence[str] = ()
    dtypes: Sequence[str] = ()
    suite: str = "quick"
    seeds: Sequence[int] = (0,)
    against: str | None = None
    require: Sequence[str] = ()
    tolerance_files: Sequence[Path] = ()
    known_issue_files: Sequence[Path] = ()
    use_known_issues: bool = True
    case_folders: Sequence[Path] = ()
    backend_files: Sequence[Path] = ()
    root: Path | None = None
    if_installed: Sequence[str] = ()
    """More backends to run, which need not be there."""
    runs_project_code: bool = True
    """False where the working folder may be a stranger's: its files then run only for a backend that is asked for."""
    model: ModelSuite | None = None
    """A model whose nodes take the place of the suite."""

    def _backends_to_find(self, named: Mapping[str, NamedBackend]) -> set[str]:
        asked = [text.partition(":")[0].strip() for text in self.backends]
        stand_for = {named[name].backend.partition(":")[0] if name in named else name for name in asked}
        return {name.lower() for name in stand_for} - discover().backends.keys()

    @cached_property
    def catalog(self) -> Catalog:
        named = named_backends.load(project.layers("backends", self.backend_files, self.root))
        own, given = project.own_code(self.root), project.code_in(self.case_folders)
        unread = []
        if not self.runs_project_code:
            wanted = self._backends_to_find(named)
            unread = [path for path in own if not is_bundled_case(path) and not mentions(path, wanted)]
        catalog = discover([*(path for path in own if path not in unread), *given])
        catalog.named, catalog.has_unread_code = named, bool(unread)
        for name, entry in named.items():
            if name in catalog.backends:
                raise UsageError(f"{entry.where}: {name} is a backend already; choose another name")
            if not catalog.may_be_elsewhere(entry.backend.partition(":")[0]):
                targets.parse(name, catalog)
        return catalog

    @cached_property
    def tolerances(self) -> Tolerances:
        loaded = tolerances.load(project.layers("tolerances", self.tolerance_files, self.root))
        return validation.checked(loaded, self.catalog)

    def _read_known_issues(self, of_the_suites: Sequence[Path]) -> list[KnownIssue]:
        if not self.use_known_issues:
            return []
        issues = known_issues.load([*of_the_suites, *project.layers("known-issues", self.known_issue_files, self.root)])
        validation.check_known_issues(issues, self.catalog)
        return issues

    @cached_property
    def known_issues(self) -> list[KnownIssue]:
        return self._read_known_issues(project.known_issues_of_the_suites())

    def known_issues_for(self, checks: Iterable[Check]) -> list[KnownIssue]:
        """The borrowed suites' files take time to read, so they are left out unless one of the checks is theirs."""
        is_borrowed = any(suite_of(check.variant.name) in LIBRARY_SUITES for check in checks)
        return self.known_issues if is_borrowed else self._read_known_issues(())

    @cached_property
    def required(self) -> list[Target]:
        return self._targets(self.require)

    @cached_property
    def plan(self) -> Plan:
        full = self.suite == "full"
        chosen = self._targets([*self.backends, *self.if_installed]) or self._usual_targets()
        chosen += [target for target in self.required if not self._is_met(target, chosen)]
        against = targets.parse(self.against, self.catalog) if self.against else None
        if against and chosen == [against]:
            raise UsageError(f"{against.label} cannot be compared with itself")
        names = list(dict.fromkeys(kind for kinds in self._named_dtypes.values() for kind in kinds))
        return Plan(chosen, names, full, self.seeds, against)

    @cached_property
    def _named_dtypes(self) -> dict[str, tuple[str, ...]]:
        """The dtypes that each named one stands for: int8 means the quantized kind too."""
        names = [dtypes.parse(name) for written in self.dtypes for name in written.split(",")]
        return {name: (name, f"q{name}") if f"q{name}" in dtypes.QUANTIZED else (name,) for name in names}

    def _usual_targets(self) -> list[Target]:
        if self.model:
            return self._targets([self.model.usual_backend])
        if self.suite == OPINFO_SUITE:  # on any other, each sample must first be compiled or exported
            return self._targets(["torch"])
        return targets.defaults(self.catalog, with_slow=self.suite == "full")

    @staticmethod
    def _is_met(required: Target, chosen: Sequence[Target]) -> bool:
        """A required backend without options is met by that backend with any."""
        return required in chosen or (not required.chosen and any(required.name == one.name for one in chosen))

    def _is_required(self, target: Target) -> bool:
        return any(self._is_met(required, [target]) for required in self.required)

    def named_backends(self, names: Sequence[str] = ()) -> list[str]:
        """The labels of the backends that must judge something: those of -b, --require, --against and of check ids."""
        in_ids = [check.backend for name in names if (check := CheckId.parse(name.strip("/")))]
        named = self._targets([*self.backends, *(text for text in in_ids if not patterns.is_glob(text))])
        named += [target for target in self.required if target in self.plan.targets]
        named += [self.plan.against] if self.plan.against else []
        return list(dict.fromkeys(target.label for target in named))

    def _targets(self, written: Iterable[str]) -> list[Target]:
        # Commas separate backends, unless they separate one backend's options.
        texts = [part for text in written for part in ([text] if ":" in text else text.split(","))]
        return list(dict.fromkeys(targets.parse(text, self.catalog) for text in texts))

    def rerun_options(self) -> list[str]:
        """What `opdiff run` needs beside a check's id to judge it as these settings do."""
        named = (
            ("--cases", self.case_folders),
            ("--backends", self.backend_files),
            ("--tolerances", self.tolerance_files),
            ("--known-issues", self.known_issue_files),
        )
        words = [word for flag, paths in named for path in paths for word in (flag, str(path))]
        words += self.model.options if self.model else []
        return words + ([] if self.use_known_issues else ["--no-known-issues"])

    def notes(self) -> list[str]:
        return validation.idle_overrides(self.tolerances, self.catalog)

    @cached_property
    def selector(self) -> Selector:
        if self.model:
            return Selector(self.catalog, self.plan, MODEL_SUITE, self.model)
        return Selector(self.catalog, self.plan, None if self.suite in OWN_SUITES else self.suite, None)

    def select(self, names: Sequence[str]) -> list[Check]:
        """The checks of the named ops, globs or (starts of) check ids; of every op if there are none."""
        checks = [check for name in names or ["*"] for check in self.selector.named(name)]
        return list({(check.id, check.seed): check for check in checks}.values())

    def asked(self, names: Sequence[str], checks: Sequence[Check]) -> list[Asked]:
        """Each named op and dtype, and each such op in each such dtype that it has, on each required backend."""
        ops = [self.selector.asked_by(name) for name in names]
        asked = list(ops)
        planned = {(check.case.name, check.dtype) for check in checks}
        for dtype, kinds in self._named_dtypes.items():
            asked.append(Asked(dtype, dtypes=kinds))
            asked += [
                replace(op, name=f"{op.name} in {dtype}", dtypes=kinds)
                for op in ops
                if not op.dtypes and not planned.isdisjoint(product(op.ops, kinds))
            ]
        required = [target.label for target in self.plan.targets if self._is_required(target)]
        if not required:
            return asked
        on_each = (replace(one, backend=one.backend or label) for one in asked for label in required)
        return list(dict.fromkeys(on_each))

    def unmatched(self, names: Sequence[str], checks: Sequence[Check]) -> list[str]:
        """A note for each op and dtype that the user named and that no check has."""
        idle = [name for name in names if not self.selector.named(name)]
        ran = {name for check in checks for name in (check.dtype, check.dtype.removeprefix("q"))}
        idle += sorted(self._named_dtypes.keys() - ran)
        notes = [f"nothing ran for {name}: {self.selector.why_idle(name)}" for name in idle]
        return notes + self.selector.notes()
