"""A torch model as it reaches a worker: the user's own with its calls, or the source of a part of it."""

from __future__ import annotations

import json
import pickle
import sys
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, ClassVar, NamedTuple, cast

import torch
from torch import Tensor
from torch.utils._python_dispatch import _disable_current_modes

from .backend import Model
from .model_files import built
from .torch_calls import (
    Function,
    Functional,
    ModelCall,
    attributes_restored,
    model_outputs,
    module_of,
    real_view,
    sharing_memory,
    state_of,
)
from .torch_devices import Move, tensors_in

Compile = Callable[[Function], Function]
Flat = Callable[..., tuple[Tensor, ...]]
"""A model as a function of its input tensors alone."""


def defined_by(source: str, filename: str, device: str) -> dict[str, Any]:
    """The names that opdiff's own generated source defines."""
    names: dict[str, Any] = {"DEVICE": device}
    exec(compile(source, filename, "exec"), names)
    return names


class Exported(torch.nn.Module):
    """An exported program, as opdiff's own source for its graph, with its weights."""

    FILENAME = "<exported>"

    def __init__(self, source: str) -> None:
        super().__init__()
        self.source = source
        self.training = False
        self.define("cpu")

    def define(self, device: str) -> None:
        self.run = defined_by(self.source, self.FILENAME, device)["forward"]

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "run": None}

    def forward(self, *inputs: Any) -> Any:
        return self.run(self, *inputs)


class SavedWeight(NamedTuple):
    """A view of the memory in one of the parent's scratch files."""

    file: str
    dtype: str
    shape: list[int]
    strides: list[int]
    offset: int

    def read(self, folder: Path) -> Tensor:
        path, dtype = folder / self.file, getattr(torch, self.dtype)
        memory = torch.from_file(str(path), shared=False, size=path.stat().st_size // dtype.itemsize, dtype=dtype)
        return memory.as_strided(self.shape, self.strides, self.offset)


class PartOfAModel:
    is_whole = False

    def __init__(self, described: Mapping[str, Any], folder: Path, device: str) -> None:
        self.source: str = described["source"]
        self.weights: list[Tensor] = [SavedWeight(*one).read(folder).to(device) for one in described["weights"]]
        self._defined = defined_by(self.source, "<part>", device)

    def plain(self) -> Flat:
        return self.compiled(lambda function: function)

    def compiled(self, compile_: Compile) -> Flat:
        if _History.latest:  # compiling resets the compiler
            _History.latest.runnable = None
        model = compile_(self._defined["model"])
        return lambda *inputs: self._defined["call"](model, *inputs, *self.weights)

    def exportable(self, inputs: Sequence[Tensor]) -> tuple[torch.nn.Module, tuple[Tensor, ...]]:
        plain = self.plain()
        call = ModelCall(tuple(inputs), {}, tuple(map(str, range(len(inputs)))))
        return Functional(lambda *tensors: plain(*map(torch.clone, tensors)), call), tuple(inputs)


@dataclass
class _History:
    """A user's model, and the calls that its compiled form has had. The next build may go on from here."""

    described: Mapping[str, Any]
    model: Function
    runnable: Function | None = None
    calls: list[str] = field(default_factory=list)
    latest: ClassVar[_History | None] = None


def _model(described: Mapping[str, Any], folder: Path, device: str) -> Function:
    if "pickle" in described:
        sys.path += described["path"]
        model = pickle.loads((folder / described["pickle"]).read_bytes())
    else:
        model = built(described["file"], described["name"])[0]
    state = state_of(model)
    for name, saved in described["state"].items():
        state[name].detach().copy_(SavedWeight(*saved).read(folder))
    if device != described["home"]:
        module_of(model).to(device)
    for module in module_of(model).modules():
        if isinstance(module, torch.nn.TransformerEncoder):  # on nested tensors it gives zeros for the padding
            module.use_nested_tensor = False
    if isinstance(model, Exported):
        model.define(device)
    return cast(Function, model)


class WholeModel:
    """Its calls come from files, since strides, shared memory and Python's values do not travel with tensors."""

    is_whole = True

    def __init__(self, described: Mapping[str, Any], folder: Path, device: str) -> None:
        self.described = described
        self.folder = folder
        home = described["model"]["home"]
        self.device = home if torch.device(home).type == device else device
        *self.earlier, self.last = described["calls"]
        history = _History.latest
        if history is None or history.described != described["model"]:
            history = _History(described["model"], _model(described["model"], folder, self.device))
        self.history = _History.latest = history
        if described["has_loose_tensors"]:
            self._outputs(self._moving_what_it_reads, self.last)

    def _moving_what_it_reads(self, *positional: Any, **keywords: Any) -> Any:
        move = Move(torch.device(self.device))
        move.leave(tensors_in((positional, keywords)))
        with move:
            return self.history.model(*positional, **keywords)

    def call(self, file: str) -> ModelCall:
        call: ModelCall = torch.load(self.folder / file, map_location=self.device, weights_only=False)
        return call.to(torch.empty(0, device=self.device).device)

    def _outputs(self, runnable: Function, file: str) -> tuple[Tensor, ...]:
        """It leaves the model as it was. A dispatch mode that lists what runs sees only the model's own calls."""
        model = self.history.model
        with _disable_current_modes():
            call = self.call(file)
            tensors = call.tensors | state_of(model)
            before = {name: tensors[name].detach().clone() for name in (*call.names, *call.changed)}
        try:
            with attributes_restored(model):
                outputs = model_outputs(runnable, model, call)
            with _disable_current_modes():
                left_alone = [name for name in call.names if name not in call.changed]
                for name in left_alone:
                    if not torch.allclose(tensors[name], before[name], rtol=0, atol=0, equal_nan=True):
                        raise RuntimeError(f"it changes the argument {name}, which the model's own code leaves alone")
                for label, name in sorted(sharing_memory(outputs, call.tensors) - call.shared):
                    raise RuntimeError(
                        f"{label} lies in the memory of the argument {name}, and in eager mode it does not"
                    )
                return tuple(real_view(output).detach().clone() for output in outputs.values())
        finally:
            with _disable_current_modes():
                for name in before.keys() - set(call.names):
                    if tensors[name].shape == before[name].shape:
                        tensors[name].detach().copy_(before[name])
                    else:
                        tensors[name].data = before[name]

    def plain(self) -> Flat:
        return lambda *_: self._outputs(self.history.model, self.last)

    def compiled(self, compile_: Compile) -> Flat:
        """The first run makes the earlier calls too, unless the compiled model has had just those."""
        history = self.history
        if history.runnable is None or history.calls not in (self.earlier, [*self.earlier, self.last]):
            history.runnable, history.calls = compile_(history.model), []
        runnable = history.runnable

        def run(*_: Tensor) -> tuple[Tensor, ...]:
            for file in self.earlier[len(history.calls) :]:
                self._outputs(runnable, file)
            history.calls = [*self.earlier, self.last]
            return self._outputs(runnable, self.last)

        return run

    def exportable(self, inputs: Sequence[Tensor]) -> tuple[torch.nn.Module, tuple[Tensor, ...]]:
        call = self.call(self.last)
        return Functional(self.history.model, call), tuple(tensor.contiguous() for tensor in call.tensors.values())


Loaded = PartOfAModel | WholeModel


def load(model: Model, device: str = "cpu") -> Loaded:
    described = json.loads(model.data)
    kind = PartOfAModel if "source" in described else WholeModel
    return kind(described, Path(model.folder), device)
