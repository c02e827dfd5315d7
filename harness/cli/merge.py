"""`opdiff merge`."""

from __future__ import annotations

from argparse import Namespace
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

from ..core.errors import UsageError
from ..reports import json_file
from ..reports.run import Run
from . import common

_MOST_LISTED = 20


def _gaps(runs: Mapping[Path, Run]) -> list[str]:
    """What keeps the shards from being the whole plan. Shards of different plans, or repeats, are refused."""
    first_path, first = next(iter(runs.items()))
    seen: dict[int, Path] = {}
    gaps = []
    for path, run in runs.items():
        if run.shard is None or first.shard is None:
            raise UsageError(f"{path} is not a shard; make each with --shard I/N")
        if (run.shard.plan, run.shard.count) != (first.shard.plan, first.shard.count):
            raise UsageError(f"{path} and {first_path} are shards of different plans: other ops, options or counts")
        if seen.setdefault(run.shard.number, path) != path:
            raise UsageError(f"{seen[run.shard.number]} and {path} are both shard {run.shard.number}")
        if run.interrupted or len(run.checks) < run.shard.checks:
            gaps.append(f"shard {run.shard.number} ({path}) has {len(run.checks)} of its {run.shard.checks} checks")
    assert first.shard
    last_listed = min(first.shard.count, len(seen) + _MOST_LISTED)
    absent = [number for number in range(1, last_listed + 1) if number not in seen]
    return gaps + [f"shard {number} of {first.shard.count} is missing" for number in absent]


def main(arguments: Namespace) -> int:
    common.check_reports(arguments)
    if len(set(arguments.shards)) < len(arguments.shards):
        raise UsageError(f"{max(arguments.shards, key=arguments.shards.count)} is named twice")
    runs = {path: json_file.read(path) for path in arguments.shards}
    every = list(runs.values())
    missing = [*dict.fromkeys(line for run in every for line in run.missing), *_gaps(runs)]
    checks = sorted((result for run in every for result in run.checks), key=lambda result: result.op)
    notes = list(dict.fromkeys(note for run in every for note in run.notes))
    if len(cpus := {str(run.environment.get("cpu")) for run in every}) > 1:
        notes.append(f"the shards ran on different CPUs: {', '.join(sorted(cpus))}")
    elif not missing:
        _, judge = common.judge_for_saved(arguments, every)
        notes += judge.known_issues.stale(checks)
    own_fault = next((run.own_fault for run in every if run.own_fault), None)
    whole = replace(every[0], checks=checks, notes=notes, missing=missing, own_fault=own_fault)
    whole.shard, whole.interrupted = None, False
    return common.finish(whole, arguments)
