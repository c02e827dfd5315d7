"""`opdiff judge`."""

from __future__ import annotations

from argparse import Namespace
from dataclasses import replace

from ..checking.rejudge import rejudge
from ..core.errors import UsageError
from ..reports import json_file
from . import common


def main(arguments: Namespace) -> int:
    common.check_reports(arguments)
    saved = json_file.read(arguments.run)
    if saved.rerun is None:  # of `model`, `compare` or `generate`, which save no evidence
        for option in sorted({"--tolerances", "--known-issues"} & arguments.given):
            raise UsageError(f"{option} has no effect: only a run of ops can be judged again")
        return common.finish(saved, arguments)
    settings, judge = common.judge_for_saved(arguments, [saved])
    checks = [rejudge(result, judge) for result in saved.checks]
    notes = [*settings.notes(), *([] if saved.shard else judge.known_issues.stale(checks))]
    return common.finish(replace(saved, checks=checks, notes=notes, rerun=settings.rerun_options()), arguments)
