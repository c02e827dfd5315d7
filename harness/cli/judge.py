"""`opdiff judge`."""

from __future__ import annotations

from argparse import Namespace
from dataclasses import replace

from ..errors import UsageError
from ..judging.rejudge import rejudge
from ..reports import json_file
from . import common


def main(arguments: Namespace) -> int:
    common.check_reports(arguments)
    saved = json_file.read(arguments.run)
    if saved.rerun is None:
        raise UsageError(f"{arguments.run} is not from opdiff run or pytest; opdiff report shows it as it was judged")
    settings, judge = common.judge_for_saved(arguments, [saved])
    checks = [rejudge(result, judge) for result in saved.checks]
    notes = [*settings.notes(), *([] if saved.shard else judge.known_issues.stale(checks))]
    return common.finish(replace(saved, checks=checks, notes=notes, rerun=settings.rerun_options()), arguments)
