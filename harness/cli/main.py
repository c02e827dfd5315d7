"""The entry point: parses the arguments, runs the command, and turns bad input into exit status 2."""

from __future__ import annotations

import os
import signal
import sys
from collections.abc import Sequence
from importlib import import_module

from ..errors import UsageError
from .arguments import parse


def main(argv: Sequence[str] | None = None) -> int:
    # CI servers cancel a job with SIGTERM; it should leave the results so far, as Ctrl-C does.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    os.environ.setdefault("OMP_WAIT_POLICY", "PASSIVE")  # torch's idle threads would spin on the workers' cores
    for stream in (sys.stdout, sys.stderr):
        if hasattr(stream, "reconfigure"):
            stream.reconfigure(errors="backslashreplace")
    try:
        arguments = parse(sys.argv[1:] if argv is None else argv)
        return int(import_module(f".{arguments.module}", __package__).main(arguments))
    except UsageError as error:
        from ..reports.run import printable

        print(f"opdiff: {printable(str(error))}", file=sys.stderr)
        return 2
    except KeyboardInterrupt:
        return 130
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 141
