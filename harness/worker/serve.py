"""A worker's life: load one runtime, then answer the parent's requests until it goes away."""

from __future__ import annotations

import faulthandler
import itertools
import math
import os
import pickle
import select
import shutil
import signal
import sys
import tempfile
import threading
import traceback
import zlib
from collections.abc import Mapping, Sequence
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any, NoReturn

from ..core import hardware
from ..core.tensor import Tensor
from . import modules, wire
from .backend import ATEN, ChangedInput, Model, Program, Spec, Unavailable, Unsupported
from .wire import Header, Message


class Server:
    """One method for each kind of request."""

    def __init__(self) -> None:
        self.runtime: Any = None
        self.programs: dict[str, Program] = {}
        self.described: set[str] = set()
        self.held: dict[str, Tensor] = {}

    def start(self, request: Header, tensors: list[Tensor]) -> Message:
        runtime_class = getattr(modules.load(request["source"]), request["class"])
        try:
            self.runtime = runtime_class()
            device = self.runtime.open_device(request["options"])
        except ModuleNotFoundError as error:
            raise Unavailable(f"{error.name or error} is not installed") from error
        except (ImportError, OSError) as error:
            raise Unavailable(f"the runtime does not load: {error}") from error
        return {"versions": self.runtime.versions() | device, "cpu": hardware.cpu_description()}, ()

    def convert(self, request: Header, tensors: list[Tensor]) -> Message:
        return {}, [Tensor.of_bytes(self.runtime.convert(_model(request, tensors), request["options"]))]

    def build(self, request: Header, tensors: list[Tensor]) -> Message:
        """Each program has a label. The earlier ones are closed first, unless the request says to `keep` them."""
        while self.programs and not request["keep"]:
            self.programs.popitem()[1].close()
        self.described &= self.programs.keys()
        model, here = _model(request, tensors), os.getcwd()
        os.chdir(model.folder if model.folder and model.format != ATEN else here)
        try:
            self.programs[request["label"]] = self.runtime.build(model, request["options"])
        finally:
            os.chdir(here)
        return {}, ()

    def reproduce(self, request: Header, tensors: list[Tensor]) -> Message:
        made = self.runtime.reproduction(_model(request, tensors), request["options"])
        contents = [Tensor.of_bytes(content) for content in made.files.values()]
        return {"files": list(made.files), "code": made.code, "why_not": made.why_not}, contents

    def _outputs(self, label: str, inputs: list[Tensor]) -> Message:
        program = self.programs[label]
        outputs = program.run(inputs)
        if not all(isinstance(output, Tensor) for output in outputs):
            raise TypeError("Program.run must return a list of Tensor")
        if label in self.described:
            return {}, outputs
        nodes = [asdict(node) for node in program.nodes(inputs)]
        self.described.add(label)
        return {"nodes": nodes}, outputs

    def run(self, request: Header, tensors: list[Tensor]) -> Message:
        """The outputs in each of the reply's `layouts` follow the usual ones, if they are not the same."""
        before = _checksums(tensors)
        reply, outputs = self._outputs(request["label"], tensors)
        for place, checksum in enumerate(_checksums(tensors)):
            if checksum != before[place]:
                raise ChangedInput(place)
        if not request.get("layouts"):
            return reply, outputs
        by_layout = self.programs[request["label"]].in_other_layouts(tensors)
        usual = _checksums(outputs) if by_layout else []
        others = {name: some for name, some in by_layout.items() if _checksums(some) != usual}
        return {**reply, "layouts": list(others)}, [*outputs, *itertools.chain(*others.values())]

    def chain(self, request: Header, tensors: list[Tensor]) -> Message:
        """A run that takes inputs from earlier runs and holds outputs for later ones."""
        sent = iter(tensors)
        inputs = [self.held[name] if name else next(sent) for name in request["held"]]
        reply, outputs = self._outputs(request["label"], inputs)
        self.held.update({name: outputs[index] for index, name in request["hold"]})
        wanted = outputs[request["send"]]
        return reply, [replace(wanted, array=wanted.array[:, -request["rows"] :])]


def _checksums(tensors: Sequence[Tensor]) -> list[int]:
    return [zlib.crc32(wire.bytes_of(tensor.array)) for tensor in tensors]


def _calibration(tensors: list[Tensor], frames: int, inputs: int) -> list[list[Tensor]]:
    """The frames are a request's last tensors, and each has one tensor for each input."""
    first = len(tensors) - frames * inputs
    return [tensors[first + frame * inputs : first + (frame + 1) * inputs] for frame in range(frames)]


