"""Calls a function in a fork of this process, so that a crash or a hang costs one call.

A fork has the caller's closures, modules and settings as they are, and none of them needs to be pickled.
"""

from __future__ import annotations

import copyreg
import ctypes
import faulthandler
import io
import math
import os
import pickle
import signal
import sys
import time
import warnings
from collections.abc import Callable, Iterable
from contextlib import suppress
from multiprocessing import Pipe
from multiprocessing.connection import Connection
from typing import Any, Generic, NoReturn, TypeVar

import torch

from ..core.errors import ANY_ERROR
from ..core.interrupts import TimeIsUp
from ..core.outcome import Failure
from ..core.text import ending_of
from ..core.verdicts import Verdict
from .pickling import saved

Request = TypeVar("Request")
Reply = TypeVar("Reply")

_POLL_SECONDS = 0.05
_OMP_PAUSE_SOFT = 1


def can_run_torch() -> bool:
    """Beside an accelerator, a fork can use neither that nor autograd."""
    return not (torch.accelerator.is_available() or torch.cuda.is_available())


def _end_openmp_threads() -> None:
    """A fork has none of its parent's threads, and would wait for them. Both sides start new ones when they need to."""
    if pause := getattr(ctypes.CDLL(None), "omp_pause_resource_all", None):
        pause(_OMP_PAUSE_SOFT)


def _flush() -> None:
    sys.stdout.flush()
    sys.stderr.flush()


class Fork(Generic[Request, Reply]):
    def __init__(self, function: Callable[[Request], Reply], seconds: float, inherited: Iterable[object]) -> None:
        """Where a request holds one of the `inherited` objects, the function gets that very object."""
        self.seconds = seconds
        self.exit_code: int | None = None
        """Once it has ended: its exit code, or minus the number of the signal that ended it."""
        self._inherited = {id(one): one for one in inherited}
        self._line, childs_line = Pipe()
        _end_openmp_threads()
        _flush()
        with warnings.catch_warnings(action="ignore"):  # that other threads may hold locks; the time limit covers it
            self._pid = os.fork()
        if not self._pid:
            self._line.close()
            self._serve(function, childs_line)
        childs_line.close()

    def has(self, objects: Iterable[object]) -> bool:
        return all(id(one) in self._inherited for one in objects)

    def _serve(self, function: Callable[[Request], Reply], line: Connection) -> NoReturn:
        try:
            faulthandler.disable()  # under pytest it would print a page for each call that crashes
            signal.signal(signal.SIGALRM, signal.SIG_DFL)
            while True:
                unpickler = pickle.Unpickler(io.BytesIO(line.recv_bytes()))
                unpickler.persistent_load = self._inherited.__getitem__  # type: ignore[method-assign]
                signal.alarm(math.ceil(2 * self.seconds))  # it ends a call that has outlived its caller
                try:
                    reply: Reply | Exception = function(unpickler.load())
                except Exception as error:  # this is the border: the caller raises it again
                    reply = error
                signal.alarm(0)
                _flush()
                line.send(reply)
        finally:
            os._exit(1)

    def _pickled(self, request: Request) -> memoryview:
        def known_as(value: Any) -> int | None:
            return id(value) if id(value) in self._inherited else None

        data = io.BytesIO()
        pickler = pickle.Pickler(data, pickle.HIGHEST_PROTOCOL)
        pickler.persistent_id = known_as  # type: ignore[method-assign]
        pickler.dispatch_table = {**copyreg.dispatch_table, torch.Tensor: saved}
        pickler.dump(request)
        return data.getbuffer()

    def _wait(self) -> None:
        deadline = time.monotonic() + self.seconds
        while not self._line.poll(_POLL_SECONDS):
            if os.waitid(os.P_PID, self._pid, os.WEXITED | os.WNOHANG | os.WNOWAIT):
                raise EOFError  # a process that it started still holds the line open
            if time.monotonic() > deadline:
                self.end()
                raise TimeIsUp

    def call(self, request: Request) -> Reply:
        """Raises `Failure` if the fork dies, and `TimeIsUp` if it takes too long. It is of no more use then."""
        try:
            self._line.send_bytes(self._pickled(request))
            self._wait()
            reply: Reply | Exception = self._line.recv()
        except (EOFError, ConnectionError):
            raise Failure(Verdict.CRASH, f"its process {ending_of(self.end())} during the call") from None
        if isinstance(reply, Exception):
            raise reply
        return reply

    def end(self) -> int:
        if self.exit_code is None:
            self._line.close()
            os.kill(self._pid, signal.SIGKILL)
            self.exit_code = os.waitstatus_to_exitcode(os.waitpid(self._pid, 0)[1])
        return self.exit_code


def survived(function: Callable[[], object], seconds: float) -> None:
    """Calls it in a fork of its own, only to see that it ends. Raises `Failure` and `TimeIsUp` as `Fork.call` does."""

    def without_its_result(request: None) -> None:
        with suppress(*ANY_ERROR):  # the caller meets that again
            function()

    fork = Fork(without_its_result, seconds, ())
    try:
        fork.call(None)
    finally:
        fork.end()
