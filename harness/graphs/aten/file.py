"""A user's torch model, recorded on one call."""

from __future__ import annotations

import copy
import json
import pickle
import re
import sys
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ...core.errors import ANY_ERROR, UsageError
from ...core.interrupts import TimeIsUp, time_limit
from ...core.model_details import Origin
from ...core.outcome import Failure
from ...core.tensor import Array
from ...core.text import listed
from ...worker import fork, modules
from ...worker.backend import ATEN
from ...worker.pickling import Pickler
from ...worker.returned import Leaf, leaves_of
from ...worker.torch_calls import (
    Function,
    ModelCall,
    attributes_restored,
    bytes_of,
    changed_label,
    model_outputs,
    module_of,
    real_view,
    sharing_memory,
    state_of,
)
from ...worker.torch_devices import CPU, Move
from ...worker.torch_models import Exported, SavedWeight
from ...worker.torch_tensors import dtype_name
from ..model_file import Executable, ModelFile, Part
from .arrays import as_array
from .graphing import graph_of
from .origins import Locator
from .program import Program, RecordingFault, Untraceable
from .recording import record_as_run
from .source import source_of

_REHEARSAL_SECONDS = 10.0


class CallRejected(UsageError):
    """The model's own code raises an exception on a call."""


class CallLost(UsageError):
    """The model's own code crashes or hangs on a call."""


@dataclass(frozen=True)
class Recording:
    program: Program
    call: ModelCall
    """The call, with the names of what it changes."""
    returned: Sequence[Leaf]


@dataclass(eq=False)
class TorchModel:
    function: Function
    name: str
    folder: Path
    """Holds what a worker reads. It is made when the first file is written."""
    definition: tuple[Path, str] | None = None
    """The file and the name of the function that builds it. Without one, a worker gets a pickle of it."""
    files: Sequence[Path] = ()
    origins: Mapping[tuple[str, int], Origin] = field(default_factory=dict)
    """For a model whose source opdiff wrote, the origin of each line."""
    home: torch.device = CPU
    """The device on which the user has it."""
    seconds: float = 0.0
    """The time limit for one recording; 0 is none."""
    move: Move | None = None
    """It takes the model to the backend's device for each recording, if that is another."""
    has_loose_tensors: bool = False
    """Whether a tensor had to be moved that is no parameter or buffer."""
    changed_attributes: set[str] = field(default_factory=set)
    """The Python numbers that a call has changed. Each call starts from their first values."""
    lost_calls: list[str] = field(default_factory=list)
    """What became of each call that opdiff made up, and on which the model crashed or hung."""
    _ends_in_a_fork: bool = True
    _saved: dict[int, tuple[str, object]] = field(default_factory=dict)

    @property
    def in_training_mode(self) -> list[str]:
        """The paths of the modules that are in training mode, and behave otherwise in it."""
        kinds = (torch.nn.modules.dropout._DropoutNd, torch.nn.modules.batchnorm._BatchNorm)
        training = {path: one for path, one in module_of(self.function).named_modules() if one.training}
        return [
            path or "the model"
            for path, one in training.items()
            if isinstance(one, kinds) and getattr(one, "p", None) != 0
        ]

    @property
    def device(self) -> torch.device:
        """Where it is recorded."""
        return self.move.device if self.move else self.home

    def record_on(self, device_type: str) -> None:
        """Autocast and the model's own branches depend on the device, so it is recorded where the backend runs it."""
        if device_type != self.home.type and torch.get_device_module(device_type).is_available():
            self.move = Move(torch.empty(0, device=device_type).device)
            if isinstance(self.function, Exported):
                self.function.define(device_type)

    def _new_file(self, key: int, kept_alive: object) -> Path:
        self.folder.mkdir(exist_ok=True)
        self._saved[key] = str(len(self._saved)), kept_alive
        return self.folder / self._saved[key][0]

    def saved_call(self, call: ModelCall) -> str:
        """The name of a file that holds it."""
        if id(call) not in self._saved:
            torch.save(call, self._new_file(id(call), call))
        return self._saved[id(call)][0]

    def saved_weight(self, weight: Tensor) -> SavedWeight:
        """Its memory is written once, for all its views, calls and parts."""
        weight = real_view(weight.detach())
        memory = weight.untyped_storage()
        if memory.data_ptr() not in self._saved:
            np.from_dlpack(bytes_of(memory).cpu()).tofile(self._new_file(memory.data_ptr(), memory))
        file, _ = self._saved[memory.data_ptr()]
        return SavedWeight(
            file, dtype_name(weight), list(weight.shape), list(weight.stride()), int(weight.storage_offset())
        )

    @cached_property
    def described(self) -> dict[str, Any]:
        """How a worker gets the same model."""
        places = {"folder": str(self.folder), "home": str(self.home)}
        if self.definition:
            file, name = self.definition
            state = {name: self.saved_weight(x) for name, x in state_of(self.function).items() if not x.is_complex()}
            return {"file": str(file), "name": name, "state": state, **places}
        self.folder.mkdir(exist_ok=True)
        with (self.folder / "model.pickle").open("wb") as pickled:
            try:
                Pickler(pickled).dump(self.function)
            except (pickle.PickleError, RuntimeError, TypeError) as error:
                raise UsageError(f"{self.name} cannot be pickled ({error}); give it as FILE.py:NAME") from None
        return {"pickle": "model.pickle", "path": sys.path, "state": {}, **places}

    def _numbers(self) -> dict[str, float]:
        """The modules' attributes that are plain numbers."""
        by_path = module_of(self.function).named_modules(prefix="self")
        return {
            f"{path}.{key}": value
            for path, one in by_path
            for key, value in vars(one).items()
            if type(value) in (int, float)
        }

    def _run_once(self, call: ModelCall) -> Recording:
        own, state = copy.deepcopy(call), state_of(self.function)
        assigned: list[str] = []
        leaves: list[Leaf] = []
        shared: set[tuple[str, str]] = set()
        numbers = self._numbers()

        def noting_its_outputs(*positional: Any, **keywords: Any) -> Any:
            returned = self.function(*positional, **keywords)
            leaves[:] = leaves_of(returned)
            return returned

        def run() -> dict[str, Tensor]:
            outputs = model_outputs(noting_its_outputs, self.function, own)
            shared.update(sharing_memory(outputs, own.tensors))
            after = state_of(self.function)
            self.changed_attributes.update(
                name for name, number in self._numbers().items() if numbers.get(name, number) != number
            )
            assigned.extend(name for name in state if after.get(name, state[name]) is not state[name])
            return outputs | {changed_label(name): after[name] for name in assigned}

        with attributes_restored(self.function):
            program = record_as_run(run, own.tensors | state, Locator(module_of(self.function), self.origins))
        changed = [name for name in program.inputs if name in program.changed_inputs or name in assigned]
        changes = tuple(dict.fromkeys((*call.changed, *changed)))
        shared.update((changed_label(name), other) for name in changes for other in call.names)
        return Recording(program, replace(call, changed=changes, shared=frozenset(shared)), leaves)

    def _run_on_its_device(self, call: ModelCall) -> Recording:
        if self.move is None:
            return self._run_once(call)
        with self.move.for_a_while(state_of(self.function).values()):
            try:
                return self._run_once(call)
            except RuntimeError:  # it may read a tensor that was left behind
                self.move.leave(call.tensors.values())
                with self.move:
                    self._run_once(call)
                self.has_loose_tensors = True
                return self._run_once(call)

    def _rehearse(self, call: ModelCall) -> None:
        """A recording holds torch's own objects, so it is made in this process. A fork shows first that it is safe."""
        if not (self.seconds and self._ends_in_a_fork and fork.can_run_torch()):
            return
        try:
            fork.survived(lambda: self._run_once(call), min(self.seconds, _REHEARSAL_SECONDS))
        except TimeIsUp:  # it may be waiting for a thread, and a fork has none of this process's
            self._ends_in_a_fork = False

    def recorded(self, call: ModelCall) -> Recording:
        try:
            self._rehearse(call)
            with time_limit(self.seconds):
                recording = self._run_on_its_device(call.to(self.device))
            return replace(recording, call=replace(call, changed=recording.call.changed, shared=recording.call.shared))
        except TimeIsUp:
            raise CallLost(f"a call of {self.name} did not finish within {self.seconds:g} s; see --timeout") from None
        except Failure as failure:
            raise CallLost(f"{self.name} crashes by itself: {failure.message}") from None
        except RecordingFault:
            raise
        except Untraceable as error:
            training = self.in_training_mode
            hint = f"; left in training mode: {listed(training, 3)}" if training else ""
            raise UsageError(f"{self.name} cannot be run in float64: {error.reason}{hint}") from None
        except ANY_ERROR as error:  # the user's model can raise anything
            raise CallRejected(f"{self.name} raises {modules.describe(error)}") from error


