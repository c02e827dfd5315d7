"""One backend's workers: builds each model once, runs inputs through it, and starts afresh after a crash."""

from __future__ import annotations

import math
import threading
import time
from collections.abc import Mapping, Sequence
from concurrent.futures import Future
from dataclasses import dataclass, field

from .. import dtypes
from ..planning.targets import Target
from ..verdicts import Verdict
from ..worker.backend import Node, Reproduction, Runtime, Spec
from ..worker.wire import Array, Header, Tensor
from .cache import Cache
from .outcome import Failure, Outcome
from .process import Limits, Worker

_RESTARTS = 3


@dataclass(frozen=True, eq=False)
class Blueprint:
    """A model in the form in which it travels: bytes, or the name of a builder with its constants."""

    dtype: str
    inputs: Sequence[Spec]
    tensors: Sequence[Tensor]
    fields: Header = field(default_factory=dict)
    other_bytes: int = 0
    """Of tensors that do not travel with it: external weights, and intermediates."""
    cache: Cache | None = None
    """For its conversions, if nothing but opdiff's own code, its tensors and the converter decide them."""
    conversions: dict[object, Future[Blueprint]] = field(default_factory=dict)
    """By converter and options. An emulator and a board thus run the very same bytes."""

    @property
    def tensor_bytes(self) -> int:
        fed = sum(math.prod(spec.shape) * dtypes.numpy_dtype(spec.dtype).itemsize for spec in self.inputs)
        return fed + self.other_bytes + sum(tensor.array.nbytes for tensor in self.tensors)

    def request(self, step: str, options: Mapping[str, str]) -> Header:
        inputs = [[spec.name, spec.dtype, spec.shape] for spec in self.inputs]
        return {"do": step, "dtype": self.dtype, "inputs": inputs, "options": dict(options), **self.fields}


class Slot:
    """Keeps one worker of a runtime alive."""

    def __init__(self, runtime: type[Runtime], limits: Limits, command: Sequence[str] = ()) -> None:
        self.runtime = runtime
        self.limits = limits
        self.command = tuple(command)
        self.worker: Worker | None = None
        self.versions: Mapping[str, str] = {}
        self._refusal: Failure | None = None
        self._has_started, self._restarts_left = False, 0
        self._replacing = threading.Lock()

    def ready(self) -> Worker:
        """A worker for a new build. One that has never started is not tried again."""
        if self.worker is not None and self.worker.alive and not self.worker.bloated and not self._refusal:
            return self.worker
        try:
            with self._replacing:
                if self._refusal:
                    raise Failure(self._refusal.verdict, self._refusal.message)
                if self.worker is not None:
                    self.worker.close()
                self.worker = None
                self.worker = Worker(self.runtime, self.limits, self.command)
            self.worker.start()
        except Failure as failure:
            if self.worker is not None:
                self.worker.kill()
            self._restarts_left -= 1
            refusal = self._refusal or self._reading_of(failure)
            self._refusal = self._refusal or (refusal if self._restarts_left <= 0 else None)
            raise Failure(refusal.verdict, refusal.message) from None
        self.versions, self._has_started, self._restarts_left = self.worker.versions, True, _RESTARTS
        return self.worker

    def _reading_of(self, failure: Failure) -> Failure:
        """A command that never worked is a missing device. One that goes missing during the run must fail it."""
        if self._has_started:
            return Failure(Verdict.CRASH, f"the worker could not be restarted: {failure.message}")
        if self.command and failure.verdict in (Verdict.CRASH, Verdict.TIMEOUT):
            return Failure(Verdict.UNAVAILABLE, f"its command gave no worker: {failure.message}")
        return failure

    def cancel(self) -> None:
        with self._replacing:
            self._refusal = Failure(Verdict.CRASH, "the run was stopped")
            if self.worker is not None:
                self.worker.kill()


