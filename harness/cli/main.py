"""The entry point: parses the arguments, runs the command, and gives every kind of ending its exit status."""

from __future__ import annotations

import gc
import os
import signal
import socket
import sys
import threading
import traceback
from argparse import Namespace
from collections.abc import Sequence
from contextlib import suppress
from importlib import import_module

from ..core.errors import UsageError
from ..core.exit_status import BAD_USAGE, CLOSED_PIPE, FINE, INTERRUPTED, OWN_FAULT
from ..core.interrupts import STOPS, stop_as_on_ctrl_c
from ..core.text import printable, shortened
from .arguments import parse

_AWAITED = (*STOPS, signal.SIGCHLD)
_KILLED = 128
"""A shell adds the number of the signal to this."""
_FUNCTIONS = {
    **{name: f"saved_runs:{name}" for name in ("report", "judge", "merge", "accept")},
    **{name: f"tuning:{name}" for name in ("audit", "tune")},
    "list": "listing:main",
}
"""Any other command is the `main` of the module with its name."""
_FRAMES_SHOWN = 6
_OBJECTS_BETWEEN_COLLECTIONS = 10_000


def _end_with_the_parent(line: socket.socket) -> None:
    with suppress(ConnectionError):
        line.recv(1)
    os.kill(os.getpid(), signal.SIGKILL)


def _ending_of(child: int) -> int:
    """Passes each signal on until the child has ended. It gives the child's exit code, or minus a signal's number."""
    while True:
        number = signal.sigwait(_AWAITED)
        if number != signal.SIGCHLD:
            os.kill(child, number)
            continue
        ended, status = os.waitpid(child, os.WNOHANG)
        if ended:
            return os.waitstatus_to_exitcode(status)


def _status_of(child: int, line: socket.socket) -> int:
    ending = _ending_of(child)
    with suppress(BlockingIOError):
        if told := line.recv(1, socket.MSG_DONTWAIT):
            return told[0]
    if ending < 0:
        print(f"opdiff: the run was ended before its verdict: {signal.strsignal(-ending)}", file=sys.stderr)
        return _KILLED - ending
    print(f"opdiff: your code, or a library of it, exited with {ending} before the verdict", file=sys.stderr)
    return BAD_USAGE


def _report_own_fault(error: Exception) -> None:
    lines = [
        "opdiff: this is a fault of opdiff's own, and no finding about your backend or model. Please report it:",
        f"  {type(error).__name__}: {shortened(str(error), 600)}",
    ]
    for frame in reversed(traceback.extract_tb(error.__traceback__)[-_FRAMES_SHOWN:]):
        lines.append(f"  in {frame.name}, {frame.filename}:{frame.lineno}")
    print(*map(printable, lines), sep="\n", file=sys.stderr)


def _command(arguments: Namespace) -> int:
    module, function = _FUNCTIONS.get(arguments.command, f"{arguments.command}:main").split(":")
    try:
        return int(getattr(import_module(f".{module}", __package__), function)(arguments))
    except SystemExit as error:
        raise UsageError(f"your code, or a library of it, exited with {error.code} before the verdict") from None


def main(argv: Sequence[str] | None = None) -> int:
    stop_as_on_ctrl_c()
    os.environ.setdefault("OMP_WAIT_POLICY", "PASSIVE")  # torch's idle threads would spin on the workers' cores
    os.environ.setdefault("TORCH_CPP_LOG_LEVEL", "ERROR")  # its kernels warn of the edge cases that are meant here
    for stream in (sys.stdout, sys.stderr):
        if hasattr(stream, "reconfigure"):
            stream.reconfigure(errors="backslashreplace")
    try:
        arguments = parse(sys.argv[1:] if argv is None else argv)
        return _command(arguments)
    except UsageError as error:
        lines = [f"opdiff: {error}", *getattr(error, "__notes__", ())]
        print(*map(printable, lines), sep="\n", file=sys.stderr)
        return BAD_USAGE
    except KeyboardInterrupt:
        return INTERRUPTED
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return CLOSED_PIPE
    except Exception as error:  # Python's own status for it, 1, would read as a finding
        _report_own_fault(error)
        return OWN_FAULT


def _in_its_own_process() -> int:
    """`main`, with less work for Python's collector, which would spend a second on the objects of torch's import."""
    gc.set_threshold(_OBJECTS_BETWEEN_COLLECTIONS)
    try:
        status = main()
    except SystemExit as error:  # argparse's, after the help or a mistake
        status = BAD_USAGE if error.code else FINE
    gc.freeze()  # or the interpreter walks them all once more as it exits
    return status


def program() -> int:
    """Runs the command in a fork. It returns in both processes, and the first one gives the command's own status.

    That one runs no code of the user's, which could end it with any status.
    """
    parents_end, childs_end = socket.socketpair()
    signal.signal(signal.SIGCHLD, lambda number, frame: None)  # if it is ignored, a child leaves no status
    signal.pthread_sigmask(signal.SIG_BLOCK, _AWAITED)
    if child := os.fork():
        return _status_of(child, parents_end)
    parents_end.close()
    threading.Thread(target=_end_with_the_parent, args=(childs_end,), daemon=True).start()
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    signal.pthread_sigmask(signal.SIG_UNBLOCK, _AWAITED)
    status = _in_its_own_process()
    childs_end.send(bytes([status]))
    return status
