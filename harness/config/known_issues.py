"""known-issues.yaml: backends' bugs that keep their verdict but do not fail the run."""

from __future__ import annotations

import math
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from packaging.specifiers import InvalidSpecifier, SpecifierSet
from packaging.version import InvalidVersion, Version

from ..errors import unknown
from ..hardware import CPU_FEATURES
from ..verdicts import Symptom, Verdict
from . import patterns
from .yaml_file import Item, read, sections_of

_REQUIRED = ("name", "cause", "checks", "verdict", "versions")
_OPTIONAL = ("symptoms", "message", "at_most", "cpu_has", "cpu_lacks", "gpu", "input", "got", "right", "report")


@dataclass(frozen=True)
class KnownIssue:
    name: str
    cause: str
    checks: tuple[str, ...]
    verdicts: frozenset[Verdict]
    versions: Mapping[str, SpecifierSet]
    symptoms: frozenset[Symptom]
    messages: tuple[str, ...]
    at_most: float
    cpu_has: frozenset[str]
    cpu_lacks: frozenset[str]
    gpu: tuple[str, ...]
    example: Mapping[str, str]
    where: str

    def names_op(self, op: str) -> bool:
        return patterns.matches(tuple(pattern.partition("/")[0] for pattern in self.checks), op)

    def covers(self, check_id: str, versions: Mapping[str, str], cpu: Collection[str]) -> bool:
        """Whether it speaks of this check, with these versions, on this hardware."""
        return (
            patterns.matches(self.checks, check_id)
            and all(_within(versions.get(package, ""), wanted) for package, wanted in self.versions.items())
            and self.cpu_has.issubset(cpu)
            and self.cpu_lacks.isdisjoint(cpu)
            and (not self.gpu or patterns.matches(self.gpu, versions.get("gpu", "")))
        )

    def explains(self, verdict: Verdict, symptoms: Collection[Symptom], message: str, used: float) -> bool:
        """Whether a covered check fails in the known way, and in no other."""
        return (
            verdict in self.verdicts
            and self.symptoms.issuperset(symptoms)
            and used <= self.at_most
            and (not self.messages or any(text in message for text in self.messages))
        )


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


def _issue(item: Item) -> KnownIssue:
    fields = item.mapping((*_REQUIRED, *_OPTIONAL), _REQUIRED)
    verdicts = frozenset(map(Verdict, _among("verdict", fields["verdict"], [v.value for v in Verdict if v.wrong])))
    if Verdict.MISMATCH in verdicts and "symptoms" not in fields:
        raise item.refuse(f"a known mismatch needs 'symptoms', from: {', '.join(Symptom)}")
    if Verdict.ERROR in verdicts and "message" not in fields:
        raise item.refuse("a known error needs 'message', a part of the error's text")
    checks = fields["checks"].texts()
    for pattern in checks:
        if pattern.count("/") < 3 or not pattern.partition("/")[0].strip("*?"):
            raise fields["checks"].refuse(f"{pattern!r} must name its ops and have the form op/inputs/dtype/backend")
    versions = {package: _specifier(wanted) for package, wanted in fields["versions"].mapping().items()}
    if not versions:
        raise fields["versions"].refuse("name at least one package and the versions of it that have the bug")
    return KnownIssue(
        name=fields["name"].text(),
        cause=fields["cause"].text(),
        checks=checks,
        verdicts=verdicts,
        versions=versions,
        symptoms=frozenset(map(Symptom, _among("symptom", fields.get("symptoms"), [s.value for s in Symptom]))),
        messages=fields["message"].texts() if "message" in fields else (),
        at_most=fields["at_most"].amount("at_most") if "at_most" in fields else math.inf,
        cpu_has=frozenset(_among("CPU feature", fields.get("cpu_has"), CPU_FEATURES)),
        cpu_lacks=frozenset(_among("CPU feature", fields.get("cpu_lacks"), CPU_FEATURES)),
        gpu=fields["gpu"].texts() if "gpu" in fields else (),
        example={key: fields[key].text() for key in ("input", "got", "right", "report") if key in fields},
        where=item.where,
    )


def load(paths: Iterable[Path]) -> list[KnownIssue]:
    """An entry in a later file replaces the one of the same name in an earlier file."""
    issues: dict[str, KnownIssue] = {}
    for path in paths:
        sections = sections_of(read(path), ("issues",))
        in_file: dict[str, KnownIssue] = {}
        for item in sections["issues"].sequence() if "issues" in sections else []:
            issue = _issue(item)
            if issue.name in in_file:
                raise item.refuse(f"the name {issue.name!r} is taken by {in_file[issue.name].where}")
            in_file[issue.name] = issue
        issues |= in_file
    return list(issues.values())
