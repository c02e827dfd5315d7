"""Opens a model, whatever its format. Each format's library loads only when a model needs it."""

from __future__ import annotations

import os
import sys
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING

from ...core.errors import ANY_ERROR, UsageError, unknown
from ...core.interrupts import TimeIsUp, time_limit
from ...core.tensor import Array
from ...graphs.graph import Port
from ...graphs.model_file import ModelFile
from ...worker import modules
from ...worker.backend import ATEN, GRAPH_DEF, ONNX, TFLITE
from ..request import InAFile, InMemory, Source

if TYPE_CHECKING:
    from ...graphs.aten.file import TorchModel
    from ...inputs.for_calls.sample import Arguments

USUAL_BACKENDS = {ONNX: "onnxruntime", TFLITE: "litert", ATEN: "torch", GRAPH_DEF: "tensorflow"}
_EXTRAS = {"ai_edge_litert": "litert", "tensorflow": "tensorflow"}


@dataclass(frozen=True)
class TorchProgram:
    """A torch model, which has a graph only for one call at a time."""

    model: TorchModel
    examples: Arguments
    ports: list[Port] | None = None
    """The inputs that an exported program declares."""

    @property
    def files(self) -> list[Path]:
        return list(self.model.files)


@dataclass(frozen=True)
class Stored:
    """A model that is one graph."""

    file: ModelFile
    examples: dict[str, Array] | None = None

    @property
    def files(self) -> list[Path]:
        return list(self.file.files)


Opened = TorchProgram | Stored


def format_of(opened: Opened) -> str:
    return ATEN if isinstance(opened, TorchProgram) else opened.file.graph.semantics.format


def usual_backend(opened: Opened) -> str:
    is_on_a_gpu = isinstance(opened, TorchProgram) and opened.model.home.type == "cuda"
    return "torch-cuda" if is_on_a_gpu else USUAL_BACKENDS[format_of(opened)]


def by_signature(model: Opened) -> dict[str, Opened]:
    """A .tflite may hold several functions. Any other model is one, without a name."""
    if not isinstance(model, Stored) or format_of(model) != TFLITE:
        return {"": model}
    from ...graphs.tflite.file import TfliteFile

    assert isinstance(model.file, TfliteFile)
    return {key: Stored(file) for key, file in model.file.by_signature.items()}


def refuse_unused_lengths(lengths: Mapping[str, int], *models: Opened | None) -> None:
    if lengths and any(isinstance(one, TorchProgram) or (one and one.examples) for one in models):
        raise UsageError("--dim has no effect: the lengths are those of the example inputs")


def format_by_name(source: Source) -> str | None:
    """None for Python code, whose format shows only when it has run."""
    if isinstance(source, InMemory) or source.function:
        return None
    return {".tflite": TFLITE, ".pt2": ATEN}.get(source.path.suffix.lower(), ONNX)


def _built(path: Path, name: str, seconds: float) -> InMemory:
    from ...worker import model_files

    if not path.is_file():
        raise UsageError(f"cannot read {path}: No such file")
    file = str(path.resolve())
    os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "2")  # the file may import TensorFlow
    try:
        with time_limit(seconds):
            names = vars(model_files.imported(file))
            returned = model_files.built(file, name) if callable(names.get(name)) else None
    except TimeIsUp:
        raise UsageError(f"{path}:{name} did not finish within {seconds:g} s; see --timeout") from None
    except ANY_ERROR as error:  # the user's file can raise anything
        raise UsageError(f"{path}:{name} raises {modules.describe(error)}") from error
    if not callable(names.get(name)):
        raise unknown("function", name, [key for key, value in names.items() if callable(value)], str(path))
    if not (isinstance(returned, tuple) and len(returned) == 2 and callable(returned[0])):
        raise UsageError(f"{path}:{name} must return a module or a function, and its example inputs")
    return InMemory(*returned)


def _is_a_tensorflow_function(given: InMemory) -> bool:
    """A torch model has a torch tensor among its inputs."""
    import torch
    from torch.utils._pytree import tree_leaves

    uses_torch = isinstance(given.function, torch.nn.Module) or any(map(torch.is_tensor, tree_leaves(given.inputs)))
    return not uses_torch and "tensorflow" in sys.modules


def _of_python(given: InMemory, name: str, folder: Path, definition: tuple[Path, str] | None, seconds: float) -> Opened:
    files = [definition[0]] if definition else []
    if _is_a_tensorflow_function(given):
        from ...graphs.tensorflow import file as tensorflow_file

        return Stored(*tensorflow_file.traced(given.function, given.inputs, name, files))
    from ...graphs.aten.file import TorchModel
    from ...inputs.for_calls.sample import arguments_from
    from ...worker.torch_calls import state_of
    from ...worker.torch_devices import CPU, copied_to, device_of

    examples = arguments_from(given.function, given.inputs)
    home = device_of([*examples.tensors.values(), *state_of(given.function).values()])
    if home != CPU:  # the later calls are made from them on the CPU
        on_the_host = frozenset(name for name, values in examples.tensors.items() if values.is_cpu)
        examples = replace(examples.changed(copied_to(examples.tensors, CPU)), on_the_host=on_the_host)
    return TorchProgram(
        TorchModel(given.function, name, folder, definition, files, home=home, seconds=seconds), examples
    )


def _of_a_file(path: Path, folder: Path, is_read_here: bool) -> Opened:
    model_format = format_by_name(InAFile(path))
    if model_format == TFLITE:
        from ...graphs.tflite import file as tflite_file

        return Stored(tflite_file.load(path))
    if model_format == ATEN:
        from ...graphs.aten import exported
        from ...inputs.for_calls.sample import Arguments

        archive = exported.load(path, folder)
        return TorchProgram(archive.model, Arguments.of(archive.examples, {}), archive.ports)
    from ...graphs.onnx import file as onnx_file

    return Stored(onnx_file.load(path, folder if is_read_here else None))


def _name_of(function: object) -> str:
    return str(getattr(function, "__name__", type(function).__name__))


def opened(source: Source, folder: Path, seconds: float, is_read_here: bool = True) -> Opened:
    """`folder` is one to make, and `seconds` limits each call of the user's code.

    `is_read_here` says that the backend can read this machine's files.
    """
    try:
        if isinstance(source, InMemory):
            return _of_python(source, _name_of(source.function), folder, None, seconds)
        if source.function is None:
            return _of_a_file(source.path, folder, is_read_here)
    except ModuleNotFoundError as error:
        if error.name not in _EXTRAS:
            raise
        raise UsageError(
            f"this model needs {error.name}; opdiff doctor says how to install {_EXTRAS[error.name]}"
        ) from None
    name = f"{source.path.name}:{source.function}"
    built = _built(source.path, source.function, seconds)
    return _of_python(built, name, folder, (source.path.resolve(), source.function), seconds)
