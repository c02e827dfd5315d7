"""The commands that measure the tolerances: `opdiff audit` and `opdiff tune`."""

from __future__ import annotations

import difflib
from argparse import Namespace
from collections.abc import Collection, Iterable, Sequence
from dataclasses import replace
from pathlib import Path

from rich.console import Console
from ruamel.yaml.error import YAMLError

from ..config import patterns, project, tolerances, yaml_file
from ..config.tolerances import Entry
from ..core.errors import UsageError
from ..core.exit_status import FINE, FOUND, NOT_JUDGED
from ..core.text import printable
from ..ops.runner import Runner
from ..ops.settings import Settings
from ..ops.tuning.audit import OURS, RULES, Score, score_faults, score_trial
from ..ops.tuning.proposals import Measurements, propose, with_overrides
from ..ops.verdict import Judge
from ..reports import json_file, terminal
from ..reports.files import replacing
from ..reports.run import environment
from ..reports.terminal import table
from ..worker.backend import QUANTIZED
from . import common

_MOST_LISTED = 30


def _say_idle(named: Iterable[str], ran: Collection[str], out: Console) -> bool:
    """Names the backends that were asked for and ran no check, and says whether there are any."""
    idle = [label for label in named if label not in ran]
    for label in idle:
        out.print(printable(f"{label} was asked for and judged nothing; see opdiff doctor"), style="bold red")
    return bool(idle)


def _totals(scores: Sequence[Score]) -> dict[str, dict[str, int]]:
    counted = [fault for score in scores for fault in score.faults.values() if not fault.below_rounding]
    return {
        name: {
            "faults": len(counted),
            "caught": sum(name in fault.caught_by for fault in counted),
            "correct_runs": sum(score.correct_runs for score in scores),
            "false_alarms": sum(score.false_alarms[name] for score in scores),
            "loose": sum(score.loose[name] for score in scores),
        }
        for name in RULES
    }


def _list(out: Console, title: str, lines: Sequence[str]) -> None:
    if lines:
        out.print(f"{title} ({len(lines)})", style="bold")
        for line in lines[:_MOST_LISTED]:
            out.print(printable(f"  {line}"))
        out.print("  ... the rest is in --json\n" if len(lines) > _MOST_LISTED else "")


def _show_by_op(out: Console, scores: Sequence[Score]) -> None:
    dtypes = list(dict.fromkeys(score.dtype for score in scores))
    cells: dict[str, dict[str, str]] = {}
    for score in scores:
        total = _totals([score])[OURS]
        alarms = f", {total['false_alarms']} false" if total["false_alarms"] else ""
        cells.setdefault(score.op, {})[score.dtype] = f"{total['caught']}/{total['faults']}{alarms}"
    table(out, [["caught", *dtypes], *([op, *(row.get(d, "") for d in dtypes)] for op, row in cells.items())])


def _show_shortcomings(out: Console, scores: Sequence[Score]) -> None:
    named = [(f"{score.op} {score.dtype}: {name}", fault) for score in scores for name, fault in score.faults.items()]
    _list(out, "missed", [name for name, fault in named if fault.missed])
    _list(out, "missed under an override", [f"{name} on {', '.join(f.missed_on)}" for name, f in named if f.missed_on])
    for arithmetic in sorted({one for _, fault in named for one in fault.missed_under}):
        missed = [name for name, fault in named if arithmetic in fault.missed_under]
        _list(out, f"missed under the arithmetic {arithmetic}", missed)
    below = [(score, [name for name, fault in score.faults.items() if fault.below_rounding]) for score in scores]
    lines = [f"{score.op} {score.dtype}: {', '.join(names)}" for score, names in below if names]
    _list(out, "below the dtype's rounding, so neither caught nor missed", lines)
    loose = [f"{score.op}/{inputs}/{score.dtype}" for score in scores for inputs in score.loose_inputs]
    _list(out, "so loose that an output of zeros passes", loose)
    commands = [f"opdiff run {alarm}" for score in scores for alarm in score.alarms]
    _list(out, "false alarms, or bugs not yet known", commands)


def _show_by_rule(out: Console, scores: Sequence[Score]) -> None:
    rows = [["rule", "faults caught", "false alarms", "loose checks"]]
    for name, total in _totals(scores).items():
        share = f" ({total['caught'] / total['faults']:.1%})" if total["faults"] else ""
        caught = f"{total['caught']} of {total['faults']}{share}"
        alarms = f"{total['false_alarms']} of {total['correct_runs']}"
        rows.append([name, caught, alarms, str(total["loose"])])
    table(out, rows)


