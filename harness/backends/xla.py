"""TensorFlow functions compiled by XLA."""

from __future__ import annotations

import re
from collections.abc import Sequence
from typing import Any

from ..core.tensor import Tensor
from ..worker.backend import Model, Node, unsupported_if
from .tensorflow import Function, TensorFlow, device_name

_FLOATS = {"f16": "float16", "bf16": "bfloat16", "f32": "float32", "f64": "float64"}
_INSTRUCTION = re.compile(r"%(\S+) = (\w+)\[\S* ([\w-]+)\(")
_MOVES = {
    *("bitcast", "broadcast", "call", "concatenate", "constant", "convert", "copy", "dynamic-slice", "fusion"),
    *("dynamic-update-slice", "gather", "get-tuple-element", "pad", "parameter", "reshape", "select", "slice"),
    "transpose",
}


class XlaFunction(Function):
    def __init__(self, tf: Any, model: Model, device: str = "cpu", tf32: bool = False) -> None:
        super().__init__(tf, model, device, tf32)
        self.call: Any = self.traced(jit_compile=True)

    def run(self, inputs: Sequence[Tensor]) -> list[Tensor]:
        with unsupported_if(r"Detected unsupported operations when trying to compile|XLA does not support"):
            return super().run(inputs)

    def nodes(self, inputs: Sequence[Tensor]) -> list[Node]:
        # The optimized module costs a second compilation, and XLA changes the type of half precision alone.
        stage = "optimized_hlo" if self.model.dtype in ("float16", "bfloat16") else "hlo"
        with self.tf.device(device_name(self.device)):
            text = self.call.experimental_get_compiler_ir(*map(self.to_tf, inputs))(stage=stage)
        return [
            self.node(name, op, _FLOATS.get(dtype, ""))
            for name, dtype, op in _INSTRUCTION.findall(text)
            if op not in _MOVES
        ]


class Xla(TensorFlow):
    name = "xla"
    program = XlaFunction
    rank = 60
