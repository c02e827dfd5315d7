"""`opdiff run`."""

from __future__ import annotations

from argparse import Namespace
from contextlib import suppress
from importlib import import_module

from ..diagnosis.reading import diagnosed
from ..reports.run import Run
from ..running.runner import Runner
from . import common


def main(arguments: Namespace) -> int:
    settings = common.settings_from(arguments)
    checks = settings.select(arguments.ops)
    common.check_reports(arguments)
    run = Run(rerun=settings.rerun_options())
    with Runner(common.limits_from(arguments), settings.plan.against) as runner:
        for target in {check.target.name: check.target for check in checks}.values():
            runner.probe(target)  # the runtimes load while this process loads its own libraries
        judge = common.judge_from(arguments, settings)
        run.notes += [*settings.notes(), *settings.unmatched(arguments.ops, checks)]
        try:
            run.missing += runner.missing(settings.required)
            with common.uninterrupted():  # a library that is stopped halfway through its import stays broken
                import_module("onnx"), import_module("torch")
            with common.progress(len(checks)) as advance:
                for trial in runner.trials(checks):
                    run.checks.append(diagnosed(trial, judge))
                    advance(trial.check.case.name)
            run.notes += judge.stale(run.checks)
        except KeyboardInterrupt:
            run.interrupted = True
            last = [result.id for result in run.checks[-1:]]
            with suppress(KeyboardInterrupt):  # a second one gives up on those that are not judged yet
                for trial in runner.stop():
                    if trial.check.id not in last:
                        run.checks.append(diagnosed(trial, judge))
    return common.finish(run, arguments)
