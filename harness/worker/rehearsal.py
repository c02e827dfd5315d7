"""Tries a call in another Python first, to see that it is safe to make in this one.

A fork cannot use its parent's GPU. So a server that has only imported torch makes the forks, and the function reaches
them as a pickle. That lacks whatever was patched or switched in this process, so their values are never judged.
"""

from __future__ import annotations

import os
import pickle
import signal
import subprocess
import sys
import threading
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from multiprocessing import Pipe
from multiprocessing.connection import Connection
from typing import Any

import torch

from ..core.errors import ANY_ERROR
from ..core.interrupts import TimeIsUp
from ..core.outcome import Failure
from ..core.verdicts import Verdict
from .fork import Fork
from .modules import describe
from .pickling import pickled
from .process import START_SECONDS
from .torch_devices import context_error

_IS_SERVING = "OPDIFF_REHEARSING"
_THE_END = b""


class _NotLoaded(Exception):
    """The function could not be rebuilt from its pickle. The message says why."""


@dataclass
class _Understudy:
    """The function's copy, with what its imports need."""

    function: bytes
    device: torch.device
    seconds: float
    path: list[str] = field(default_factory=lambda: list(sys.path))
    folder: str = field(default_factory=os.getcwd)
    environment: dict[str, str] = field(default_factory=lambda: dict(os.environ))
    _loaded: Callable[[Any], object] | None = None

    def _load(self) -> None:
        sys.path[:] = self.path
        os.chdir(self.folder)
        os.environ.clear()
        os.environ.update({**self.environment, _IS_SERVING: "1"})
        torch.ones((), device=self.device).cpu()
        self._loaded = pickle.loads(self.function)

    def _answer(self, request: bytes) -> None:
        if self._loaded is None:
            self._load()
            return
        with suppress(*ANY_ERROR):  # the real call meets that again
            self._loaded(pickle.loads(request))
        if error := context_error(self.device):
            raise Failure(Verdict.CRASH, f"it ends the CUDA context: {error}")
        torch.cuda.empty_cache()  # the real call needs that memory

    def in_a_fork(self) -> Fork[bytes, None]:
        fork = Fork(self._answer, max(self.seconds, START_SECONDS), ())
        try:
            fork.call(b"")
        except (*ANY_ERROR, TimeIsUp) as error:  # loading imports the user's modules
            fork.end()
            raise _NotLoaded(f"another Python cannot load it ({describe(error)})") from None
        fork.seconds = self.seconds
        return fork


def _rehearse(understudy: _Understudy, line: Connection) -> None:
    fork = None
    while (request := line.recv_bytes()) != _THE_END:
        try:
            fork = fork or understudy.in_a_fork()
            fork.call(request)
            line.send(None)
        except (Failure, TimeIsUp, _NotLoaded) as error:
            if fork:
                fork.end()
            fork = None
            line.send(error)
    if fork:
        fork.end()


def _end_with_the_caller() -> None:
    """The caller holds this process's input open, and never writes to it."""
    os.read(0, 1)
    os.killpg(0, signal.SIGKILL)


def serve(descriptor: int) -> None:
    threading.Thread(target=_end_with_the_caller, daemon=True).start()
    line = Connection(descriptor)
    with suppress(EOFError):
        while True:
            _rehearse(line.recv(), line)


class _Server:
    def __init__(self) -> None:
        self.line, servers_line = Pipe()
        code = f"import sys; sys.path[:] = sys.argv[1:]; from {__name__} import serve; serve({servers_line.fileno()})"
        self._process = subprocess.Popen(
            [sys.executable, "-c", code, *map(str, sys.path)],
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            pass_fds=[servers_line.fileno()],
            start_new_session=True,
        )
        servers_line.close()

    @property
    def is_alive(self) -> bool:
        return self._process.poll() is None

    def kill(self) -> None:
        self.line.close()
        os.killpg(self._process.pid, signal.SIGKILL)
        self._process.communicate()


_idle_servers: list[_Server] = []
"""They are kept, since a new one takes seconds to import torch."""


def _a_server() -> _Server:
    while _idle_servers:
        if (server := _idle_servers.pop()).is_alive:
            return server
    return _Server()


class Rehearsal:
    """A function or a request that cannot reach the other Python is not tried."""

    def __init__(self, function: Callable[[Any], object], device: torch.device, seconds: float) -> None:
        if _IS_SERVING in os.environ:
            raise _NotLoaded("its module checks it when it is imported")
        self.obstacle: str | None = None
        """Why some call was not tried."""
        self._server: _Server | None = None
        data = self._pickled(function)
        self._understudy = None if data is None else _Understudy(data, device, seconds)

    def _pickled(self, value: object) -> bytes | None:
        try:
            return pickled(value)
        except ANY_ERROR as error:  # the user's objects can raise anything
            self.obstacle = f"it cannot be pickled ({describe(error)})"
            return None

    def _ask(self, understudy: _Understudy, request: bytes) -> BaseException | None:
        is_new = self._server is None
        server, self._server = self._server or _a_server(), None
        try:
            if is_new:
                server.line.send(understudy)
            server.line.send_bytes(request)
            reply: BaseException | None = server.line.recv()
            self._server = server
        except (EOFError, ConnectionError):
            return _NotLoaded("the other Python has ended")
        finally:
            if self._server is None:  # after Ctrl-C its reply would answer the next request
                server.kill()
        return reply

    def call(self, request: object) -> None:
        """Raises `Failure` if the call ends its process or its CUDA context, and `TimeIsUp` if it takes too long."""
        if self._understudy is None or (data := self._pickled(request)) is None:
            return
        error = self._ask(self._understudy, data)
        if isinstance(error, _NotLoaded):
            self._understudy, self.obstacle = None, str(error)
        elif error:
            raise error

    def end(self) -> None:
        server, self._server = self._server, None
        if server:
            with suppress(ConnectionError):  # something else has ended it
                server.line.send_bytes(_THE_END)
                _idle_servers.append(server)