class Session:
    """Used by one thread at a time; only `cancel` may come from another."""

    def __init__(self, target: Target, limits: Limits) -> None:
        named, converter = target.named, target.backend.converter
        self._main = Slot(target.backend, limits, target.command)
        self._converter = Slot(converter, limits, named.convert_command if named else ()) if converter else None
        self._slots = [slot for slot in (self._main, self._converter) if slot]
        self._blueprint: Blueprint | None = None
        self._builds: dict[str, Worker | Failure] = {}
        self._versions: dict[str, str] = {}
        self._nodes: dict[str, list[Node]] = {}

    @property
    def versions(self) -> dict[str, str]:
        """Results share it, for as long as it stays the same."""
        now = {name: version for slot in self._slots for name, version in slot.versions.items()}
        self._versions = self._versions if now == self._versions else now
        return self._versions

    def probe(self) -> Outcome:
        """Starts the workers, and says why if that fails."""
        try:
            for slot in self._slots:
                if slot.worker is None or not slot.worker.alive:
                    slot.ready()
        except Failure as failure:
            return Outcome(failure=failure)
        return Outcome(versions=self.versions)

    def run(self, target: Target, blueprint: Blueprint | Failure, inputs: Sequence[Array]) -> Outcome:
        if isinstance(blueprint, Failure) or self._blueprint is None:
            probed = self.probe()  # a missing runtime comes before any word on the model
            if probed.failure:
                return probed
            if isinstance(blueprint, Failure):
                return Outcome(versions=self.versions, failure=blueprint)
        started = time.perf_counter()
        try:
            worker = self._worker_with(target, blueprint)
            reply, outputs = worker.ask({"do": "run", "label": target.label}, [*map(Tensor.of, inputs)])
        except Failure as failure:
            bare = Failure(failure.verdict, failure.message)  # its traceback would keep the tensors alive
            return Outcome(versions=self.versions, failure=bare, seconds=time.perf_counter() - started)
        if "nodes" in reply:
            self._nodes[target.label] = [Node(**node) for node in reply["nodes"]]
        arrays = [dtypes.from_wire(output) for output in outputs]
        return Outcome(arrays, self._nodes[target.label], self.versions, seconds=time.perf_counter() - started)

    def reproduction(
        self, target: Target, blueprint: Blueprint | Failure, inputs: Sequence[Array]
    ) -> tuple[Reproduction, str]:
        """Also what the workers print while they build and run the model once more."""
        self._blueprint = None
        self.run(target, blueprint, inputs)
        log = "".join(slot.worker.settled_log() for slot in reversed(self._slots) if slot.worker)
        if isinstance(blueprint, Failure):
            return Reproduction(why_not=blueprint.message), log
        try:
            loadable, worker = self._convert(target, blueprint), self._main.ready()
            worker.begin_build(loadable.tensor_bytes)
            reply, contents = worker.ask(loadable.request("reproduce", target.options), loadable.tensors)
        except Failure as failure:
            return Reproduction(why_not=failure.message.splitlines()[0]), log
        files = {name: content.array.tobytes() for name, content in zip(reply["files"], contents)}
        return Reproduction(files, reply["code"], reply["why_not"]), log

    def _worker_with(self, target: Target, blueprint: Blueprint) -> Worker:
        if blueprint is not self._blueprint:
            self._blueprint, self._builds = blueprint, {}
        built = self._builds.get(target.label)
        if isinstance(built, Failure):
            raise Failure(built.verdict, built.message)
        if built is not None and built.alive:
            return built
        try:
            loadable = self._convert(target, blueprint)
            worker = self._main.ready()
            worker.begin_build(loadable.tensor_bytes)
            keep = [label for label, holder in self._builds.items() if holder is worker]
            worker.ask(
                {**loadable.request("build", target.options), "label": target.label, "keep": keep}, loadable.tensors
            )
        except Failure as failure:
            self._builds[target.label] = failure
            raise
        self._builds[target.label] = worker
        return worker

    def _convert(self, target: Target, blueprint: Blueprint) -> Blueprint:
        converter = target.backend.converter
        if self._converter is None or converter is None:
            return blueprint
        key = (converter, self._converter.command, *(target.options[name] for name in converter.uses))
        mine: Future[Blueprint] = Future()
        if (conversion := blueprint.conversions.setdefault(key, mine)) is mine:
            try:
                data = self._converted(self._converter, blueprint, target.options, key)
                mine.set_result(Blueprint(blueprint.dtype, blueprint.inputs, data))
            except BaseException as error:  # another backend's thread may be waiting for it
                mine.set_exception(error)
        return conversion.result()

    @staticmethod
    def _converted(slot: Slot, blueprint: Blueprint, options: Mapping[str, str], how: object) -> Sequence[Tensor]:
        worker, request = slot.ready(), blueprint.request("convert", options)
        cache = blueprint.cache if slot.runtime.__module__.startswith("opdiff.backends.") and not slot.command else None
        what = (how, worker.versions, blueprint.request("convert", {}))
        key = cache.key(what, [tensor.array for tensor in blueprint.tensors]) if cache else ""
        if cache and (entry := cache.get(key)):
            return entry[1]
        worker.begin_build(blueprint.tensor_bytes)
        _, data = worker.ask(request, blueprint.tensors)
        if cache:
            cache.put(key, {}, data)
        return data

    def cancel(self) -> None:
        for slot in self._slots:
            slot.cancel()

    def close(self) -> None:
        for slot in self._slots:
            if slot.worker is not None:
                slot.worker.close()
