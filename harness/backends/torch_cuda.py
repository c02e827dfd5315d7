"""PyTorch on a CUDA GPU, eager and compiled."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import replace
from typing import Any

from ..core.tensor import Tensor
from ..worker.backend import (
    ATEN,
    SWITCH,
    Evidence,
    Model,
    Node,
    Option,
    Program,
    Reproduction,
    Unavailable,
    unsupported_if,
)
from . import _cuda
from .inductor import COMPILER, Compiled, Inductor
from .torch import Eager, Torch

_SDPA = {"flash": "FLASH_ATTENTION", "efficient": "EFFICIENT_ATTENTION", "cudnn": "CUDNN_ATTENTION", "math": "MATH"}
_NO_ATTENTION_KERNEL = r"No (available|viable) (kernel|backend)"
_ONLY_INT8 = r"expected scalar type Char but found Byte|expected self to be int8, got torch\.uint8"
"""How eager mode and the compiler refuse uint8 in `_int_mm`, which takes it only on a CPU."""


def _switch(owner: Any, name: str) -> bool:
    try:
        return bool(getattr(owner, name))
    except RuntimeError:  # torch refuses to read `allow_tf32` once `fp32_precision` has been set, but still takes it
        return bool(owner.fp32_precision == "tf32")


@contextmanager
def numerics(options: Mapping[str, str]) -> Iterator[None]:
    """torch's switches are global, and cuDNN's TF32 and the reduced-precision sums are on by default."""
    import torch
    from torch.nn.attention import SDPBackend, sdpa_kernel

    from ..worker.torch_devices import with_global_switches

    matmul = torch.backends.cuda.matmul
    tf32, reduced = options["tf32"] == "on", options["reduced"] == "on"
    wanted: list[tuple[Any, str, bool]] = [
        (matmul, "allow_tf32", tf32),
        (torch.backends.cudnn, "allow_tf32", tf32),
        (matmul, "allow_fp16_reduced_precision_reduction", reduced),
        (matmul, "allow_bf16_reduced_precision_reduction", reduced),
    ]
    before = [_switch(owner, name) for owner, name, _ in wanted]
    try:
        with with_global_switches():
            for owner, name, value in wanted:
                setattr(owner, name, value)
        with nullcontext() if options["sdpa"] == "auto" else sdpa_kernel(getattr(SDPBackend, _SDPA[options["sdpa"]])):
            yield
    finally:
        with with_global_switches():
            for (owner, name, _), value in zip(wanted, before):
                setattr(owner, name, value)


class WithNumerics(Program):
    def __init__(self, program: Eager, options: Mapping[str, str], may_use_the_host: bool = False) -> None:
        """With `may_use_the_host`, some ops may run there: torch never falls back, so the author put them there."""
        self.may_use_the_host = may_use_the_host
        self.program = program
        self.options = options

    def run(self, inputs: Sequence[Tensor]) -> list[Tensor]:
        refusal = _ONLY_INT8 if self.program.dtype == "uint8" else _NO_ATTENTION_KERNEL
        with numerics(self.options), unsupported_if(refusal):
            return self.program.run(inputs)

    def in_other_layouts(self, inputs: Sequence[Tensor]) -> dict[str, list[Tensor]]:
        with numerics(self.options):
            return self.program.in_other_layouts(inputs)

    def nodes(self, inputs: Sequence[Tensor]) -> list[Node]:
        with numerics(self.options):
            nodes = self.program.nodes(inputs)
        if self.may_use_the_host and any(node.device == self.program.device for node in nodes):
            return nodes
        return [replace(node, fallback=node.fallback or node.device != self.program.device) for node in nodes]


class TorchCuda(Torch):
    name = "torch-cuda"
    install = "pip install torch  # a CUDA build, on a machine with an NVIDIA driver"
    options = {
        "sdpa": Option("auto", ("auto", *_SDPA), "the one attention kernel that may run"),
        "tf32": Option("off", SWITCH, "TF32 in float32 products and convolutions"),
        "reduced": Option("off", SWITCH, "reduced-precision sums in half-precision products"),
    }
    by_default = ()
    device = "cuda"
    evidence = Evidence.RAN_ON_A_GPU
    memory_gb = 8.0
    rank = 110

    def __init__(self) -> None:
        self.gpu = _cuda.first_gpu()
        super().__init__()
        if not self.torch.cuda.is_available():
            raise Unavailable(f"torch {self.torch.__version__} cannot use the {self.gpu.name}")

    @classmethod
    def arithmetic_for(cls, options: Mapping[str, str], cpu_features: Collection[str]) -> tuple[str, ...]:
        names = super().arithmetic_for(options, cpu_features)
        return (*names, "reduced-sums") if options.get("reduced") == "on" else names

    def versions(self) -> dict[str, str]:
        return {**super().versions(), **self.gpu.versions}

    def build(self, model: Model, options: Mapping[str, str]) -> Program:
        self.gpu.require(model.dtype)
        program = Compiled(self.eager(model), options) if self.compiles else self.eager(model)
        return WithNumerics(program, options, may_use_the_host=model.format == ATEN)

    def reproduction(self, model: Model, options: Mapping[str, str]) -> Reproduction:
        with numerics(options):  # tracing chooses the attention kernel
            return super().reproduction(model, options)


class InductorCuda(TorchCuda):
    name = "inductor-cuda"
    install = "pip install torch  # a CUDA build, which brings Triton"
    distributions = ("torch", "triton")
    options = {**TorchCuda.options, "compiler": COMPILER}
    environment = Inductor.environment
    arithmetic = ("flush-to-zero",)
    slow = True
    compiles = True
    rank = 120