def _encoded(described: Mapping[str, Any]) -> Array:
    return np.frombuffer(json.dumps(described).encode(), np.uint8)


class TorchFile(ModelFile):
    def __init__(self, model: TorchModel, call: ModelCall, earlier: Sequence[ModelCall] = ()) -> None:
        """A backend makes the `earlier` calls first."""
        self.model = model
        self.earlier = earlier
        recording = model.recorded(call)
        self.program, self.call, self.returned = recording.program, recording.call, recording.returned
        changes = [changed_label(name) for name in self.call.changed]
        labels = [label for label in self.program.outputs if label not in changes] + changes
        if not labels:
            raise UsageError(f"{model.name} returns no tensor, and changes none")
        names = {label: re.sub(r"^output (\d+)$", r"\1", label) for label in labels}
        self._source = graph_of(self.program, model.name, call.names, names)
        self.graph = self._source.graph
        self.files = model.files

    @property
    def inputs(self) -> dict[str, Array]:
        return {name: np.array(as_array(tensor), order="C") for name, tensor in self.call.tensors.items()}

    def after(self, earlier: Sequence[ModelCall]) -> TorchFile:
        other = copy.copy(self)
        other.earlier = earlier
        return other

    def as_given(self) -> Executable:
        calls = [self.model.saved_call(call) for call in (*self.earlier, self.call)]
        described = {"model": self.model.described, "calls": calls, "has_loose_tensors": self.model.has_loose_tensors}
        return Executable(_encoded(described), self.model.folder, ATEN)

    def executable(self, part: Part) -> Executable:
        weights = self._source.weights
        read = list(dict.fromkeys(name for node in part.nodes for name in node.inputs if name in weights))
        described = {
            "source": source_of(self._source, part, read),
            "weights": [self.model.saved_weight(weights[name]) for name in read],
        }
        self.model.folder.mkdir(exist_ok=True)
        return Executable(_encoded(described), self.model.folder, ATEN)
