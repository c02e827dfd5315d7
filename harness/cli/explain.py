"""`opdiff explain`."""

from __future__ import annotations

import traceback
from argparse import Namespace
from dataclasses import replace

from ..core.errors import ANY_ERROR, UsageError
from ..core.exit_status import FOUND
from ..core.text import printable
from ..core.verdicts import Pattern
from ..ops import targets
from ..ops.causes.explanation import Explainer, Explanation
from ..ops.plan import Check, Plan
from ..ops.runner import Runner
from ..ops.settings import Settings
from ..ops.verdict import Judge
from ..reports import explanation, failures, repro, terminal
from ..reports.run import Run
from ..worker.target import Target
from . import common


def _the_check(settings: Settings, name: str) -> Check:
    checks = settings.select([name])
    if len(checks) != 1:
        example = f", such as {checks[0].id}" if checks else ""
        raise UsageError(
            f"{name} names {len(checks)} checks; give one whole id{example} (opdiff list --checks shows them)"
        )
    return checks[0]


def _others(settings: Settings, check: Check) -> list[Target]:
    """The backend's own other options first, then every CPU backend that has the op."""
    own = check.target
    candidates = [own.with_options(optimizer="off")] if "optimizer" in own.options else []
    candidates += targets.defaults(settings.catalog, with_slow=False)
    others = [target for target in dict.fromkeys(candidates) if target != own]
    plan = Plan(others, [check.dtype], full=True, against=settings.plan.against)
    return list(dict.fromkeys(one.target for one in plan.checks([check.case]) if one.variant is check.variant))


def _write_repro(arguments: Namespace, found: Explanation, runner: Runner, judge: Judge) -> str:
    trial, result = found.shrunk or (found.trial, found.result)
    has_no_inputs = trial.outcome.failure and not trial.sample.inputs
    if has_no_inputs or trial.sample.reference_failure:
        return "there is nothing to reproduce: the case's own code failed"
    reproduction, log = runner.reproduction(trial.check)
    if Pattern.LAYOUT in (result.patterns or ()):
        reproduction = replace(reproduction, code="", why_not="a script's inputs are contiguous")
    diagnosis = explanation.lines_of(found, None)
    options, expected = trial.check.target.options, judge.sample(trial).expected
    judgement = judge.judgement(replace(trial, baseline=None))
    inputs = trial.sample.inputs
    repro.write(arguments.repro, result, options, inputs, expected, judgement, reproduction, diagnosis, log)
    if not reproduction.code:
        return f"wrote {arguments.repro}, without a script: {reproduction.why_not}"
    return f"wrote {arguments.repro}: python {arguments.repro / 'repro.py'} shows it, and ISSUE.md describes it"


def main(arguments: Namespace) -> int:
    settings = common.settings_from(arguments)
    check = _the_check(settings, arguments.check)
    common.check_reports(arguments, settings.model.files if settings.model else ())
    if arguments.repro:
        repro.check_empty(arguments.repro)
    if arguments.pdb:
        from ..ops.in_process import step_through

        try:
            step_through(check, settings.catalog.backends)
        except UsageError:
            raise
        except ANY_ERROR:  # the builder's own; the check below gives it a verdict
            traceback.print_exc()
    judge = common.judge_from(arguments, settings, [check])
    out = terminal.console()
    with Runner(common.limits_from(arguments), settings.plan.against) as runner:
        explainer = Explainer(runner, judge, fault_hint=not arguments.no_fault_hint)
        found = explainer.explain(check, _others(settings, check), 0 if arguments.no_shrink else arguments.shrink_time)
        lines = explanation.lines_of(found, None if arguments.repro else settings.rerun_options())
        if arguments.repro and found.result.verdict.wrong:
            lines.append(printable(_write_repro(arguments, found, runner, judge)))
        elif arguments.repro:
            lines.append("there is no fault to reproduce")
    run = Run([found.result], rerun=settings.rerun_options())
    common.write_reports(run, arguments)
    out.print(failures.headline(found.result), style="bold red" if found.result.verdict.wrong else "bold")
    for line in lines:
        out.print(f"  {line}")
    return FOUND if found.result.known_issue else run.exit_status
