"""known-issues.yaml: backends' bugs that keep their verdict but do not fail the run, each within its bounds."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from packaging.specifiers import InvalidSpecifier, SpecifierSet
from packaging.version import InvalidVersion, Version

from ..core.check_id import CheckId
from ..core.errors import unknown
from ..core.hardware import CPU_FEATURES, features_of_worker
from ..core.verdicts import Pattern, Symptom, Verdict
from . import patterns
from .yaml_file import Item, read, sections_of

NO_PATTERN = "none"
"""In an entry's `patterns`: a mismatch that fits none."""
_NEVER_IMPLIED = (Pattern.ZEROS, Pattern.CONSTANT)
UNKNOWN_VERSIONS = "unknown"
"""As an entry's `versions`: it holds while the backend reports none."""

_REQUIRED = ("name", "cause", "checks", "verdict", "versions")
_BOUNDS = ("symptoms", "message", "patterns", "at_most", "share", "gross_share")
_HARDWARE = ("cpu_has", "cpu_lacks", "gpu")
_EXAMPLE = ("input", "got", "right", "report")
_KEYS = (*_REQUIRED, *_BOUNDS, *_HARDWARE, *_EXAMPLE, "against", "accepted")


@dataclass(frozen=True)
class Observed:
    """One failed check, in the terms of `Bounds`."""

    verdict: Verdict
    symptoms: frozenset[Symptom]
    message: str
    patterns: frozenset[str]
    has_all_patterns: bool
    """Whether every pattern was looked for. In a saved pass, none was."""
    size: float
    """The worst error: in allowances for floats, and in units for integers."""
    share: float
    gross_share: float
    out_of_range: bool


@dataclass(frozen=True)
class Bounds:
    """The failures that an entry covers: by default errors that are small or few, and never zeros or garbage."""

    verdicts: frozenset[Verdict]
    symptoms: frozenset[Symptom] = frozenset()
    messages: tuple[str, ...] = ()
    patterns: frozenset[str] = frozenset()
    at_most: float | None = None
    share: float = 1.0
    gross_share: float = 0.25

    def exceeded_by(self, failure: Observed) -> str | None:
        """The first bound that the failure breaks, in words; None if it is within all of them."""
        if failure.verdict not in self.verdicts:
            return f"the verdict is {failure.verdict}"
        if others := failure.symptoms - self.symptoms:
            return f"it has the symptom {min(others)}"
        if self.messages and not any(_holds(failure.message, wanted) for wanted in self.messages):
            return "its message is another"
        if not self._fits_patterns(failure):
            return f"its pattern is {', '.join(sorted(failure.patterns)) or NO_PATTERN}"
        if self.at_most is None and failure.out_of_range:
            return "an error is more than twice the largest exact value, and the entry has no at_most"
        if self.at_most is not None and failure.size > self.at_most:
            return f"its size is {failure.size:.3g}, and at_most is {self.at_most:g}"
        if failure.share > self.share:
            return f"its share is {failure.share:.3g}, and the bound is {self.share:g}"
        if failure.gross_share > self.gross_share:
            return f"its gross_share is {failure.gross_share:.3g}, and the bound is {self.gross_share:g}"
        return None

    def _fits_patterns(self, failure: Observed) -> bool:
        kinds = {Pattern.of(pattern) for pattern in failure.patterns}
        observed = (failure.patterns | kinds) or {NO_PATTERN}
        if self.patterns & observed:
            return True
        if not failure.patterns.isdisjoint(_NEVER_IMPLIED):
            return False
        return not self.patterns or not failure.has_all_patterns


def _holds(message: str, wanted: str) -> bool:
    """Whether the wanted text is in the message. A `*` in it stands for any text, and a final `$` for the end."""
    *parts, last = wanted.split("*")
    rest = message.rstrip()
    for part in filter(None, parts):
        _, found, rest = rest.partition(part)
        if not found:
            return False
    return rest.endswith(last.removesuffix("$")) if last.endswith("$") else last in rest


@dataclass(frozen=True)
class Scope:
    """Some of a known issue's checks, and the way in which those may fail."""

    checks: tuple[str, ...]
    bounds: Bounds

    def names_op(self, op: str) -> bool:
        return patterns.matches(tuple(pattern.partition("/")[0] for pattern in self.checks), op)


@dataclass(frozen=True)
class KnownIssue:
    name: str
    cause: str
    scopes: tuple[Scope, ...]
    versions: Mapping[str, SpecifierSet]
    cpu_has: frozenset[str]
    cpu_lacks: frozenset[str]
    gpu: tuple[str, ...]
    against: str | None
    """The backend from which these checks differ, for an issue in which the reference finds neither side wrong."""
    accepted: bool
    """`opdiff accept` wrote it, so its names are those of a real run."""
    example: Mapping[str, str]
    where: str

    @property
    def checks(self) -> list[str]:
        return [pattern for scope in self.scopes for pattern in scope.checks]

    @property
    def is_of_ops(self) -> bool:
        """Whether it names checks of ops, and so no model's."""
        return all(check and check.is_of_an_op for check in map(CheckId.parse, self.checks))

    def holds_for(self, versions: Mapping[str, str], cpu: Collection[str]) -> bool:
        """Whether the issue speaks of these versions and this hardware."""
        cpu = features_of_worker(versions, cpu)
        if self.versions:
            in_range = all(_within(versions.get(package, ""), wanted) for package, wanted in self.versions.items())
        else:
            in_range = not package_versions(versions)
        return (
            in_range
            and self.cpu_has.issubset(cpu)
            and self.cpu_lacks.isdisjoint(cpu)
            and (not self.gpu or patterns.matches(self.gpu, versions.get("gpu", "")))
        )


