"""`opdiff judge`."""

from __future__ import annotations

from argparse import Namespace
from dataclasses import replace

from ..judging.rejudge import rejudge
from ..reports import json_file
from . import common


def main(arguments: Namespace) -> int:
    common.check_reports(arguments)
    saved = json_file.read(arguments.run)
    settings, judge = common.judge_for_saved(arguments, [saved])
    checks = [rejudge(result, judge) for result in saved.checks]
    notes = [*settings.notes(), *judge.stale(checks)]
    return common.finish(replace(saved, checks=checks, notes=notes, rerun=settings.rerun_options()), arguments)
