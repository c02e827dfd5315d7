"""Timing, memory and tables for the benchmarks."""

from __future__ import annotations

import contextlib
import os
import resource
import statistics
import subprocess
import sys
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import psutil

MB = 1 << 20
OPDIFF = (sys.executable, "-m", "opdiff")
POLYGRAPHY = str(Path(sys.executable).with_name("polygraphy"))
os.environ.update(ORT_DISABLE_TELEMETRY="1", HF_HUB_DISABLE_TELEMETRY="1")


def medians(rivals: Mapping[str, Callable[[], object]], repeats: int) -> dict[str, float]:
    """In seconds. The rivals take turns, so that a busy moment costs them all."""
    times: dict[str, list[float]] = {name: [] for name in rivals}
    for _ in range(repeats):
        for name, run in rivals.items():
            started = time.perf_counter()
            run()
            times[name].append(time.perf_counter() - started)
    return {name: statistics.median(each) for name, each in times.items()}


def extra_memory(run: Callable[[], object]) -> float:
    """How far this process's peak rises above its present size, in MB. Linux only."""
    Path("/proc/self/clear_refs").write_text("5")
    before = psutil.Process().memory_info().rss
    run()
    peak = next(line for line in Path("/proc/self/status").read_text().splitlines() if line.startswith("VmHWM"))
    return (int(peak.split()[1]) * 1024 - before) / MB


@dataclass(frozen=True)
class Ran:
    seconds: float
    cpu_seconds: float
    parent_mb: float
    total_mb: float
    """The peak of the command and its workers together; pages that they share count once."""
    output: str
    status: int


def command(words: Sequence[object], status: int | None = 0, watch: bool = False, **environment: str) -> Ran:
    """In the working folder. Watching the memory takes some time from the command."""
    log, parent, total = Path("command.log"), 0, 0
    started, used = time.perf_counter(), sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])
    with log.open("w") as file:
        process = psutil.Popen([*map(str, words)], stdout=file, stderr=subprocess.STDOUT, env=os.environ | environment)
        while watch and process.poll() is None:
            with contextlib.suppress(psutil.Error):
                parent = max(parent, process.memory_info().rss)
                total = max(total, sum(one.memory_full_info().pss for one in (process, *process.children(True))))
            time.sleep(0.1)
        os.waitid(os.P_PID, process.pid, os.WEXITED | os.WNOWAIT) if not watch else None
        seconds, code = time.perf_counter() - started, process.wait()
    if status is not None and code != status:
        raise SystemExit(f"{words} exited with {code}:\n{log.read_text()[-2000:]}")
    cpu = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - used
    return Ran(seconds, cpu, parent / MB, total / MB, log.read_text(), code)


def row(*cells: object) -> None:
    print(
        "| " + " | ".join(f"{cell:.3g}" if isinstance(cell, float) else str(cell) for cell in cells) + " |", flush=True
    )


def header(*cells: str) -> None:
    print()
    row(*cells)
    print("|---" * len(cells) + "|")