def package_versions(versions: Mapping[str, str]) -> dict[str, str]:
    """Those of a result's versions that a range can hold. A GPU's name is not one."""
    return {package: version for package, version in versions.items() if _within(version, SpecifierSet())}


@cache
def _within(version: str, wanted: SpecifierSet) -> bool:
    try:
        return wanted.contains(Version(version), prereleases=True)
    except InvalidVersion:
        return False


def _among(kind: str, item: Item | None, valid: Collection[str]) -> list[str]:
    if item is None:
        return []
    for name in item.texts():
        if name not in valid:
            raise unknown(kind, name, valid, item.where)
    return list(item.texts())


def _specifier(item: Item) -> SpecifierSet:
    try:
        if isinstance(item.value, str) and item.value.strip():
            return SpecifierSet(item.value)
    except InvalidSpecifier:
        pass
    raise item.refuse(f'expected a version range in quotes, such as "==1.32.*", not {item.value!r}')


def _versions(item: Item) -> dict[str, SpecifierSet]:
    if item.value == UNKNOWN_VERSIONS:
        return {}
    versions = {package: _specifier(wanted) for package, wanted in item.mapping().items()}
    if not versions:
        raise item.refuse("name at least one package and the versions of it that have the bug")
    return versions


def _share(fields: Mapping[str, Item], key: str, default: float) -> float:
    if key not in fields:
        return default
    share = fields[key].amount(key)
    if share > 1:
        raise fields[key].refuse(f"{key} runs from 0 to 1, but is {share:g}; write 5% as 0.05")
    return share


def _patterns(item: Item | None) -> frozenset[str]:
    if item is None:
        return frozenset()
    valid = [*(pattern.value for pattern in Pattern), NO_PATTERN]
    for written in item.texts():
        if written.partition(":")[0] not in valid:
            raise unknown("pattern", written, valid, item.where)
    return frozenset(item.texts())


def _bounds(fields: Mapping[str, Item], item: Item) -> Bounds:
    verdicts = frozenset(map(Verdict, _among("verdict", fields["verdict"], [v.value for v in Verdict if v.wrong])))
    if Verdict.MISMATCH in verdicts and "symptoms" not in fields:
        raise item.refuse(f"a known mismatch needs 'symptoms', from: {', '.join(Symptom)}")
    if Verdict.ERROR in verdicts and "message" not in fields:
        raise item.refuse("a known error needs 'message', a part of the error's text")
    return Bounds(
        verdicts=verdicts,
        symptoms=frozenset(map(Symptom, _among("symptom", fields.get("symptoms"), [s.value for s in Symptom]))),
        messages=fields["message"].texts() if "message" in fields else (),
        patterns=_patterns(fields.get("patterns")),
        at_most=fields["at_most"].amount("at_most") if "at_most" in fields else None,
        share=_share(fields, "share", Bounds.share),
        gross_share=_share(fields, "gross_share", Bounds.gross_share),
    )


def _check_globs(item: Item) -> tuple[str, ...]:
    for pattern in item.texts():
        if pattern.count("/") < 3 or not pattern.partition("/")[0].strip("*?"):
            raise item.refuse(f"{pattern!r} must name its ops and have the form op/inputs/dtype/backend")
    return item.texts()


def _scopes(fields: Mapping[str, Item], entry: Item) -> tuple[Scope, ...]:
    """A glob in `checks` has the entry's bounds. A mapping there has its own `checks`, and may replace any bound."""
    checks = fields["checks"]
    items = checks.sequence() if checks.value and isinstance(checks.value, list) else [checks]
    scopes = []
    for item in items:
        if isinstance(item.value, dict):
            own = item.mapping(("checks", "verdict", *_BOUNDS), required=("checks",))
            scopes.append(Scope(_check_globs(own["checks"]), _bounds({**fields, **own}, item)))
        else:
            scopes.append(Scope(_check_globs(item), _bounds(fields, entry)))
    return tuple(scopes)


def _issue(item: Item) -> KnownIssue:
    fields = item.mapping(_KEYS, _REQUIRED)
    return KnownIssue(
        name=fields["name"].text(),
        cause=fields["cause"].text(),
        scopes=_scopes(fields, item),
        versions=_versions(fields["versions"]),
        cpu_has=frozenset(_among("CPU feature", fields.get("cpu_has"), CPU_FEATURES)),
        cpu_lacks=frozenset(_among("CPU feature", fields.get("cpu_lacks"), CPU_FEATURES)),
        gpu=fields["gpu"].texts() if "gpu" in fields else (),
        against=fields["against"].text() if "against" in fields else None,
        accepted="accepted" in fields,
        example={key: fields[key].text() for key in _EXAMPLE if key in fields},
        where=item.where,
    )


def issues_in(document: Item) -> dict[str, KnownIssue]:
    sections = sections_of(document, ("issues",))
    issues: dict[str, KnownIssue] = {}
    for item in sections["issues"].sequence():
        issue = _issue(item)
        if issue.name in issues:
            raise item.refuse(f"the name {issue.name!r} is taken by {issues[issue.name].where}")
        issues[issue.name] = issue
    return issues


def load(paths: Iterable[Path]) -> list[KnownIssue]:
    """An entry in a later file replaces the one of the same name in an earlier file."""
    issues: dict[str, KnownIssue] = {}
    for path in paths:
        issues |= issues_in(read(path))
    return list(issues.values())
