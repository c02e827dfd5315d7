"""Runs a program with TOSA delegates as Arm's own tests do: those on the reference model, and the rest on PyTorch."""

from __future__ import annotations

import io
import os
import re
import sys
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from operator import attrgetter
from typing import IO, Any

import numpy as np

from ..core.tensor import Array, Tensor
from ..worker.backend import Node, Program, scratch
from ..worker.torch_tensors import from_torch, to_torch
from . import _scripts
from ._executorch_lowered import Lowered, LoweredStep

_OWN_FUNCTIONS = {"input": "input", "constant": "constant", "tosa": "tosa", "getitem": "operator.getitem"}
_LOG_BYTES = 4096  # it repeats its complaint for each element
_REASON = re.compile(r"\(\) fails AT .*\n(.+)")


def _decoded(argument: Any, results: Mapping[str, Any]) -> Any:
    import torch

    if isinstance(argument, (list, tuple)):
        return [_decoded(item, results) for item in argument]
    if isinstance(argument, dict):
        return results[argument["step"]] if "step" in argument else getattr(torch, argument["torch"])
    return argument


class TosaProgram(Program):
    def __init__(self, lowered: Lowered) -> None:
        self.lowered = lowered

    def run(self, inputs: Sequence[Tensor]) -> list[Tensor]:
        results: dict[str, Any] = {}
        *steps, output = self.lowered.steps
        for step in steps:
            results[step.name] = self._result_of(step, inputs, results)
        return [from_torch(tensor) for tensor in _decoded(output.args, results)]

    def _result_of(self, step: LoweredStep, inputs: Sequence[Tensor], results: Mapping[str, Any]) -> Any:
        import torch

        args = _decoded(step.args, results)
        match step.op:
            case "input":
                return to_torch(inputs[args[0]])
            case "constant":
                file, dtype = args
                return to_torch(Tensor(dtype, np.load(io.BytesIO(self.lowered.files[file]))))
            case "tosa":
                file, operands, wanted = args
                return _simulated(self.lowered.files[file], operands, wanted)
            case "getitem":
                return args[0][args[1]]
        keywords = {key: _decoded(value, results) for key, value in step.kwargs.items()}
        return attrgetter(step.op)(torch.ops)(*args, **keywords)

    def nodes(self, inputs: Sequence[Tensor]) -> list[Node]:
        return list(self.lowered.nodes)


def _simulated(graph: bytes, operands: Sequence[Any], wanted: Sequence[tuple[str, list[int]]]) -> list[Any]:
    """The model gives bfloat16 as raw bytes, and a scalar with one axis, so `wanted` has each dtype and shape."""
    import torch

    outputs = _run_reference_model(graph, [from_torch(operand.contiguous()).array for operand in operands])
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


def script(steps: Sequence[LoweredStep]) -> str:
    """The same steps as the source of a reproduction."""
    *calls, output = steps
    return _scripts.TOSA.format(calls="\n".join(f"    {_line(step)}" for step in calls), outputs=_source(output.args))


def _line(step: LoweredStep) -> str:
    function = _OWN_FUNCTIONS.get(step.op, f"torch.ops.{step.op}")
    keywords = [f"{key}={_source(value)}" for key, value in step.kwargs.items()]
    return f"{step.name} = {function}({', '.join([*map(_source, step.args), *keywords])})"


def _source(argument: Any) -> str:
    if isinstance(argument, list):
        return f"[{', '.join(map(_source, argument))}]"
    if isinstance(argument, dict):
        return str(argument["step"]) if "step" in argument else f"torch.{argument['torch']}"
    return repr(argument)
