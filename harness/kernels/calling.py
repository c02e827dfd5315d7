"""Calls the kernel under test, and watches the memory that it is given and that it gave."""

from __future__ import annotations

import traceback
import warnings
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

from ..core.errors import ANY_ERROR
from ..core.outcome import Failure, Outcome
from ..core.placement import PlacedNode
from ..core.tensor import Array
from ..core.verdicts import Symptom, Verdict
from ..graphs.aten.arrays import as_array
from ..inputs.for_calls.sample import Sample
from ..judge.outputs import Defect
from ..worker.torch_calls import Function, changed_label, same_bits, storage_of
from .evaluation import Gradients, outputs_of, with_gradients

Memory = Callable[[], AbstractContextManager[object]]
"""Inside it, new memory holds known values."""
_INNERMOST_FRAMES = 2
_NOT_THE_KERNELS = (Path(__file__).parents[1], Path(torch.__file__).parent)


@contextmanager
def poisoned_memory() -> Iterator[None]:
    """New memory holds NaN, or the largest integer. torch does that in its deterministic mode, for C++ callers too."""
    before = torch.get_deterministic_debug_mode()
    torch.set_deterministic_debug_mode(before or "warn")
    try:
        yield
    finally:
        torch.set_deterministic_debug_mode(before)


class ZeroedMemory(TorchFunctionMode):
    """New memory holds zeros. A result that differs from the one on poisoned memory has read some of it."""

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Sequence[Any] = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        result = func(*args, **(kwargs or {}))
        return result.zero_() if "empty" in getattr(func, "__name__", "") and torch.is_tensor(result) else result


@dataclass(frozen=True)
class KernelCall:
    sample: Sample
    changes: Collection[str] = ()
    """The inputs that the reference changes, which are outputs too."""
    gradients: Gradients | None = None
    memory: Memory = nullcontext
    in_the_same_tensors: bool = False
    """Whether the kernel gets the tensors of its last call, with new contents."""


@dataclass(frozen=True)
class Answer:
    """What one call gave. The outputs are copies."""

    outputs: Mapping[str, Array] = field(default_factory=dict)
    nodes: Sequence[PlacedNode] = ()
    failure: Failure | None = None
    defects: Sequence[Defect] = ()
    """What it did to memory that was not its own."""

    @property
    def outcome(self) -> Outcome:
        return Outcome(list(self.outputs.values()), self.nodes, failure=self.failure)

    def has_the_bits_of(self, other: Answer) -> bool:
        def bits(answer: Answer) -> list[bytes]:
            return [output.tobytes() for output in answer.outputs.values()]

        return self.failure is None and other.failure is None and bits(self) == bits(other)


class _Input:
    """A tensor that the kernel gets, in a buffer of which there is a copy."""

    def __init__(self, name: str, values: Tensor, sample: Sample) -> None:
        self.name = name
        self._place = partial(sample.arguments.placed, name, layout=sample.layout)
        self.tensor, self._buffer = self._place(values)
        self._values = values

    def refill(self, values: Tensor) -> None:
        self.tensor.detach().copy_(values)
        self._values = values

    def defect(self, may_change: bool) -> Defect | None:
        as_given, as_given_buffer = self._place(self._values)
        is_reshaped = self.tensor.shape != as_given.shape
        if is_reshaped or not same_bits(self.tensor, as_given):
            if not may_change:
                message = f"it changes {self.name}; if it may, pass overwrites=[{self.name!r}]"
                return Defect(Symptom.INPUT_CHANGED, message)
            if is_reshaped:
                return None
            _, as_given_buffer = self._place(self.tensor.detach())
        if not same_bits(self._buffer, as_given_buffer):
            return Defect(Symptom.INPUT_CHANGED, f"it writes to the memory around {self.name}")
        return None


def _failure(error: BaseException) -> Failure:
    """The exception, after the last frames of the kernel's own code."""
    if isinstance(error, NotImplementedError):
        return Failure(Verdict.UNSUPPORTED, str(error) or "NotImplementedError")
    frames = traceback.extract_tb(error.__traceback__)
    own = [frame for frame in frames if not any(map(Path(frame.filename).is_relative_to, _NOT_THE_KERNELS))]
    lines = [f"{frame.filename}:{frame.lineno}, in {frame.name}: {frame.line}" for frame in own[-_INNERMOST_FRAMES:]]
    return Failure(Verdict.ERROR, "\n".join([*lines, f"{type(error).__name__}: {error}"]))


class Caller:
    """Calls the kernel in this process."""

    def __init__(
        self, function: Function, device: torch.device, overwrites: Collection[str], output_names: Sequence[str] = ()
    ) -> None:
        """`output_names` are those of the reference's outputs."""
        self.output_names = output_names
        self.function = function
        self.device = device
        self.overwrites = overwrites
        self._inputs: dict[str, _Input] = {}
        self._earlier_outputs: list[tuple[Tensor, Tensor]] = []
        """Each output of the last call, and a copy of it."""

    def afresh(self) -> Caller:
        """One that has made no call."""
        return Caller(self.function, self.device, self.overwrites, self.output_names)

    def answer(self, call: KernelCall) -> Answer:
        sample, changes, gradients = call.sample, call.changes, call.gradients
        given = sample.arguments.to(self.device).tensors
        if call.in_the_same_tensors and self._inputs:
            for name, values in given.items():
                self._inputs[name].refill(values)
        else:
            self._inputs = {name: _Input(name, values, sample) for name, values in given.items()}
        watched = list(self._inputs.values())

        def place(name: str, values: Tensor) -> Tensor:
            watched.append(_Input(name, values, sample))
            return watched[-1].tensor

        arguments = sample.arguments.changed({name: one.tensor for name, one in self._inputs.items()})
        try:
            with call.memory(), warnings.catch_warnings():
                warnings.filterwarnings("ignore", ".*deterministic")  # poisoned memory comes with these
                if gradients:
                    outputs = with_gradients(self.function, arguments, gradients, place, self.output_names)
                else:
                    outputs = outputs_of(self.function, arguments, self.output_names)
            outputs |= {changed_label(name): self._inputs[name].tensor for name in sorted(changes)}
            arrays = {label: as_array(one).copy() for label, one in outputs.items()}
        except ANY_ERROR as error:  # the user's kernel can raise anything
            return Answer(failure=_failure(error))
        defects = [one.defect(one.name in changes or one.name in self.overwrites) for one in watched]
        defects.append(self._overwritten(outputs))
        return Answer(arrays, self._placement(outputs), defects=[defect for defect in defects if defect])

    def _placement(self, outputs: Mapping[str, Tensor]) -> list[PlacedNode]:
        places = {label: output.device.type for label, output in outputs.items()}
        return [PlacedNode(label, "", place, fallback=place != self.device.type) for label, place in places.items()]

    def _overwritten(self, outputs: Mapping[str, Tensor]) -> Defect | None:
        is_intact = all(same_bits(output, copy) for output, copy in self._earlier_outputs)
        of_inputs = {storage_of(one.tensor) for one in self._inputs.values()}
        own = [output.detach() for output in outputs.values() if storage_of(output) not in of_inputs]
        self._earlier_outputs = [(output, output.clone()) for output in own]
        if is_intact:
            return None
        return Defect(Symptom.OVERWRITTEN, "this call overwrote the result of the one before; they share a buffer")
