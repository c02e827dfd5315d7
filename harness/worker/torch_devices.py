"""Finds the device that a user's tensors are on, and takes them to another."""

from __future__ import annotations

import io
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager
from typing import Any

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import _disable_current_modes
from torch.utils._pytree import tree_leaves
from torch.utils.weak import WeakTensorKeyDictionary

from ..core.arithmetic import GPUS, IEEE, of_a_gpu

CPU = torch.device("cpu")


def tensors_in(value: Any) -> list[Tensor]:
    return [leaf for leaf in tree_leaves(value) if isinstance(leaf, Tensor)]


def device_of(tensors: Iterable[Tensor]) -> torch.device:
    """The first accelerator that holds one of them, or else the CPU."""
    return next((tensor.device for tensor in tensors if not tensor.is_cpu and not tensor.is_meta), CPU)


def arithmetic_on(device: torch.device, named: Sequence[str] = ()) -> tuple[str, ...]:
    """The names of the device's arithmetic, unless the user named a GPU's or "ieee", and the user's own."""
    is_nvidias = device.type == "cuda" and torch.version.hip is None
    if not is_nvidias or not {IEEE, *GPUS}.isdisjoint(named):
        return tuple(named)
    return (*of_a_gpu(torch.cuda.get_device_capability(device)[0]), *named)


def free_memory(gpu: torch.device) -> int:
    """The bytes that torch can still allocate there, with those in its own cache."""
    free, _ = torch.cuda.mem_get_info(gpu)
    return int(free + torch.cuda.memory_reserved(gpu) - torch.cuda.memory_allocated(gpu))


def copied_to(tensors: Mapping[str, Tensor], device: torch.device) -> dict[str, Tensor]:
    """The copies keep their strides and share memory as the tensors do, which `Tensor.to` would lose."""
    saved = io.BytesIO()
    torch.save(dict(tensors), saved)
    return dict(torch.load(io.BytesIO(saved.getvalue()), map_location=device, weights_only=False))


def context_error(device: torch.device) -> str | None:
    """After an illegal access or a failed assertion on a GPU, every later call of the process raises this."""
    if device.type != "cuda":
        return None
    try:
        torch.ones((), device=device).cpu()
    except torch.OutOfMemoryError:
        return None
    except RuntimeError as error:
        return str(error).splitlines()[0]
    return None


class Move(TorchFunctionMode):
    """Takes a model to a device. `Module.to` would leave behind its plain attributes, closures and globals.

    As a mode, it moves each tensor that the model reads and has not made itself.
    """

    def __init__(self, device: torch.device) -> None:
        super().__init__()
        self.device = device
        self._elsewhere = WeakTensorKeyDictionary()
        """For each tensor that was moved, its values on the device where it is not at present."""
        self._staying = WeakTensorKeyDictionary()

    def leave(self, tensors: Iterable[Tensor]) -> None:
        """These stay where they are."""
        self._staying.update((tensor, True) for tensor in tensors)

    def _take(self, tensors: Iterable[Tensor]) -> None:
        for tensor in tensors:
            if tensor.device.type not in (self.device.type, "meta") and tensor not in self._staying:
                with _disable_current_modes():
                    self._elsewhere[tensor], tensor.data = tensor.data, tensor.data.to(self.device)

    def _swap(self) -> None:
        for tensor, values in list(self._elsewhere.items()):
            self._elsewhere[tensor], tensor.data = tensor.data, values

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Sequence[Any] = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        self._take(tensors_in((args, kwargs)))
        returned = func(*args, **(kwargs or {}))
        self.leave(tensors_in(returned))
        return returned

    @contextmanager
    def for_a_while(self, weights: Iterable[Tensor]) -> Iterator[None]:
        """Inside it, the weights and the tensors of earlier moves are on the device. Their copies are kept."""
        self._swap()
        try:
            self._take(weights)
            yield
        finally:
            self._swap()


def with_global_switches() -> AbstractContextManager[None]:
    """Importing torch's test utilities forbids setting the likes of `cudnn.enabled`. Inside this it is allowed."""
    allowed: AbstractContextManager[None] = torch.backends.__allow_nonbracketed_mutation()
    return allowed
