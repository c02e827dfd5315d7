"""Keeps a kernel that crashes or hangs from ending its check."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from enum import Enum, auto

import torch

from ..core.interrupts import TimeIsUp, time_limit
from ..core.outcome import Failure
from ..core.verdicts import Verdict
from ..inputs.for_calls.sample import Sample
from ..worker.fork import Fork, can_run_torch
from ..worker.rehearsal import Rehearsal
from .calling import Answer, Caller, KernelCall

_MOST_TIMEOUTS = 3
_PLAIN = (torch.Tensor, int, float, str, type(None))
"""The arguments that are the same to a kernel after they were pickled."""


class Isolation(Enum):
    NONE = auto()
    REHEARSAL = auto()
    """The kernel runs in this process, once another has survived the same call."""
    FORK = auto()

    @classmethod
    def best(cls) -> Isolation:
        return cls.FORK if can_run_torch() else cls.REHEARSAL


class Kernel:
    """The kernel under test. Whatever it does, each call has an answer."""

    def __init__(self, caller: Caller, isolation: Isolation, seconds: float) -> None:
        self.caller = caller
        self.isolation = isolation
        self.seconds = seconds
        self.last_sample: Sample | None = None
        self._fork: Fork[KernelCall, Answer] | None = None
        self._rehearsal: Rehearsal | None = None
        self._obstacle: str | None = None
        self._has_failed_a_rehearsal = False
        self._timeouts = 0

    @contextmanager
    def as_it_is_now(self) -> Iterator[None]:
        """Calls are made inside it. Another process does not see what changes later, such as the dtype of a module."""
        try:
            yield
        finally:
            self._end_other_processes()

    def _end_other_processes(self) -> None:
        for process in (self._fork, self._rehearsal):
            if process:
                process.end()
        self._fork = self._rehearsal = None

    def _in_a_fork(self, call: KernelCall) -> Answer:
        arguments = call.sample.arguments
        objects = [value for value in arguments.values.values() if not isinstance(value, _PLAIN)]
        objects += [parameter.structure for parameter in arguments.parameters.values()]
        if self._fork is None or self._fork.exit_code is not None or not self._fork.has(objects):
            self._end_other_processes()
            self._fork = Fork(self.caller.answer, self.seconds, objects)
        return self._fork.call(call)

    def _rehearse(self, call: KernelCall) -> None:
        self._rehearsal = self._rehearsal or Rehearsal(self.caller.afresh().answer, self.caller.device, self.seconds)
        try:
            self._rehearsal.call(call)
        except (Failure, TimeIsUp):
            self._has_failed_a_rehearsal = True
            raise
        self._obstacle = self._rehearsal.obstacle or self._obstacle

    @property
    def notes(self) -> Iterator[str]:
        if self._obstacle:
            yield f"the kernel was not isolated, so a crash would have ended the check: {self._obstacle}"
        if self._has_failed_a_rehearsal:
            yield "calls are tried in another Python first; if the kernel needs your setup, pass isolate=False"

    def _answer(self, call: KernelCall) -> Answer:
        if self.isolation is Isolation.FORK:
            return self._in_a_fork(call)
        if self.isolation is Isolation.NONE:
            return self.caller.answer(call)
        self._rehearse(call)
        with time_limit(self.seconds):
            return self.caller.answer(call)

    def answer(self, call: KernelCall) -> Answer:
        if self._timeouts >= _MOST_TIMEOUTS:
            return Answer(failure=Failure(Verdict.NOT_JUDGED, f"it was not called, after {self._timeouts} timeouts"))
        self.last_sample = call.sample
        try:
            return self._answer(call)
        except TimeIsUp:
            self._timeouts += 1
            return Answer(failure=Failure(Verdict.TIMEOUT, f"the call did not finish within {self.seconds:g} s"))
        except Failure as failure:
            return Answer(failure=failure.copy())

    def supports(self, sample: Sample) -> bool:
        """False if it raises NotImplementedError."""
        failure = self.answer(KernelCall(sample)).failure
        return failure is None or failure.verdict is not Verdict.UNSUPPORTED
