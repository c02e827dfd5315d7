"""PyTorch in eager mode."""

from __future__ import annotations

import io
import re
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np

from ..core.tensor import Tensor
from ..worker.backend import (
    ATEN,
    Backend,
    Evidence,
    Model,
    Node,
    Program,
    Reproduction,
    narrowest_float,
    unsupported_if,
)
from ..worker.torch_tensors import dtype_name, from_torch, to_torch
from . import _torch_script

if TYPE_CHECKING:
    from ..worker.torch_models import Loaded

# Ops that only move data: their dtype says nothing about the precision of the arithmetic.
_MOVES = {"_to_copy", "_unsafe_view", "clone", "copy_", "detach", "lift_fresh"}


def no_kernel(dtype: str) -> str:
    """How torch says that it has no kernel for the dtype under test. A builder's own cast to another is an error."""
    names = {"float16": "Half", "bfloat16": "BFloat16", "float32": "Float", "float64": "Double"}
    names |= {"int8": "Char", "uint8": "Byte", "int16": "Short", "int32": "Int", "int64": "Long"}
    return rf"not implemented for '{names.get(dtype, dtype)}'"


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
        with unsupported_if(no_kernel(self.dtype)):
            return [
                from_torch(output) for output in self.function(*(to_torch(tensor, self.device) for tensor in inputs))
            ]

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
    model_formats = (ATEN,)
    install = "pip install torch"
    distributions: ClassVar[tuple[str, ...]] = ("torch",)
    device = "cpu"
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
        """The builder as the ATen calls that it makes, with its weights as further arguments."""
        from torch.fx.experimental.proxy_tensor import make_fx

        if model.format == ATEN:
            from . import _torch_model_scripts

            return _torch_model_scripts.reproduction(model, self.device, options["compiler"] if self.compiles else None)
        weights = [operand for operand in model.operands if isinstance(operand, Tensor)]
        count = len(model.inputs)

        def flat(*tensors: Any) -> tuple[Any, ...]:
            given = iter(tensors[count:])
            return model.bind(self.torch, lambda _: next(given))(*tensors[:count])

        zeros = [
            self.torch.zeros(s.shape, dtype=getattr(self.torch, s.dtype), device=self.device) for s in model.inputs
        ]
        samples = [*zeros, *(to_torch(weight, self.device) for weight in weights)]
        graph = make_fx(flat, tracing_mode="fake")(*samples).graph
        if any(node.op == "get_attr" for node in graph.nodes):
            return Reproduction(why_not="the builder makes tensors from Python data")
        graph.set_codegen(self.torch.fx.graph.CodeGen())
        source = re.sub(r";  .* = None", "", graph.python_code("self").src).strip().replace("forward(self, ", "model(")
        saved = io.BytesIO()
        np.savez(saved, *(weight.array for weight in weights))
        call = "torch.compile(model, fullgraph=True, dynamic=False)" if self.compiles else "model"
        code = _torch_script.TORCH.format(
            model=source, weight_dtypes=[w.dtype for w in weights], device=self.device, call=call
        )
        return Reproduction({"weights.npz": saved.getvalue()}, code)
