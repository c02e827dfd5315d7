"""Keeps the exit status in a process that runs no code of the user's, which could end it with any status."""

from __future__ import annotations

import os
import signal
import socket
import sys
import threading
from collections.abc import Callable
from contextlib import suppress

from ..exit_status import BAD_USAGE
from ..interrupts import STOPS

_KILLED = 128
"""A shell adds the number of the signal to this."""


def _end_with_the_parent(line: socket.socket) -> None:
    with suppress(ConnectionError):
        line.recv(1)
    os.kill(os.getpid(), signal.SIGKILL)


def _status_of(child: int, line: socket.socket) -> int:
    for stop in STOPS:
        signal.signal(stop, lambda number, frame: os.kill(child, number))
    signal.pthread_sigmask(signal.SIG_UNBLOCK, STOPS)
    ending = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
    signal.pthread_sigmask(signal.SIG_BLOCK, STOPS)
    with suppress(BlockingIOError):
        if told := line.recv(1, socket.MSG_DONTWAIT):
            return told[0]
    if ending < 0:
        print(f"opdiff: the run was ended before its verdict: {signal.strsignal(-ending)}", file=sys.stderr)
        return _KILLED - ending
    print(f"opdiff: your code, or a library of it, exited with {ending} before the verdict", file=sys.stderr)
    return BAD_USAGE


def supervised(command: Callable[[], int]) -> int:
    """Runs the command in a fork of this process. Both return its status."""
    parents_end, childs_end = socket.socketpair()
    signal.pthread_sigmask(signal.SIG_BLOCK, STOPS)
    if child := os.fork():
        return _status_of(child, parents_end)
    parents_end.close()
    threading.Thread(target=_end_with_the_parent, args=(childs_end,), daemon=True).start()
    signal.pthread_sigmask(signal.SIG_UNBLOCK, STOPS)
    status = command()
    childs_end.send(bytes([status]))
    return status
