"""One backend's workers: builds each model once, runs inputs through it, and starts afresh after a crash."""

from __future__ import annotations

import math
import threading
import time
from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import Future
from contextlib import contextmanager
from dataclasses import dataclass, field, replace

from ..core import dtypes
from ..core.hardware import CPU_NAME, FEATURES
from ..core.outcome import Failure, Outcome
from ..core.placement import PlacedNode
from ..core.tensor import Array, Tensor
from ..core.text import shortened
from ..core.verdicts import Verdict
from .backend import Converter, Reproduction, Runtime, Spec
from .cache import Cache
from .process import Limits, Worker
from .target import Target
from .wire import Header, Message

_RESTARTS = 3
_EXPORTER = ("exporter",)
"""The key of the exporter's slot."""


@dataclass(frozen=True, eq=False)
class Blueprint:
    """A model in the form in which it travels: bytes, or the name of a builder with its constants."""

    dtype: str
    inputs: Sequence[Spec]
    tensors: Sequence[Tensor]
    fields: Header = field(default_factory=dict)
    other_bytes: int = 0
    """The size of the tensors that do not travel with it: external weights, and intermediates."""
    cache: Cache | None = None
    """The cache for its conversions, if nothing but opdiff's own code, its tensors and the converter decide them."""
    conversions: dict[object, Future[Blueprint]] = field(default_factory=dict)
    """Its conversions, by converter and options. An emulator and a board thus run the very same bytes."""
    exporter: type[Converter] | None = None
    """What must first make an ONNX model of it."""
    is_converted: bool = False
    """Whether it is already what a backend's converter would make."""

    @property
    def tensor_bytes(self) -> int:
        fed = sum(math.prod(spec.shape) * dtypes.numpy_dtype(spec.dtype).itemsize for spec in self.inputs)
        return fed + self.other_bytes + sum(tensor.array.nbytes for tensor in self.tensors)

    def request(self, step: str, options: Mapping[str, str]) -> Header:
        inputs = [[spec.name, spec.dtype, spec.shape] for spec in self.inputs]
        return {"do": step, "dtype": self.dtype, "inputs": inputs, "options": dict(options), **self.fields}

    def send(self, worker: Worker, step: str, options: Mapping[str, str], **fields: object) -> Message:
        """Asks the worker to convert, build or reproduce the model, and returns its reply."""
        return worker.ask_about_a_model({**self.request(step, options), **fields}, self.tensors, self.tensor_bytes)


class WorkerSlot:
    """Keeps one worker of a runtime alive."""

    def __init__(
        self, runtime: type[Runtime], limits: Limits, command: Sequence[str], options: Mapping[str, str]
    ) -> None:
        self.runtime = runtime
        self.options = options
        self.limits = limits
        self.command = tuple(command)
        self.worker: Worker | None = None
        self.versions: Mapping[str, str] = {}
        self._refusal: Failure | None = None
        self._has_started = False
        self._restarts_left = 0
        self._replacing = threading.Lock()

    def ready(self) -> Worker:
        """A worker for a new build. One that has never started is not tried again."""
        if self.worker is not None and self.worker.alive and not self.worker.bloated and not self._refusal:
            return self.worker
        try:
            with self._replacing:
                if self._refusal:
                    raise self._refusal.copy()
                if self.worker is not None:
                    self.worker.close()
                self.worker = None
                self.worker = Worker(self.runtime, self.limits, self.command)
            self.worker.start(self.options)
        except Failure as failure:
            if self.worker is not None:
                self.worker.kill()
            self._restarts_left -= 1
            refusal = self._refusal or self._start_failure(failure)
            if self._restarts_left <= 0:
                self._refusal = self._refusal or refusal
            raise refusal.copy() from None
        self.versions = self.worker.versions
        self._has_started = True
        self._restarts_left = _RESTARTS
        return self.worker

    def _start_failure(self, failure: Failure) -> Failure:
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


def _conversion_key(target: Target) -> Hashable:
    """Targets that agree on it share one conversion."""
    converter = target.converter
    assert converter is not None
    return (converter, tuple(target.convert_command), *(target.options[name] for name in converter.uses))


@dataclass
class _Build:
    """What one option set has done with the current blueprint."""

    worker: Worker | None = None
    failure: Failure | None = None
    nodes: Sequence[PlacedNode] = ()
    has_run: bool = False
    tried_other_inputs: bool = False


