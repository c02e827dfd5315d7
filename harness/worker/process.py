"""A worker process as the parent sees it: started, asked under a deadline and a memory limit, and ended."""

from __future__ import annotations

import contextlib
import os
import re
import select
import shutil
import signal
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import psutil

from ..core.outcome import LAST_OUTPUT, Failure
from ..core.tensor import Tensor
from ..core.text import ending_of
from ..core.verdicts import Verdict
from . import bootstrap, modules, wire
from .backend import Runtime
from .wire import Header, Message

GB = 1 << 30
COMPILE_SECONDS = 1800.0
"""The usual limit for one build of a torch model."""
_POLL_MS = 20
_CHILDREN_SECONDS = 0.5
"""How often a worker's children are counted in its memory: finding them reads every process's entry."""
_LOG_BYTES = 1 << 16
START_SECONDS = 300.0
_START_MEMORY = 8 * GB
# After one of these, every later call in the process fails too.
_STICKY = re.compile(
    r"CUDA (error|Error|failure)|CUDA_ERROR|_STATUS_EXECUTION_FAILED|illegal (memory|instruction)|misaligned address"
    r"|device-side assert|launch failure|execute_async_v3\(\)` failed|enqueue failed|could not run the engine"
)
_QUIET_THREADS = {"OMP_WAIT_POLICY": "PASSIVE"}  # idle workers must not spin on the cores that others need


@dataclass(frozen=True)
class Limits:
    seconds: float = 120.0
    """The time limit for one build or one run."""
    memory_gb: float | None = None
    """How far one build and its runs may grow a worker; None leaves it to the backend and the size of the tensors."""
    gpu: str | None = None
    """The only GPU that a worker on this machine sees."""


