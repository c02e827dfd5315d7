"""Keeps the exit status in a process that runs no code of the user's, which could end it with any status."""

from __future__ import annotations

import os
import signal
import socket
import sys
import threading
from collections.abc import Callable
from contextlib import suppress

from ..core.exit_status import BAD_USAGE
from ..core.interrupts import STOPS

_AWAITED = (*STOPS, signal.SIGCHLD)
_KILLED = 128
"""A shell adds the number of the signal to this."""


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


def supervised(command: Callable[[], int]) -> int:
    """Runs the command in a fork. It returns in both processes, and the first one gives the command's own status."""
    parents_end, childs_end = socket.socketpair()
    signal.signal(signal.SIGCHLD, lambda number, frame: None)  # if it is ignored, a child leaves no status
    signal.pthread_sigmask(signal.SIG_BLOCK, _AWAITED)
    if child := os.fork():
        return _status_of(child, parents_end)
    parents_end.close()
    threading.Thread(target=_end_with_the_parent, args=(childs_end,), daemon=True).start()
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    signal.pthread_sigmask(signal.SIG_UNBLOCK, _AWAITED)
    status = command()
    childs_end.send(bytes([status]))
    return status
