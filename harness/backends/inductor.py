"""PyTorch compiled by torch.compile's default compiler."""

from __future__ import annotations

import os
import re
import shutil
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

from ..core.tensor import Tensor
from ..worker.backend import ChangedInput, Model, Node, Option, Program, Unavailable, Unsupported
from .torch import Eager, Torch

COMPILER = Option("inductor", ("inductor", "aot_eager", "eager"), "torch.compile's backend; the others stop earlier")


class Compiled(Eager):
    def __init__(self, eager: Eager, options: Mapping[str, str]) -> None:
        import torch

        def compiled(function: Callable[..., Any], **settings: bool) -> Any:
            torch.compiler.reset()  # or it stops compiling after a few variants of one function
            torch._dynamo.utils.counters.clear()
            return torch.compile(function, backend=options["compiler"], **settings)  # type: ignore[call-overload]

        if eager.loaded:  # a whole model is compiled as its user would, with any graph breaks
            function = eager.loaded.compiled(partial(compiled, fullgraph=not eager.loaded.is_whole))
        else:  # a graph break would run part of the op in eager mode, and pass it off as compiled
            function = compiled(eager.function, fullgraph=True, dynamic=False)
        super().__init__(function, eager.dtype, eager.device)
        self.eager = eager
        errors = torch._dynamo.exc
        self.refusals = (errors.Unsupported, errors.UserError, errors.TorchRuntimeError) if eager.is_borrowed else ()
        self.code: list[str] | None = None

    def run(self, inputs: Sequence[Tensor]) -> list[Tensor]:
        from torch._dynamo.utils import counters

        outputs = self._run_noting_its_code(inputs)
        if self.eager.loaded and self.eager.loaded.is_whole and not counters["stats"]["unique_graphs"]:
            raise Unsupported("torch.compile captured none of the model, and left it all to eager mode")
        return outputs

    def outputs_for(self, tensors: Sequence[Any]) -> list[Tensor]:
        """It may change only the inputs that eager mode changes."""
        from ..worker.torch_calls import same_bits

        before = [tensor.clone() for tensor in tensors]
        outputs = super().outputs_for(tensors)
        if changed := [place for place, tensor in enumerate(tensors) if not same_bits(tensor, before[place])]:
            in_eager_mode = [tensor.clone() for tensor in before]
            self.eager.outputs_for(in_eager_mode)
            for place in changed:
                if same_bits(in_eager_mode[place], before[place]):
                    raise ChangedInput(place)
        return outputs

    def in_other_layouts(self, inputs: Sequence[Tensor]) -> dict[str, list[Tensor]]:
        return {}  # each would be compiled anew

    def _run_noting_its_code(self, inputs: Sequence[Tensor]) -> list[Tensor]:
        from torch._inductor.graph import GraphLowering

        if self.code is not None:
            return super().run(inputs)
        self.code = []
        GraphLowering.save_output_code = self.code.append
        try:
            return super().run(inputs)
        except self.refusals as error:
            self.code = None
            raise Unsupported(f"torch.compile does not trace it: {str(error).strip().splitlines()[0]}") from error
        finally:
            GraphLowering.save_output_code = None

    def nodes(self, inputs: Sequence[Tensor]) -> list[Node]:
        code = "\n".join(self.code or [])
        given = next((node for node in self.eager.nodes(inputs) if node.precision), Node("", "", self.device))
        # Generated kernels load half types into float; library calls get the tensors as they are.
        widened = "float32" if given.precision in ("float16", "bfloat16") else given.precision
        generated = re.findall(r"^(\w+) = async_compile\.", code, re.MULTILINE)
        called = re.findall(r"^[^#\n]*\b(?:extern_kernels|torch\.ops\.\w+)\.(\w+)[\w.]*\(", code, re.MULTILINE)
        kernels = [replace(given, name=name, op="generated", precision=widened) for name in generated]
        library_calls = [replace(given, name=name, op="library") for name in called]
        return kernels + library_calls


class Inductor(Torch):
    name = "inductor"
    install = "pip install torch  # and a C++ compiler, such as g++"
    options = {"compiler": COMPILER}
    environment = {"TORCHINDUCTOR_COMPILE_THREADS": "1"}
    memory_gb = 3.0
    slow = True
    compiles = True
    rank = 20

    def __init__(self) -> None:
        super().__init__()
        if not any(shutil.which(compiler) for compiler in (os.environ.get("CXX", "g++"), "clang++")):
            raise Unavailable("no C++ compiler on the PATH")

    def build(self, model: Model, options: Mapping[str, str]) -> Program:
        return Compiled(self.eager(model), options)
