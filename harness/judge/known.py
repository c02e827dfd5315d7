"""Matches results with the known issues."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import replace

from ..config import patterns
from ..config.known_issues import KnownIssue, Observed, Scope
from ..core.check_id import CheckId, suite_of
from ..core.result import Extent, Result


def observed(result: Result) -> Observed:
    # A result without an extent is held to the measures that it does have.
    counted_share = (result.mismatched or 0) / max(result.elements, 1)
    extent = result.extent or Extent(counted_share, gross_share=0.0, integer_error=0.0, out_of_range=False)
    return Observed(
        verdict=result.verdict,
        symptoms=frozenset(result.symptoms),
        message=result.message,
        patterns=frozenset(result.patterns or ()),
        has_all_patterns=result.patterns is not None and not result.partly_diagnosed,
        size=max(result.used, extent.integer_error),
        share=extent.share,
        gross_share=extent.gross_share,
        out_of_range=extent.out_of_range,
    )


class KnownIssues:
    """The known issues, for checks that ran on a CPU with the given features."""

    def __init__(self, issues: Sequence[KnownIssue], cpu: Collection[str]) -> None:
        self.issues = issues
        self.cpu = cpu
        self._by_op: dict[str, list[tuple[KnownIssue, Scope]]] = {}

    def covering(
        self, check_id: str, labels: Sequence[str], versions: Mapping[str, str], against: str | None = None
    ) -> list[tuple[KnownIssue, Scope]]:
        """The issues that speak of this check, whether or not it fails in their way."""
        op = check_id.partition("/")[0]
        if op not in self._by_op:
            self._by_op[op] = [(issue, scope) for issue in self.issues for scope in issue.scopes if scope.names_op(op)]
        ids = [check_id.removesuffix(labels[0]) + label for label in labels]
        return [
            (issue, scope)
            for issue, scope in self._by_op[op]
            if issue.against == against
            and any(patterns.matches(scope.checks, one) for one in ids)
            and issue.holds_for(versions, self.cpu)
        ]

    def applied_to(self, result: Result) -> Result:
        """The result with the issue that explains it, or else with the bound of a covering issue that it breaks."""
        if not result.verdict.wrong or result.own_fault:
            has_old_match = result.known_issue is not None or result.exceeds is not None  # a saved result may
            return replace(result, known_issue=None, exceeds=None) if has_old_match else result
        failure, exceeds = observed(result), None
        for issue, scope in self.covering(result.id, result.labels, result.versions, result.against):
            broken = scope.bounds.exceeded_by(failure)
            if broken is None:
                return replace(result, known_issue=issue.name, exceeds=None)
            exceeds = f"the known issue {issue.name}: {broken}"
            if result.mismatched is None:
                exceeds += "; the tolerance has changed, so only a new run can count the wrong elements"
        return replace(result, known_issue=None, exceeds=exceeds)

    def for_op(self, case: str, result: Result) -> KnownIssue | None:
        """The op's known issue that explains the failure of a model's node. The inputs that it names do not matter."""
        # A node gets no experiments, so it may lack a pattern that the same failure of a check would have.
        failure = replace(observed(result), has_all_patterns=False)
        ids = [str(CheckId(case, "node", result.dtype, label)) for label in result.labels]
        for issue in self.issues:
            if issue.against or not issue.holds_for(result.versions, self.cpu):
                continue
            for scope in issue.scopes:
                # A borrowed sample fails for its own attributes, which the node need not have.
                checks = [check for check in map(CheckId.parse, scope.checks) if check and not suite_of(check.part)]
                globs = tuple(str(replace(check, part="*")) for check in checks)
                if any(patterns.matches(globs, one) for one in ids) and scope.bounds.exceeded_by(failure) is None:
                    return issue
        return None

    def lists(self, result: Result) -> bool:
        return bool(self.covering(result.id, result.labels, result.versions))

    def still_failing(self, result: Result) -> dict[str, bool]:
        """For each issue that covers the check: the note that calls it stale, and whether the check fails."""
        if not result.verdict.ran or result.against:
            return {}
        return {
            f"{issue.where}: the known issue {issue.name} is stale: its checks in this run pass": result.verdict.wrong
            for issue, _ in self.covering(result.id, result.labels, result.versions)
        }

    def stale(self, results: Iterable[Result]) -> list[str]:
        still_fails: dict[str, bool] = {}
        for result in results:
            for note, fails in self.still_failing(result).items():
                still_fails[note] = still_fails.get(note, False) or fails
        return [note for note, fails in still_fails.items() if not fails]
