"""The signals that stop a run, and work that they must not cut in half."""

from __future__ import annotations

import math
import os
import signal
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from importlib import import_module
from types import FrameType

STOPS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)
_TERMINALS = [descriptor for descriptor in (1, 2) if os.isatty(descriptor)]
_ECHO_SECONDS = 0.2
"""A signal to a whole process group arrives twice, since the supervising process passes it on."""


def stop_as_on_ctrl_c() -> None:
    """A cancelled CI job gets SIGTERM, and a dropped ssh session SIGHUP. Both should leave the results so far."""
    last = -math.inf

    def stop(number: int, frame: FrameType | None) -> None:
        nonlocal last
        if number == signal.SIGHUP:  # the terminal is gone, and writing to it would fail before the reports are saved
            for descriptor in _TERMINALS:
                os.dup2(os.open(os.devnull, os.O_WRONLY), descriptor)
        if time.monotonic() - last > _ECHO_SECONDS:
            last = time.monotonic()
            raise KeyboardInterrupt

    for number in STOPS:
        if number == signal.SIGTERM or signal.getsignal(number) is not signal.SIG_IGN:  # as under nohup
            signal.signal(number, stop)


@contextmanager
def uninterrupted() -> Iterator[None]:
    """Holds back Ctrl-C, SIGTERM and SIGHUP until the block ends. Only the main thread gets them."""
    held: list[int] = []
    stops = STOPS if threading.current_thread() is threading.main_thread() else ()
    handlers = [signal.signal(stop, lambda number, frame: held.append(number)) for stop in stops]
    try:
        yield
    finally:
        for stop, handler in zip(stops, handlers):
            signal.signal(stop, handler)
    if held:
        signal.raise_signal(held[0])


class TimeIsUp(BaseException):
    """It is no `Exception`, so that the code which it interrupts does not catch it."""


@contextmanager
def time_limit(seconds: float) -> Iterator[None]:
    """Raises `TimeIsUp` in the block. That needs the main thread, and waits for native code to return to Python."""
    if threading.current_thread() is not threading.main_thread():
        yield
        return

    def stop(number: int, frame: FrameType | None) -> None:
        raise TimeIsUp

    handler = signal.signal(signal.SIGALRM, stop)
    callers_timer = signal.setitimer(signal.ITIMER_REAL, seconds)
    try:
        yield
    finally:
        signal.setitimer(signal.ITIMER_REAL, *callers_timer)
        signal.signal(signal.SIGALRM, handler)


def load_whole(library: str) -> None:
    """A library that is stopped halfway through its import stays broken."""
    if library not in sys.modules:
        with uninterrupted():
            import_module(library)
