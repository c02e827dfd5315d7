"""`opdiff run`."""

from __future__ import annotations

import shlex
from argparse import Namespace
from collections.abc import Sequence
from contextlib import suppress
from itertools import compress

from ..core.exit_status import FINE, FOUND, NOT_JUDGED
from ..core.text import counted, printable
from ..diagnosis.findings import findings_in
from ..ops import shards
from ..ops.causes.checks import diagnosed
from ..ops.plan import Check
from ..ops.runner import Runner
from ..ops.verdict import Judge
from ..reports import terminal
from ..reports.run import Run
from ..worker import modules
from ..worker.cache import Cache
from . import common


def _run_checks(run: Run, checks: Sequence[Check], runner: Runner, judge: Judge) -> None:
    """Adds the results to the run as they come, so that it holds those so far if something stops it."""
    try:
        with common.progress(len(checks)) as advance:
            for trial in runner.trials(checks):
                run.checks.append(diagnosed(trial, judge))
                advance(trial.check.case.name)
        if not run.shard:
            run.notes += judge.known_issues.stale(run.checks)
    except KeyboardInterrupt:
        run.interrupted = True
        last = [result.id for result in run.checks[-1:]]
        with suppress(KeyboardInterrupt):  # a second one gives up on those that are not judged yet
            for trial in runner.stop():
                if trial.check.id not in last:
                    run.checks.append(diagnosed(trial, judge))


def _finish(run: Run, arguments: Namespace) -> int:
    status = common.finish(run, arguments)
    if status != FOUND or run.missing or not arguments.exit_zero:
        return status
    if run.left_unjudged:
        return NOT_JUDGED
    findings = counted(len(findings_in(run.checks)), "new finding")
    accept = shlex.join(["opdiff", "accept", str(arguments.json or "RUN.json")])
    saving = "" if arguments.json else " save the run with --json RUN.json, then"
    out = terminal.console()
    out.print(f"\nopdiff did its job, and has {findings} in the runtimes on this machine; see above.", style="bold")
    out.print(printable(f"To accept that as known, so that only a worse or another error fails,{saving} run: {accept}"))
    return FINE


def main(arguments: Namespace) -> int:
    settings = common.settings_from(arguments)
    checks = settings.select(arguments.ops)
    common.check_reports(arguments, settings.model.files if settings.model else ())
    run = Run(rerun=settings.rerun_options(), named_backends=settings.named_backends(arguments.ops))
    run.asked = settings.asked(arguments.ops, checks)
    unmatched = settings.unmatched(arguments.ops, checks)
    if arguments.shard:
        run.shard, chosen = shards.pick(checks, arguments.shard)
        checks = list(compress(checks, chosen))
    with Runner(common.limits_from(arguments), settings.plan.against, Cache.of_user()) as runner:
        for target in dict.fromkeys(check.target for check in checks):
            runner.probe(target)  # the runtimes load while this process loads its own libraries
        judge = common.judge_from(arguments, settings, checks)
        run.notes += [*settings.notes(), *unmatched]
        try:
            run.missing += runner.missing(settings.required)
            _run_checks(run, checks, runner, judge)
        except KeyboardInterrupt:
            run.interrupted = True
        except Exception as error:  # the results so far are saved, and `cli.main` reports the fault
            run.own_fault = modules.describe(error)
            common.write_reports(run, arguments)
            raise
    return _finish(run, arguments)
