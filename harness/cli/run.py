"""`opdiff run`."""

from __future__ import annotations

from argparse import Namespace
from contextlib import suppress
from itertools import compress

from ..diagnosis.reading import diagnosed
from ..planning import shards
from ..reports.run import Run
from ..running.cache import Cache
from ..running.runner import Runner
from . import common


def main(arguments: Namespace) -> int:
    settings = common.settings_from(arguments)
    checks = settings.select(arguments.ops)
    common.check_reports(arguments)
    run, notes = Run(rerun=settings.rerun_options()), settings.unmatched(arguments.ops, checks)
    if arguments.shard:
        run.shard, chosen = shards.pick(checks, arguments.shard)
        checks = list(compress(checks, chosen))
    with Runner(common.limits_from(arguments), settings.plan.against, Cache.of_user()) as runner:
        for target in {check.target.name: check.target for check in checks}.values():
            runner.probe(target)  # the runtimes load while this process loads its own libraries
        judge = common.judge_from(arguments, settings)
        run.notes += [*settings.notes(), *notes]
        try:
            run.missing += runner.missing(settings.required)
            with common.progress(len(checks)) as advance:
                for trial in runner.trials(checks):
                    run.checks.append(diagnosed(trial, judge))
                    advance(trial.check.case.name)
            run.notes += [] if run.shard else judge.stale(run.checks)
        except KeyboardInterrupt:
            run.interrupted = True
            last = [result.id for result in run.checks[-1:]]
            with suppress(KeyboardInterrupt):  # a second one gives up on those that are not judged yet
                for trial in runner.stop():
                    if trial.check.id not in last:
                        run.checks.append(diagnosed(trial, judge))
    return common.finish(run, arguments)
