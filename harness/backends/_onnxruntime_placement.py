"""What ONNX Runtime's profile and log say about where each node ran, and in which precision."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from ..worker.backend import Node, narrowest_float

CPU = "CPUExecutionProvider"
TYPE_NAMES = {"float": "float32", "double": "float64", "float8e4m3fn": "float8_e4m3fn", "float8e5m2": "float8_e5m2"}

_MOVES = {"Cast", "CastLike", "Flatten", "Identity", "Reshape", "Shape", "Squeeze", "Transpose", "Unsqueeze"}
_MOVES |= {"DequantizeLinear", "QuantizeLinear", "MemcpyFromHost", "MemcpyToHost"}
_QUANTIZED_OPS = ("QLinear", "QGemm", "MatMulInteger", "ConvInteger", "NhwcMaxPool")
_KEPT_ON_THE_CPU = re.compile(r"Force fallback to CPU execution for node:? (.*?) because the CPU execution path")


@dataclass(frozen=True)
class ProfiledKernel:
    """One node of the profile."""

    name: str
    op: str
    provider: str
    input_types: Sequence[str]
    is_unnamed: bool

    @classmethod
    def of(cls, event: Mapping[str, Any]) -> ProfiledKernel:
        name, args = event["name"].removesuffix("_kernel_time"), event["args"]
        types = [TYPE_NAMES.get(one, one) for typed in args.get("input_type_shape", []) for one in typed]
        is_unnamed = name == f"{args['op_name']}_{args['node_index']}"  # what the profile calls a node without a name
        return cls(name, args["op_name"], args["provider"], types, is_unnamed)

    @property
    def is_compiled(self) -> bool:
        """Whether it is a whole subgraph, of which the provider has made one node."""
        return self.op.startswith((self.provider, "TRTKernel"))

    @property
    def precision(self) -> str:
        if self.op in _MOVES or self.is_compiled:  # a subgraph's inputs say nothing of its inside
            return ""
        if self.op.startswith(_QUANTIZED_OPS):
            return next((name.removeprefix("u") for name in self.input_types if name in ("int8", "uint8", "int16")), "")
        return narrowest_float(self.input_types)


def _shape_arithmetic(kernels: Sequence[ProfiledKernel], log: str, tests_integers: bool) -> set[str]:
    """The nodes that are on the CPU by design: those that the runtime keeps there since they only work on shapes."""
    kept = _KEPT_ON_THE_CPU.findall(log)
    names = set(kept)
    names |= {one.name for one in kernels if one.op == "Shape" or one.op.startswith("Memcpy")}
    if not tests_integers:
        names |= {one.name for one in kernels if set(one.input_types) <= {"int64"}}
    return names | _unnamed_among(kernels, kept.count(""))


def _unnamed_among(kernels: Sequence[ProfiledKernel], kept: int) -> set[str]:
    """The log cannot tell nodes without a name apart, so those are excused only if it counts them all."""
    unnamed = {one.name for one in kernels if one.is_unnamed and one.provider == CPU and one.op != "Shape"}
    return unnamed if len(unnamed) <= kept else set()


def nodes(events: Sequence[Mapping[str, Any]], log: str, wanted: str, tests_integers: bool) -> list[Node]:
    """`log` is what the runtime printed while it made the session, and `wanted` the provider that was asked for."""
    kernels = [
        ProfiledKernel.of(one) for one in events if one["cat"] == "Node" and one["name"].endswith("_kernel_time")
    ]
    uses_the_device = any(kernel.provider == wanted for kernel in kernels)
    by_design = _shape_arithmetic(kernels, log, tests_integers) if uses_the_device else set()
    return [
        Node(
            kernel.name,
            kernel.op,
            device=kernel.provider.removesuffix("ExecutionProvider").lower(),
            precision=kernel.precision,
            fallback=kernel.provider != wanted and kernel.name not in by_design,
            only_moves=kernel.op in _MOVES or (kernel.provider != wanted and kernel.name in by_design),
        )
        for kernel in kernels
    ]
