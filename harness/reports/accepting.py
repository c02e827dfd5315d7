"""Turns findings into entries of known-issues.yaml that cover those very failures, and little else."""

from __future__ import annotations

import glob
import itertools
import re
import sys
from collections.abc import Collection, Iterator, Sequence
from datetime import date

from ..config.editing import Fields
from ..config.known_issues import NO_PATTERN, UNKNOWN_VERSIONS, package_versions
from ..core.check_id import CheckId
from ..core.hardware import CPU_FEATURES, architecture_features, features_of_worker
from ..core.result import Result
from ..core.text import listed, printable, rounded_up
from ..core.verdicts import Symptom, Verdict
from ..diagnosis.findings import Finding, backend_name, findings_in, grouped_by
from ..judge import against, messages
from ..judge.known import observed
from ..worker.backend import GPU

HEADROOM = 1.25
"""A kernel that adds up in another order each time errs a little differently each time."""
_MEASURED = {Symptom.STORED, Symptom.VALUE, Symptom.NAN, Symptom.INF, Symptom.LOST_NAN, Symptom.LOST_INF}


def _literal(text: str) -> str:
    """A glob that matches this text."""
    return re.sub(r"[{}]", "?", glob.escape(text))


def _bounds(result: Result) -> Fields:
    failure = observed(result)
    bounds: Fields = {}
    if failure.symptoms:
        bounds["symptoms"] = sorted(map(str, failure.symptoms))
    if failure.verdict is Verdict.FALLBACK:
        bounds["message"] = messages.as_glob(result.message.partition("\n")[0]).removesuffix("$")
    elif not failure.symptoms or failure.symptoms - _MEASURED:
        bounds["message"] = messages.as_glob(result.message)
    if not failure.symptoms:
        return bounds
    if failure.patterns or failure.has_all_patterns:
        bounds["patterns"] = sorted(map(str, failure.patterns)) or [NO_PATTERN]
    bounds["at_most"] = rounded_up(min(HEADROOM * failure.size, sys.float_info.max)) if failure.size > 1 else 1
    bounds["share"] = min(rounded_up(HEADROOM * failure.share), 1)
    if result.extent:
        # Halfway to 1 at most, so that the bound tells the failure from garbage for as long as it can.
        bounds["gross_share"] = min(rounded_up(HEADROOM * failure.gross_share), (1 + failure.gross_share) / 2)
    else:
        bounds["gross_share"] = bounds["share"]
    return bounds


def _scopes(results: Sequence[Result]) -> Iterator[Fields]:
    """Each check has its own bounds. The input classes of one graph share a line where those come out the same."""

    def id_of(result: Result) -> CheckId:
        assert result.check_id
        return result.check_id

    def line_of(result: Result) -> tuple[str, ...]:
        check = id_of(result)
        graph = check.part.removesuffix(check.input_class)
        return f"{check.subject}/{graph}", f"/{check.dtype}/{check.backend}", repr(_bounds(result))

    for (start, end, _), alike in grouped_by(sorted(results, key=lambda result: result.id), line_of).items():
        names = list(dict.fromkeys(_literal(id_of(result).input_class) for result in alike))
        classes = names[0] if len(names) == 1 else "{" + ",".join(names) + "}"
        yield {"checks": _literal(start) + classes + _literal(end), **_bounds(alike[0])}


def _hardware(result: Result, cpu_features: Collection[str]) -> Fields:
    if GPU in result.versions:
        return {"gpu": _literal(result.versions[GPU])}
    of_worker = features_of_worker(result.versions, cpu_features)
    has = [feature for feature in CPU_FEATURES if feature in of_worker]
    lacks = [feature for feature in architecture_features(has) if feature not in has]
    return {key: features for key, features in (("cpu_has", has), ("cpu_lacks", lacks)) if features}


def _new_name(finding: Finding, taken: Collection[str]) -> str:
    """A name for the finding's entry that is still free, since one that is taken would replace that entry."""
    ops = finding.ops[0] if len(finding.ops) == 1 else ""
    words = f"{backend_name(finding.example)} {ops} {finding.pattern or finding.harm.name}"
    stem = "-".join(re.findall(r"[a-z0-9]+", words.lower()))
    numbered = (f"{stem}-{number}" for number in itertools.count(2))
    return next(name for name in itertools.chain([stem], numbered) if name not in taken)


def _entry(name: str, finding: Finding, results: Sequence[Result], cpu_features: Collection[str]) -> Fields:
    first = results[0]
    versions = {package: f"=={version}" for package, version in package_versions(first.versions).items()}
    # An error's own text may hold the user's paths.
    cause = finding.cause if finding.harm.is_wrong_output else messages.as_glob(first.message).removesuffix("$")
    return {
        "name": name,
        "cause": printable(f"{listed(finding.ops, 4)}: {cause}"),
        "accepted": date.today().isoformat(),
        "verdict": str(first.verdict),
        "versions": versions or UNKNOWN_VERSIONS,
        **_hardware(first, cpu_features),
        **({"against": first.against} if first.against else {}),
        "checks": list(_scopes(results)),
    }


def _unexplained(results: Sequence[Result]) -> Iterator[Result]:
    """The failures to record. For a check against another backend, they are those of the side that is wrong."""
    for result in results:
        if result.fails and not result.own_fault:
            yield from against.wrong_sides(result.sides) if result.sides else [result]


def entries_for(results: Sequence[Result], cpu_features: Collection[str], taken_names: Collection[str]) -> list[Fields]:
    entries: list[Fields] = []
    taken = set(taken_names)
    for finding in findings_in(_unexplained(results)):
        by_setting = grouped_by(finding.results, lambda result: (result.against, *sorted(result.versions.items())))
        for alike in by_setting.values():
            name = _new_name(finding, taken)
            taken.add(name)
            entries.append(_entry(name, finding, alike, cpu_features))
    return entries
