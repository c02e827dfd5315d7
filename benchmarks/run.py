"""Every speed and memory figure of the manual, as Markdown tables: python benchmarks/run.py [NAME...]."""

from __future__ import annotations

import contextlib
import os
import sys
import tempfile
from importlib import import_module

from opdiff.core import hardware

NAMES = ("judging", "checks", "kernel_checks", "models", "programs", "generation", "serving")


def main(*names: str) -> None:
    print(f"{hardware.cpu_name()}, {os.cpu_count()} cores, {' '.join(hardware.cpu_features())}")
    for name, _, part in (one.partition(":") for one in names or NAMES):
        with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
            os.environ["OPDIFF_CACHE"] = os.path.join(folder, "cache")
            getattr(import_module(name), part or "main")()


if __name__ == "__main__":
    main(*sys.argv[1:])