class Session:
    """One backend's workers, one for each option set, since a runtime may keep an option for the life of its process.

    It is used by one thread at a time; only `cancel` may come from another.
    """

    def __init__(self, limits: Limits) -> None:
        self.limits = limits
        self._slots: dict[Hashable, WorkerSlot] = {}
        self._adding = threading.Lock()
        self._cancelled = False
        self._blueprint: Blueprint | None = None
        self._builds: dict[str, _Build] = {}
        self._versions: dict[str, dict[str, str]] = {}

    def _slot(self, key: Hashable, runtime: type[Runtime], command: Sequence[str], target: Target) -> WorkerSlot:
        with self._adding:
            if key not in self._slots:
                self._slots[key] = WorkerSlot(runtime, self.limits, command, target.options)
                if self._cancelled:
                    self._slots[key].cancel()
            return self._slots[key]

    def _main(self, target: Target) -> WorkerSlot:
        return self._slot(target.label, target.backend, target.command, target)

    def _slots_of(self, target: Target) -> list[WorkerSlot]:
        """The backend's slot, and its converter's if it has one."""
        converter = target.converter
        if converter is None:
            return [self._main(target)]
        return [self._main(target), self._slot(_conversion_key(target), converter, target.convert_command, target)]

    def _versions_of(self, target: Target) -> dict[str, str]:
        """Results share the dictionary, for as long as it stays the same."""
        main, *converters = self._slots_of(target)
        now = {**main.versions, **target.declared_versions}
        for converter in converters:  # the CPU on which a model is converted does not run it
            now |= {name: version for name, version in converter.versions.items() if name not in (CPU_NAME, FEATURES)}
        if now != self._versions.get(target.label):
            self._versions[target.label] = now
        return self._versions[target.label]

    def probe(self, target: Target) -> Outcome:
        """Starts the workers, and says why if that fails."""
        try:
            for slot in self._slots_of(target):
                if slot.worker is None or not slot.worker.alive:
                    slot.ready()
        except Failure as failure:
            return Outcome(failure=failure)
        return Outcome(versions=self._versions_of(target))

    def run(
        self,
        target: Target,
        blueprint: Blueprint | Failure,
        inputs: Sequence[Array],
        other_inputs: Iterable[Sequence[Array]] = (),
        tries_layouts: bool = False,
    ) -> Outcome:
        """`other_inputs` are tried if the backend refuses these: a graph that runs on any input is supported."""
        if isinstance(blueprint, Failure) or target.label not in self._versions:
            probed = self.probe(target)  # a missing runtime comes before any word on the model
            if probed.failure:
                return probed
            if isinstance(blueprint, Failure):
                return replace(probed, failure=blueprint)
        started = time.perf_counter()
        outcome = self._attempt(target, blueprint, inputs, tries_layouts)
        refusal = outcome.failure
        if refusal and refusal.verdict.is_inconclusive and self._runs_at_all(target, blueprint, other_inputs):
            message = f"the backend refused these inputs, though it runs the same graph on others: {refusal.message}"
            outcome = Outcome(failure=Failure(Verdict.ERROR, message))
        outcome = replace(outcome, versions=self._versions_of(target), seconds=time.perf_counter() - started)
        return self._with_the_export(outcome, target, blueprint) if blueprint.exporter else outcome

    def _with_the_export(self, outcome: Outcome, target: Target, blueprint: Blueprint) -> Outcome:
        """A known issue may be the exporter's, so its versions count too."""
        assert blueprint.exporter is not None
        slot = self._slot(_EXPORTER, blueprint.exporter, (), target)
        try:
            if not slot.versions:  # another backend's exporter may have made every model so far
                slot.ready()
            exported = self._exported(target, blueprint).tensors[0].array.tobytes()
        except Failure:
            exported = b""
        return replace(outcome, exported=exported, versions={**slot.versions, **outcome.versions})

    def _attempt(
        self, target: Target, blueprint: Blueprint, inputs: Sequence[Array], tries_layouts: bool = False
    ) -> Outcome:
        if blueprint is not self._blueprint:
            self._blueprint, self._builds = blueprint, {}
        build = self._builds.setdefault(target.label, _Build())
        try:
            worker = self._worker_with(target, blueprint, build)
            request = {"do": "run", "label": target.label, "layouts": tries_layouts}
            reply, outputs = worker.ask(request, [*map(Tensor.of, inputs)])
        except Failure as failure:
            return Outcome(failure=failure.copy())
        build.has_run = True
        if "nodes" in reply:
            build.nodes = [PlacedNode(**node) for node in reply["nodes"]]
        arrays, layouts = [dtypes.from_wire(output) for output in outputs], reply.get("layouts", ())
        count = len(arrays) // (1 + len(layouts))
        others = {name: arrays[place * count : (place + 1) * count] for place, name in enumerate(layouts, 1)}
        return Outcome(arrays[:count], build.nodes, in_other_layouts=others)

    def _runs_at_all(self, target: Target, blueprint: Blueprint, other_inputs: Iterable[Sequence[Array]]) -> bool:
        """Whether the graph runs on any input class, whichever of its checks were selected and in whatever order."""
        build = self._builds[target.label]
        if build.has_run or build.failure or build.tried_other_inputs:
            return build.has_run
        build.tried_other_inputs = True
        return any(self._attempt(target, blueprint, inputs).failure is None for inputs in other_inputs)

    def reproduction(
        self, target: Target, blueprint: Blueprint | Failure, inputs: Sequence[Array]
    ) -> tuple[Reproduction, str]:
        """Also what the workers print while they build and run the model once more."""
        self._blueprint = None
        self.run(target, blueprint, inputs)
        log = "".join(slot.worker.log() for slot in reversed(self._slots_of(target)) if slot.worker)
        if isinstance(blueprint, Failure):
            return Reproduction(why_not=blueprint.message), log
        try:
            loadable = self._convert(target, blueprint)
            reply, contents = loadable.send(self._main(target).ready(), "reproduce", target.options)
        except Failure as failure:
            return Reproduction(why_not=shortened(failure.message, 300)), log
        files = {name: content.array.tobytes() for name, content in zip(reply["files"], contents)}
        return Reproduction(files, reply["code"], reply["why_not"]), log

    def _worker_with(self, target: Target, blueprint: Blueprint, build: _Build) -> Worker:
        if build.failure:
            raise build.failure.copy()
        if build.worker is not None and build.worker.alive:
            return build.worker
        try:
            loadable = self._convert(target, blueprint)
            worker = self._main(target).ready()
            loadable.send(worker, "build", target.options, label=target.label, keep=False)
        except Failure as failure:
            build.failure = failure.copy()
            raise
        build.worker = worker
        return worker

    def _exported(self, target: Target, blueprint: Blueprint) -> Blueprint:
        if blueprint.exporter is None:
            return blueprint
        slot = self._slot(_EXPORTER, blueprint.exporter, (), target)
        opset = dict(target.chosen).get("opset", "").removesuffix("+")  # by default the exporter's own
        return self._converted_once(slot, blueprint, {"opset": opset}, (_EXPORTER, opset))

    def _convert(self, target: Target, blueprint: Blueprint) -> Blueprint:
        blueprint = self._exported(target, blueprint)
        if target.converter is None or blueprint.is_converted:
            return blueprint
        key = _conversion_key(target)
        return self._converted_once(self._slots[key], blueprint, target.options, key)

    def _converted_once(
        self, slot: WorkerSlot, blueprint: Blueprint, options: Mapping[str, str], key: Hashable
    ) -> Blueprint:
        """The first thread to ask converts it, and the others wait for that result."""
        claim: Future[Blueprint] = Future()
        conversion = blueprint.conversions.setdefault(key, claim)
        if conversion is claim:
            try:
                tensors = self._converted(slot, blueprint, options, key)
                claim.set_result(Blueprint(blueprint.dtype, blueprint.inputs, tensors))
            except BaseException as error:  # another backend's thread may be waiting for it
                claim.set_exception(error)
        return conversion.result()

    @staticmethod
    def _converted(
        slot: WorkerSlot, blueprint: Blueprint, options: Mapping[str, str], conversion_key: Hashable
    ) -> Sequence[Tensor]:
        worker = slot.ready()
        is_bundled = slot.runtime.__module__.startswith("opdiff.backends.")
        cache = blueprint.cache if is_bundled and not slot.command else None
        description = (conversion_key, worker.versions, blueprint.request("convert", {}))
        key = cache.key(description, [tensor.array for tensor in blueprint.tensors]) if cache else ""
        if cache and (entry := cache.get(key)):
            return entry[1]
        _, data = blueprint.send(worker, "convert", options)
        if cache:
            cache.put(key, {}, data)
        return data

    def cancel(self) -> None:
        with self._adding:
            self._cancelled = True
            for slot in self._slots.values():
                slot.cancel()

    def close(self) -> None:
        for slot in self._slots.values():
            if slot.worker is not None:
                slot.worker.close()


@contextmanager
def stopping(session: Session) -> Iterator[Session]:
    """Ends the session's workers afterwards, without waiting for what they do."""
    try:
        yield session
    finally:
        session.cancel()
        session.close()
