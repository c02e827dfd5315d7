"""What the user asked for, resolved against their project. The command line and pytest both start here."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

from .. import dtypes
from ..catalog.discovery import Catalog, discover
from ..config import known_issues, named_backends, patterns, project, tolerances
from ..config.known_issues import KnownIssue
from ..config.tolerances import Tolerances
from ..errors import UsageError, unknown
from . import targets, validation
from .plan import Check, Plan, classes_of, inputs_name
from .targets import Target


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

    @cached_property
    def catalog(self) -> Catalog:
        catalog = discover(project.code_folders(self.case_folders, self.root))
        catalog.named = named_backends.load(project.layers("backends", self.backend_files, self.root))
        for name, named in catalog.named.items():
            if name in catalog.backends:
                raise UsageError(f"{named.where}: {name} is a backend already; choose another name")
            targets.parse(name, catalog)
        return catalog

    @cached_property
    def tolerances(self) -> Tolerances:
        loaded = tolerances.load(project.layers("tolerances", self.tolerance_files, self.root))
        return validation.checked(loaded, self.catalog)

    @cached_property
    def known_issues(self) -> list[KnownIssue]:
        if not self.use_known_issues:
            return []
        issues = known_issues.load(project.layers("known-issues", self.known_issue_files, self.root))
        validation.check_known_issues(issues, self.catalog)
        return issues

    @cached_property
    def required(self) -> list[Target]:
        return self._targets(self.require)

    @cached_property
    def plan(self) -> Plan:
        full = self.suite == "full"
        chosen = self._targets(self.backends) or targets.defaults(self.catalog, with_slow=full)
        if not self.backends:
            chosen += [target for target in self.required if target not in chosen]
        against = targets.parse(self.against, self.catalog) if self.against else None
        if against and chosen == [against]:
            raise UsageError(f"{against.label} cannot be compared with itself")
        names = [dtypes.parse(name) for written in self.dtypes for name in written.split(",")]
        names += [f"q{name}" for name in names if f"q{name}" in dtypes.QUANTIZED]  # int8 means both kinds
        return Plan(chosen, names, full, self.seeds, against)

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
        return words + ([] if self.use_known_issues else ["--no-known-issues"])

    def notes(self) -> list[str]:
        return validation.idle_overrides(self.tolerances, self.catalog)

    def select(self, names: Sequence[str]) -> list[Check]:
        """The checks of the named ops, globs or (starts of) check ids; of every op if there are none."""
        if not names:
            return list(self.plan.checks(self.catalog.cases.values()))
        checks = [check for name in names for check in self._named(name.strip("/"))]
        return list({(check.id, check.seed): check for check in checks}.values())

    def unmatched(self, names: Sequence[str], checks: Sequence[Check]) -> list[str]:
        """A note for each op, dtype and backend that the user named and that no check has."""
        idle = [name for name in names if not self._named(name.strip("/"))]
        ran = {name for check in checks for name in (check.dtype, check.dtype.removeprefix("q"))}
        idle += sorted(
            name for name in set(self.plan.dtypes) - ran if name.removeprefix("q") not in set(self.plan.dtypes) - {name}
        )
        used = {self.plan.against, *(check.target for check in checks)}
        idle += [target.label for target in self.plan.targets if self.backends and target not in used]
        return [f"nothing ran for {name}: no check has it with the other choices; see opdiff list" for name in idle]

    def _named(self, name: str) -> list[Check]:
        op, inputs, dtype, backend = [*name.split("/", 3), "", "", ""][:4]
        if not patterns.is_glob(op):
            cases = [self.catalog.case(op if op in self.catalog.cases else op.lower())]
        elif not (cases := [case for key, case in self.catalog.cases.items() if patterns.matches((op,), key)]):
            raise UsageError(f"no op matches {op!r}")
        plan = self.plan
        if inputs and not patterns.is_glob(inputs):
            valid = {
                written
                for case in cases
                for variant in case.variants
                for variant_dtype in variant.dtypes
                for input_class in classes_of(variant, variant_dtype)
                for written in (variant.name, inputs_name(variant, input_class))
            }
            if inputs not in valid:
                raise unknown(f"inputs of {op}", inputs, sorted(valid))
            plan = replace(plan, full=True)  # a variant that is named runs in any suite
        if dtype and not patterns.is_glob(dtype):
            dtype = dtypes.parse(dtype)
            plan = replace(plan, dtypes=[dtype])
        if backend and not patterns.is_glob(backend):
            plan, backend = replace(plan, targets=[targets.parse(backend, self.catalog)]), ""
        return [
            check
            for check in plan.checks(cases)
            if patterns.matches((inputs or "*", f"{inputs}.*"), check.inputs_name)
            and patterns.matches((dtype or "*",), check.dtype)
            and patterns.matches((backend or "*",), check.target.label)
        ]