def audit(arguments: Namespace) -> int:
    settings = common.settings_from(
        arguments, backends=arguments.backend or ["torch", "onnxruntime"], seeds=range(1, arguments.seeds + 1)
    )
    common.check_reports(arguments)
    judge = Judge(settings.tolerances, settings.known_issues)
    # The peers have no tolerance for a quantized dtype, so those are scored only when the user names them.
    checks = [check for check in settings.select(arguments.ops) if arguments.dtype or check.dtype not in QUANTIZED]
    graphs = dict.fromkeys((check.case, check.dtype) for check in checks)
    labels = [target.label for target in settings.plan.targets]
    scores: dict[tuple[str, str], Score] = {}
    ran: set[str] = set()
    with common.progress(len(graphs) + len(checks)) as advance:
        for case, dtype in graphs:
            scores[case.name, dtype] = score_faults(case, dtype, settings.plan.full, judge, labels)
            advance(f"faults of {case.name}")
        with Runner(common.limits_from(arguments)) as runner:
            for trial in runner.trials(checks):
                score_trial(scores[trial.check.case.name, trial.check.dtype], trial, judge)
                if trial.outcome.failure is None:
                    ran.add(trial.check.target.label)
                advance(trial.check.case.name)
    found = list(scores.values())
    if arguments.json:
        report = {"environment": environment(), "backends": labels, "seeds": arguments.seeds}
        json_file.write_document({**report, "totals": _totals(found), "scores": found}, arguments.json)
    out = terminal.console()
    if not found:
        out.print("no check has this op, backend and dtype; opdiff list shows what exists")
        return NOT_JUDGED
    _show_by_op(out, found)
    _show_shortcomings(out, found)
    _show_by_rule(out, found)
    total = _totals(found)[OURS]
    out.print(f"correct kernels: {', '.join(labels)}, on {arguments.seeds} seeds, outside their known issues")
    idle = _say_idle(settings.named_backends() if arguments.backend else (), ran, out)
    if total["false_alarms"] or total["caught"] < arguments.min_caught / 100 * total["faults"]:
        return FOUND
    return FINE if total["correct_runs"] and not idle else NOT_JUDGED


def _measure(arguments: Namespace) -> tuple[Settings, Measurements]:
    if not arguments.saved:
        settings = common.settings_from(arguments, seeds=range(arguments.seeds))
        measurements = Measurements(Judge(settings.tolerances, settings.known_issues, keep_evidence=True))
        checks = settings.select(arguments.ops)
        with Runner(common.limits_from(arguments)) as runner, common.progress(len(checks)) as advance:
            for trial in runner.trials(checks):
                measurements.add(measurements.judge(trial))
                advance(trial.check.case.name)
        return settings, measurements
    runs = [json_file.read(path) for path in arguments.saved]
    settings, judge = common.judge_for_saved(arguments, runs, runs_project_code=True)
    measurements = Measurements(judge)
    for name in arguments.ops:
        if not patterns.is_glob(name):
            settings.catalog.check_op(name)
    backends = set(common.settings_from(arguments).named_backends())
    for run in runs:
        judge.known_issues.cpu = run.cpu_features
        for result in run.checks:
            has_the_op = not arguments.ops or patterns.matches(tuple(arguments.ops), result.op)
            has_the_backend = not backends or result.backend in backends
            has_the_dtype = not settings.plan.dtypes or result.dtype in settings.plan.dtypes
            if has_the_op and has_the_backend and has_the_dtype:
                measurements.add(result)
    return settings, measurements


def _edited(path: Path, entries: Sequence[Entry]) -> tuple[str, str]:
    """The file's text now, and with the entries; the new one is read back before anyone relies on it."""
    try:
        before = yaml_file.text_to_edit(path)
        after = with_overrides(before, entries)
        last = tolerances.entries_in(yaml_file.parse(after.encode(), str(path)))[-len(entries) :]
        if [replace(entry, where="proposed") for entry in last] == list(entries):
            return before, after
    except (UsageError, YAMLError, UnicodeDecodeError, StopIteration):
        pass
    refusal = UsageError(f"cannot edit {path}, which is not in UTF-8 and block style; add these yourself:")
    for line in with_overrides("", entries).splitlines():
        refusal.add_note(line)
    raise refusal


def tune(arguments: Namespace) -> int:
    common.check_reports(arguments)
    settings, measurements = _measure(arguments)
    proposals = list(propose(measurements, settings.catalog.cases, arguments.headroom, arguments.loosen))
    if arguments.json:
        json_file.write_document({"proposals": proposals}, arguments.json)
    out, path = terminal.console(), project.own_file("tolerances", arguments.tolerances)
    entries = [proposal.entry for proposal in proposals if proposal.values]
    if entries:
        before, after = _edited(path, entries)
        name = yaml_file.shown(path)
        for line in difflib.unified_diff(before.splitlines(), after.splitlines(), name, name, lineterm=""):
            out.print(printable(line), style={"+": "green", "-": "red"}.get(line[0]))
        looser = sum(proposal.loosens for proposal in proposals if proposal.values)
        if arguments.write:
            with replacing(path) as file:
                file.write(after)
        warning = f", {looser} of them LOOSER," if looser else ""
        fate = f"written to {name}" if arguments.write else "proposed; --write applies them"
        out.print(f"\n{len(entries)} entries{warning} {fate}")
    bugs = [proposal for proposal in proposals if proposal.looks_like_a_bug]
    for bug in bugs:
        out.print(printable(f"{bug.op} on {bug.backend} in {bug.dtype} looks like a bug: {bug.reason}"), style="red")
    unasked = [proposal for proposal in proposals if proposal.loosens and not proposal.values]
    for one in unasked:
        line = f"{one.op} on {one.backend} in {one.dtype} fails: {one.reason}; find the cause, or pass --loosen"
        out.print(printable(line), style="red")
    if not proposals:
        out.print(
            "nothing to change" if measurements.groups else "nothing was measured; see opdiff doctor and opdiff list"
        )
    idle = _say_idle(common.settings_from(arguments).named_backends(), measurements.backends, out)
    if bugs or unasked:
        return FOUND
    return FINE if measurements.groups and not idle else NOT_JUDGED
