"""`opdiff judge`."""

from __future__ import annotations

from argparse import Namespace

from ..reports import json_file
from . import common


def main(arguments: Namespace) -> int:
    common.check_reports(arguments)
    run = json_file.read(arguments.run)
    is_of_ops = run.rerun is not None
    if not is_of_ops:  # the verdicts of `model`, `generate` and `compare` stand, and only the known issues apply anew
        common.refuse_unused(arguments, ["--tolerances"], "only a run of ops can be judged under other tolerances")
        if not all(result.check_id for result in run.checks):
            common.refuse_unused(arguments, ["--known-issues"], "these results have no check's id")
            return common.finish(run, arguments)
    settings, judge = common.judge_for_saved(arguments, [run])
    run = common.judged_again(run, judge)
    if is_of_ops:
        run.notes = [*settings.notes(), *([] if run.shard else judge.known_issues.stale(run.checks))]
        run.rerun = settings.rerun_options()
    return common.finish(run, arguments)
