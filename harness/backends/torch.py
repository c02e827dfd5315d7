"""PyTorch in eager mode."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from typing import TYPE_CHECKING, Any, ClassVar

from ..core.tensor import Tensor
from ..worker.backend import (
    ATEN,
    Backend,
    Evidence,
    Model,
    Node,
    Program,
    Reproduction,
    Unsupported,
    narrowest_float,
    unsupported_if,
)
from ..worker.torch_tensors import dtype_name, from_torch, scalar_type, to_torch

if TYPE_CHECKING:
    from ..worker.torch_models import Loaded

# Ops that only move data: their dtype says nothing about the precision of the arithmetic.
_MOVES = {"_local_scalar_dense", "_to_copy", "_unsafe_view", "clone", "copy_", "detach", "lift_fresh"}
_REFUSES_A_LAYOUT = r"stride|contiguous|aligned|No available kernel"


def no_kernel(dtype: str) -> str:
    """How torch says that it has no kernel for the dtype under test. A builder's own cast to another is an error."""
    return rf"not implemented for '{scalar_type(dtype)}'"


class Eager(Program):
    def __init__(
        self,
        function: Callable[..., tuple[Any, ...]],
        dtype: str,
        device: str,
        loaded: Loaded | None = None,
        is_borrowed: bool = False,
    ) -> None:
        """`loaded` is the user's model that the function calls, if it is no builder."""
        self.function = function
        self.loaded = loaded
        self.is_borrowed = is_borrowed
        self.dtype = dtype
        self.device = device

    def run(self, inputs: Sequence[Tensor]) -> list[Tensor]:
        return self.outputs_for([to_torch(tensor, self.device) for tensor in inputs])

    def outputs_for(self, tensors: Sequence[Any]) -> list[Tensor]:
        with unsupported_if(no_kernel(self.dtype)):
            return [from_torch(output) for output in self.function(*tensors)]

    def in_other_layouts(self, inputs: Sequence[Tensor]) -> dict[str, list[Tensor]]:
        from ..worker.layouts import LayoutKind, kinds_for, laid_out

        tensors, by_layout = [to_torch(tensor, self.device) for tensor in inputs], {}
        kinds = dict.fromkeys(kind for tensor in tensors for kind in kinds_for(tuple(tensor.shape)))
        for kind in (kind for kind in kinds if kind is not LayoutKind.BROADCAST):  # that has other values
            with suppress(Unsupported), unsupported_if(_REFUSES_A_LAYOUT):
                by_layout[str(kind)] = self.outputs_for([laid_out(tensor, kind)[0] for tensor in tensors])
        return by_layout

    def nodes(self, inputs: Sequence[Tensor]) -> list[Node]:
        import torch
        from torch.utils._python_dispatch import TorchDispatchMode

        nodes: list[Node] = []

        class Recorder(TorchDispatchMode):
            @classmethod
            def _should_skip_dynamo(cls) -> bool:
                return False  # or the first op imports the compiler, which takes seconds

            def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
                tensors = [arg for arg in args if isinstance(arg, torch.Tensor)]
                op = func.overloadpacket.__name__
                if tensors and not func.is_view and op not in _MOVES:
                    precision = narrowest_float([dtype_name(tensor) for tensor in tensors])
                    nodes.append(Node(str(func), op, max(tensors, key=torch.numel).device.type, precision))
                return func(*args, **(kwargs or {}))

        tensors = [to_torch(tensor, self.device) for tensor in inputs]
        with Recorder():  # type: ignore[no-untyped-call]
            self.function(*tensors)
        return nodes


class Torch(Backend):
    name = "torch"
    format = "torch"
    model_formats: ClassVar[tuple[str, ...]] = (ATEN,)
    install = "pip install torch"
    distributions: ClassVar[tuple[str, ...]] = ("torch",)
    differentiates = True
    evidence = Evidence.RAN
    rank = 10

    def __init__(self) -> None:
        import torch

        torch.set_grad_enabled(False)
        self.torch = torch

    def eager(self, model: Model) -> Eager:
        if model.format == ATEN:
            from ..worker import torch_models

            loaded = torch_models.load(model, self.device)
            return Eager(loaded.plain(), model.dtype, self.device, loaded)
        function = model.bind(self.torch, lambda tensor: to_torch(tensor, self.device))
        return Eager(function, model.dtype, self.device, is_borrowed=model.is_borrowed)

    def build(self, model: Model, options: Mapping[str, str]) -> Program:
        return self.eager(model)

    def reproduction(self, model: Model, options: Mapping[str, str]) -> Reproduction:
        from . import _torch_scripts

        return _torch_scripts.reproduction(model, self.device, options["compiler"] if self.compiles else None)
