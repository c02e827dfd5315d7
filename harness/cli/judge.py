"""`opdiff judge`."""

from __future__ import annotations

from argparse import Namespace
from dataclasses import replace

from ..core.errors import UsageError
from ..ops.rejudge import rejudge
from ..reports import json_file
from ..reports.run import Run
from . import common


def _without_evidence(arguments: Namespace, saved: Run) -> Run:
    """A run of `model`, `generate` or `compare`. Its verdicts stand, and only the known issues apply anew."""
    if "--tolerances" in arguments.given:
        raise UsageError("--tolerances has no effect: only a run of ops can be judged under other tolerances")
    if not all(result.check_id for result in saved.checks):
        if "--known-issues" in arguments.given:
            raise UsageError("--known-issues has no effect: these results have no check's id")
        return saved
    _, judge = common.judge_for_saved(arguments, [saved])
    return replace(saved, checks=[rejudge(result, judge) for result in saved.checks])


def main(arguments: Namespace) -> int:
    common.check_reports(arguments)
    saved = json_file.read(arguments.run)
    if saved.rerun is None:
        return common.finish(_without_evidence(arguments, saved), arguments)
    settings, judge = common.judge_for_saved(arguments, [saved])
    checks = [rejudge(result, judge) for result in saved.checks]
    notes = [*settings.notes(), *([] if saved.shard else judge.known_issues.stale(checks))]
    return common.finish(replace(saved, checks=checks, notes=notes, rerun=settings.rerun_options()), arguments)