def _model(request: Header, tensors: list[Tensor]) -> Model:
    specs = {name: Spec(name, dtype, tuple(shape)) for name, dtype, shape in request["inputs"]}
    model = Model(
        request["dtype"],
        list(specs.values()),
        folder=request.get("folder", ""),
        calibration=_calibration(tensors, request.get("frames", 0), len(specs)),
        format=request.get("format", ""),
    )
    if "pickled_for" in request:
        pickled, *constants = tensors
        given: dict[str, Spec | Tensor] = {**specs, **dict(zip(request["constants"], constants))}
        operands = [given[name] for name in request["pickled_for"]]
        return replace(model, builder=pickle.loads(pickled.array.tobytes()), operands=operands, is_borrowed=True)
    if "builder" in request:
        return _with_case_builder(model, request, {**specs, **dict(zip(request["constants"], tensors))})
    return replace(model, data=tensors[0].array.tobytes())


def _with_case_builder(model: Model, request: Header, given: Mapping[str, Spec | Tensor]) -> Model:
    # Only the formats that are Python functions need opdiff's cases in the worker.
    from ..ops.case import Case, keywords_for

    source, op, variant_name, format_name = request["builder"]
    case = next(c for c in vars(modules.load(source)).values() if isinstance(c, Case) and c.name == op)
    variant = case.variant(variant_name)
    builder = case.builder(format_name, variant)
    assert builder is not None
    operands = [given.get(name) for name in variant.operands]
    return replace(model, builder=builder, operands=operands, attributes=keywords_for(builder, variant, model.dtype))


class Watch(threading.Thread):
    """Ends a worker whose parent has gone: one that hangs never reads the end of its requests.

    A worker that a command started may be on another machine, where the parent can neither see its memory nor remove
    its files. It is `alone`, and does both itself.
    """

    def __init__(self, requests: int, alone: bool) -> None:
        super().__init__(daemon=True)
        self.requests = requests
        self.scratch = tempfile.mkdtemp(prefix="opdiff-") if alone else ""
        self.limit = math.inf
        if alone:
            os.environ["OPDIFF_SCRATCH"] = self.scratch

    @staticmethod
    def resident() -> int:
        statm = Path("/proc/self/statm")
        return int(statm.read_text().split()[1]) * os.sysconf("SC_PAGE_SIZE") if statm.exists() else 0

    def run(self) -> None:
        hang_up = select.poll()
        hang_up.register(self.requests, select.POLLHUP | getattr(select, "POLLRDHUP", 0))
        while not hang_up.poll(50 if self.scratch else None):
            if self.resident() > self.limit:
                print("ran out of memory", file=sys.stderr, flush=True)
                break
        self.end()

    def end(self) -> NoReturn:
        if self.scratch:
            shutil.rmtree(self.scratch, ignore_errors=True)
        if os.getpgrp() == os.getpid():
            os.killpg(0, signal.SIGKILL)  # and its compilers with it
        os._exit(1)


def main(alone: bool = False) -> None:
    # Native code prints to descriptor 1 and may read 0, so the messages move to descriptors of their own.
    requests, replies = open(os.dup(0), "rb", buffering=0), open(os.dup(1), "wb", buffering=0)  # noqa: SIM115
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(2, 1)
    faulthandler.enable(all_threads=False)
    watch = Watch(requests.fileno(), alone)
    watch.start()
    replies.write(wire.GREETING)
    server = Server()
    while True:
        try:
            request, tensors = wire.receive(requests.readinto)
        except EOFError:
            watch.end()
        if alone and "memory" in request:
            watch.limit = watch.resident() + request["memory"]
        try:
            reply, outputs = getattr(server, request["do"])(request, tensors)
        except Unavailable as error:
            reply, outputs = {"failure": "unavailable", "message": str(error)}, ()
        except Unsupported as error:
            reply, outputs = {"failure": "unsupported", "message": str(error)}, ()
        except ChangedInput as error:
            reply, outputs = {"failure": "mismatch", "message": str(error)}, ()
        except MemoryError as error:
            reply, outputs = {"failure": "crash", "message": f"ran out of memory: {modules.describe(error)}"}, ()
        except Exception as error:  # the worker's border
            traceback.print_exc()
            own_fault = modules.is_own_fault(error)
            reply, outputs = {"failure": "error", "message": modules.describe(error), "own_fault": own_fault}, ()
        wire.send(replies.write, reply, outputs)


if __name__ == "__main__":
    main()
