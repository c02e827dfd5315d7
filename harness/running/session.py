"""One backend's workers: builds each model once, runs inputs through it, and starts afresh after a crash."""

from __future__ import annotations

import math
import threading
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from .. import dtypes
from ..planning.targets import Target
from ..verdicts import Verdict
from ..worker.backend import Node, Runtime, Spec
from ..worker.wire import Array, Header, Tensor
from .outcome import Failure, Outcome
from .process import Limits, Worker


@dataclass(frozen=True, eq=False)
class Blueprint:
    """A model in the form in which it travels: bytes, or the name of a builder with its constants."""

    dtype: str
    inputs: Sequence[Spec]
    tensors: Sequence[Tensor]
    fields: Header = field(default_factory=dict)

    @property
    def tensor_bytes(self) -> int:
        fed = sum(math.prod(spec.shape) * dtypes.numpy_dtype(spec.dtype).itemsize for spec in self.inputs)
        return fed + sum(tensor.array.nbytes for tensor in self.tensors)

    def request(self, step: str, options: Mapping[str, str]) -> Header:
        inputs = [[spec.name, spec.dtype, spec.shape] for spec in self.inputs]
        return {"do": step, "dtype": self.dtype, "inputs": inputs, "options": dict(options), **self.fields}


class Slot:
    """Keeps one worker of a runtime alive."""

    def __init__(self, runtime: type[Runtime], limits: Limits) -> None:
        self.runtime = runtime
        self.limits = limits
        self.worker: Worker | None = None
        self.versions: Mapping[str, str] = {}
        self._refusal: Failure | None = None
        self._replacing = threading.Lock()

    def ready(self) -> Worker:
        """A worker for a new build. One that could not start is not tried again."""
        if self.worker is not None and self.worker.alive and not self.worker.bloated and not self._refusal:
            return self.worker
        with self._replacing:
            if self._refusal:
                raise Failure(self._refusal.verdict, self._refusal.message)
            if self.worker is not None:
                self.worker.close()
            self.worker = Worker(self.runtime, self.limits)
        try:
            self.worker.start()
        except Failure as failure:
            self._refusal = failure
            self.worker.kill()
            raise
        self.versions = self.worker.versions
        return self.worker

    def cancel(self) -> None:
        with self._replacing:
            self._refusal = Failure(Verdict.CRASH, "the run was stopped")
            if self.worker is not None:
                self.worker.kill()


class Session:
    """Used by one thread at a time; only `cancel` may come from another."""

    def __init__(self, target: Target, limits: Limits) -> None:
        self._main = Slot(target.backend, limits)
        self._converter = Slot(target.backend.converter, limits) if target.backend.converter else None
        self._slots = [slot for slot in (self._main, self._converter) if slot]
        self._blueprint: Blueprint | None = None
        self._builds: dict[str, Worker | Failure] = {}
        self._converted: tuple[Blueprint, Blueprint | Failure] | None = None
        self._nodes: dict[str, list[Node]] = {}

    @property
    def versions(self) -> dict[str, str]:
        return {name: version for slot in self._slots for name, version in slot.versions.items()}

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
        if self._converter is None:
            return blueprint
        if self._converted is None or self._converted[0] is not blueprint:
            try:
                worker = self._converter.ready()
                worker.begin_build(blueprint.tensor_bytes)
                _, data = worker.ask(blueprint.request("convert", target.options), blueprint.tensors)
                self._converted = (blueprint, Blueprint(blueprint.dtype, blueprint.inputs, data))
            except Failure as failure:
                self._converted = (blueprint, failure)
        converted = self._converted[1]
        if isinstance(converted, Failure):
            raise Failure(converted.verdict, converted.message)
        return converted

    def cancel(self) -> None:
        for slot in self._slots:
            slot.cancel()

    def close(self) -> None:
        for slot in self._slots:
            if slot.worker is not None:
                slot.worker.close()