class Worker:
    def __init__(self, runtime: type[Runtime], limits: Limits, command: Sequence[str] = ()) -> None:
        """`command` starts another Python, which needs only numpy and the runtime."""
        self.runtime = runtime
        self.limits = limits
        self._is_elsewhere = bool(command)
        self.versions: dict[str, str] = {}
        environment = {**_QUIET_THREADS, **runtime.environment}
        self._first_line = bootstrap.first_line(environment) if command else b""
        self._scratch = tempfile.mkdtemp(prefix="opdiff-")
        own_gpu = {"CUDA_VISIBLE_DEVICES": limits.gpu} if limits.gpu else {}
        try:
            self._process = subprocess.Popen(
                [*command, *bootstrap.ARGUMENTS] if command else [sys.executable, "-P", "-m", "opdiff.worker.serve"],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=subprocess.PIPE,
                bufsize=0,
                env={**environment, **os.environ, **own_gpu, "OPDIFF_SCRATCH": self._scratch},
                start_new_session=True,  # Ctrl-C reaches the parent alone, which then ends the whole group
            )
        except OSError as error:
            os.rmdir(self._scratch)
            raise Failure(Verdict.CRASH, f"cannot start {error.filename}: {error.strerror}") from None
        assert self._process.stdin and self._process.stdout and self._process.stderr
        self._requests, self._replies = self._process.stdin.fileno(), self._process.stdout.fileno()
        os.set_blocking(self._requests, False)
        self._usage = psutil.Process(self._process.pid)
        self._log = bytearray()
        self._unread = memoryview(b"")
        self._drainer = threading.Thread(target=self._drain, daemon=True)
        self._drainer.start()
        self._deadline = self._children_seen_at = 0.0
        self._baseline = 0  # its resident bytes when the last build began
        self._allowed = _START_MEMORY  # how far it may grow from there
        self._fresh_size = self._tensor_bytes = 0
        self._ending = threading.Lock()

    @property
    def alive(self) -> bool:
        return self._process.poll() is None

    @property
    def bloated(self) -> bool:
        """Compilers keep what they built; past this, a fresh worker is cheaper than the memory.

        A large model's own tensors do not count, since the next worker would have to load them again.
        """
        return self._resident() > self._fresh_size + self.runtime.memory_gb * GB / 2 + 2 * self._tensor_bytes

    def log(self, wait_seconds: float = 0.1) -> str:
        """The end of what it printed since the last build began. The wait is for what is still in the pipe."""
        self._drainer.join(wait_seconds)
        return self._log.decode(errors="replace")

    def start(self, options: Mapping[str, str]) -> None:
        request = {"do": "start", "source": modules.source_of(self.runtime), "class": self.runtime.__name__}
        reply, _ = self.ask({**request, "options": dict(options)})
        self.versions = reply["versions"] | (reply["cpu"] if self._is_elsewhere else {})
        self._fresh_size = self._resident()

    def ask_about_a_model(self, request: Header, tensors: Sequence[Tensor], tensor_bytes: int) -> Message:
        """A new model starts a new log, and a new allowance of memory that its runs share."""
        self._log.clear()
        self._baseline, self._tensor_bytes = self._resident(), tensor_bytes
        gigabytes = self.limits.memory_gb
        self._allowed = int(gigabytes * GB if gigabytes else self.runtime.memory_gb * GB + 32 * tensor_bytes)
        return self.ask({**request, "memory": self._allowed}, tensors)

    def ask(self, request: Header, tensors: Sequence[Tensor] = ()) -> Message:
        step = request["do"].replace("chain", "run")
        seconds = START_SECONDS if step == "start" else self.limits.seconds
        self._deadline = time.monotonic() + seconds
        self._children_seen_at = time.monotonic() + _POLL_MS / 1000
        try:
            if step == "start":
                self._skip_to_greeting()
            wire.send(self._write, request, tensors)
            reply, outputs = wire.receive(self._read_into)
        except (EOFError, BrokenPipeError):
            raise Failure(Verdict.CRASH, f"the worker {self._death()} during the {step}{self._last_words()}") from None
        except TimeoutError:
            self.kill()
            raise Failure(Verdict.TIMEOUT, f"the {step} did not finish within {seconds:g} s") from None
        except MemoryError:
            self.kill()
            message = f"ran out of memory: the {step} took more than the {self._allowed / GB:.2g} GB allowed"
            raise Failure(Verdict.CRASH, message) from None
        except (ValueError, KeyError, TypeError) as error:
            self.kill()
            raise Failure(Verdict.CRASH, f"the worker's reply to the {step} is garbled: {error}") from None
        if "failure" in reply:
            if _STICKY.search(reply["message"]):
                self.kill()
            raise Failure(Verdict(reply["failure"]), reply["message"], reply.get("own_fault", False))
        return reply, outputs

    def _skip_to_greeting(self) -> None:
        unsent = memoryview(self._first_line)
        while unsent:
            unsent = unsent[self._write(unsent) :]
        seen, byte = b"", bytearray(1)
        while seen != wire.GREETING:
            if not self._read_into(memoryview(byte)):
                raise EOFError
            seen = (seen + byte)[-len(wire.GREETING) :]

    def _write(self, view: memoryview) -> int:
        try:
            return os.write(self._requests, view)
        except BlockingIOError:
            self._wait(self._requests, select.POLLOUT)
            return 0

    def _read_into(self, view: memoryview) -> int:
        """A small reply takes one system call, and a large tensor goes straight to its place."""
        if not self._unread:
            self._wait(self._replies, select.POLLIN)
            if len(view) >= wire.SMALL:
                return os.readv(self._replies, [view])
            self._unread = memoryview(os.read(self._replies, wire.SMALL))
        count = min(len(view), len(self._unread))
        view[:count], self._unread = self._unread[:count], self._unread[count:]
        return count

    def _wait(self, descriptor: int, event: int) -> None:
        watch = select.poll()
        watch.register(descriptor, event)
        while not watch.poll(_POLL_MS):
            now = time.monotonic()
            if not self.alive:  # a child of the worker may still hold the pipe open
                raise EOFError
            if now > self._deadline:
                raise TimeoutError
            with_children = now > self._children_seen_at + _CHILDREN_SECONDS
            if with_children:
                self._children_seen_at = now
            if self._resident(with_children) > self._baseline + self._allowed:
                raise MemoryError

    def _resident(self, with_children: bool = False) -> int:
        total = 0
        with contextlib.suppress(psutil.Error):
            total = self._usage.memory_info().rss
            for child in self._usage.children(recursive=True) if with_children else ():
                usage = child.memory_info()
                total += usage.rss - getattr(usage, "shared", 0)
        return total

    def _drain(self) -> None:
        assert self._process.stderr
        with self._process.stderr as stream:
            while chunk := stream.read(_LOG_BYTES):
                self._log += chunk
                del self._log[:-_LOG_BYTES]

    def _death(self) -> str:
        with contextlib.suppress(subprocess.TimeoutExpired):
            self._process.wait(2)
        self.kill()
        return ending_of(self._process.returncode)

    def _last_words(self) -> str:
        before_stack = self.log(wait_seconds=1).partition("Fatal Python error")[0].strip().splitlines()
        return LAST_OUTPUT + before_stack[-1][-300:] if before_stack else ""

    def kill(self) -> None:
        """Ends the worker and whatever it started. Any thread may call it."""
        with self._ending:
            if self._scratch:
                with contextlib.suppress(ProcessLookupError, PermissionError):
                    os.killpg(self._process.pid, signal.SIGKILL)
                self._process.wait()
                shutil.rmtree(self._scratch, ignore_errors=True)
                self._scratch = ""

    def close(self) -> None:
        """Kills it and frees its pipes; only for the thread that asks it."""
        self.kill()
        for stream in (self._process.stdin, self._process.stdout):
            assert stream
            stream.close()
