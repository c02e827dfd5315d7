"""A model as ExecuTorch lowered it: how it goes from the converter to the backend, and how it runs there."""

from __future__ import annotations

import io
import os
import re
import sys
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, redirect_stderr
from dataclasses import asdict, dataclass
from typing import IO, Any

import numpy as np

from ..core.tensor import Array, Tensor
from ..worker import wire
from ..worker.backend import Node, Program, Unsupported, scratch
from ..worker.torch_tensors import from_torch, scalar_type, to_torch

PTE = "model.pte"
_LOG_PREFIX = re.compile(r"^\[\S+:\d+\] ", re.MULTILINE)
_LOG_BYTES = 4096  # it repeats its complaint for each element
_REASON = re.compile(r"\(\) fails AT .*\n(.+)")


@dataclass(frozen=True)
class Lowered:
    files: Mapping[str, bytes]
    """The .pte file; or the TOSA graphs and the constants that `source` names."""
    nodes: Sequence[Node]
    source: str = ""
    """ExecuTorch's runtime cannot load TOSA graphs, so a model with those is a Python function, `program`."""

    def to_bytes(self) -> bytes:
        header = {"files": list(self.files), "nodes": [*map(asdict, self.nodes)], "source": self.source}
        message = io.BytesIO()
        wire.send(message.write, header, [Tensor.of_bytes(content) for content in self.files.values()])
        return message.getvalue()

    @classmethod
    def from_bytes(cls, data: bytes) -> Lowered:
        header, contents = wire.receive(io.BytesIO(data).readinto)
        files = {name: content.array.tobytes() for name, content in zip(header["files"], contents)}
        return cls(files, [Node(**node) for node in header["nodes"]], header["source"])


def _refusal(dtype: str) -> str:
    """How the runtime says that it has no kernel for an op, or none for the dtype under test or for float8."""
    return rf"Missing operator|Unhandled dtype ({scalar_type(dtype)}|Float8\w+) for"


@contextmanager
def _with_reason(dtype: str) -> Iterator[None]:
    """The runtime raises a bare error code, and logs the reason. This puts the reason into the exception."""
    log = io.StringIO()
    try:
        with redirect_stderr(log):
            yield
    except RuntimeError as error:
        lines = _LOG_PREFIX.sub("", log.getvalue()).splitlines()
        for line in lines:
            if re.search(_refusal(dtype), line):
                raise Unsupported(line) from error
        raise RuntimeError("\n".join([*lines[:3], str(error)])) from error
    finally:
        sys.stderr.write(log.getvalue())


class PteProgram(Program):
    def __init__(self, runtime: Any, lowered: Lowered, dtype: str) -> None:
        self.placement = lowered.nodes
        self.dtype = dtype
        with _with_reason(dtype):
            self.program = runtime.load_program(lowered.files[PTE])  # it owns the bytes that the method reads
            self.method = self.program.load_method("forward")

    def run(self, inputs: Sequence[Tensor]) -> list[Tensor]:
        tensors = [to_torch(tensor) for tensor in inputs]
        with _with_reason(self.dtype):
            outputs = self.method.execute(tensors)
        return [from_torch(output) for output in outputs]


class TosaProgram(Program):
    """It runs as in Arm's own tests: the TOSA delegates on the reference model, and the rest on PyTorch."""

    def __init__(self, lowered: Lowered) -> None:
        self.files = lowered.files
        self.placement = lowered.nodes
        names: dict[str, Any] = {"__name__": __name__}  # so that a mistake in the source counts as opdiff's own
        exec(lowered.source, names)
        self.program = names["program"]

    def run(self, inputs: Sequence[Tensor]) -> list[Tensor]:
        outputs = self.program(lambda index: to_torch(inputs[index]), self._constant, self._simulated)
        return [from_torch(output) for output in outputs]

    def _constant(self, file: str, dtype: str) -> Any:
        return to_torch(Tensor(dtype, np.load(io.BytesIO(self.files[file]))))

    def _simulated(self, file: str, operands: Sequence[Any], wanted: Sequence[tuple[str, list[int]]]) -> list[Any]:
        """The model gives bfloat16 as raw bytes, and a scalar with one axis, so `wanted` has each dtype and shape."""
        import torch

        arrays = [from_torch(operand.contiguous()).array for operand in operands]
        outputs = _run_reference_model(self.files[file], arrays)
        return [
            torch.frombuffer(bytearray(output.tobytes()), dtype=getattr(torch, dtype)).reshape(shape)
            for output, (dtype, shape) in zip(outputs, wanted, strict=True)
        ]


def _run_reference_model(graph: bytes, arrays: list[Array]) -> list[Array]:
    """It prints why a graph is invalid, or undefined on these inputs. This puts that into the exception."""
    import tosa_reference_model

    with tempfile.TemporaryFile(dir=scratch()) as log:
        try:
            with _stderr_into(log), _with_empty_path():
                outputs, status = tosa_reference_model.run(graph, arrays)
            if status == tosa_reference_model.GraphStatus.TOSA_VALID:
                return list(outputs)
            failure = status.name
        except ValueError as error:
            failure = str(error)
        log.seek(0)
        printed = log.read(_LOG_BYTES).decode(errors="replace")
    sys.stderr.write(printed)
    reason = _REASON.search(printed)
    raise RuntimeError(f"{failure}: {reason[1]}" if reason else failure)


@contextmanager
def _stderr_into(file: IO[bytes]) -> Iterator[None]:
    saved = os.dup(2)
    os.dup2(file.fileno(), 2)
    try:
        yield
    finally:
        os.dup2(saved, 2)
        os.close(saved)


@contextmanager
def _with_empty_path() -> Iterator[None]:
    """On an invalid graph the model attaches gdb to its process if it finds one, which takes seconds."""
    path = os.environ.get("PATH", os.defpath)
    os.environ["PATH"] = os.devnull
    try:
        yield
    finally:
        os.environ["PATH"] = path
