"""LiteRT's interpreter, on a model converted from the TensorFlow function."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from ..worker.backend import Backend, Converter, Model, Node, Option, Program, narrowest_float, unsupported_if
from ..worker.wire import Tensor
from . import tensorflow

_RESOLVERS = {"xnnpack": "AUTO", "builtin": "BUILTIN_WITHOUT_DEFAULT_DELEGATES", "reference": "BUILTIN_REF"}
_MOVES = {"CAST", "DELEGATE", "DEQUANTIZE", "EXPAND_DIMS", "RESHAPE", "SHAPE", "SQUEEZE", "TRANSPOSE"}
_CANNOT_CONVERT = (
    r"is neither a custom op nor a flex op|failed to legalize operation|Unsupported TensorFlow type"
    r"|op (operand|result) #\d+ must be"
)
_NO_KERNEL = (
    r"(?i)not (currently |yet )?supported|unsupported|only (.*supported|supports)|Didn't find op for builtin opcode"
    r"|->type [!=]= kTfLite"  # a kernel's assertion on its input's type
)


class LiteRtConverter(Converter):
    environment = tensorflow.ENVIRONMENT

    def __init__(self) -> None:
        self.tf = tensorflow.load()

    def versions(self) -> dict[str, str]:
        return {"tensorflow": self.tf.__version__}

    def convert(self, model: Model, options: Mapping[str, str]) -> bytes:
        # Traced first and apart, so that a builder's mistake cannot pass for a limit of the converter.
        traced = tensorflow.Function(self.tf, model).traced()
        converter = self.tf.lite.TFLiteConverter.from_concrete_functions([traced.get_concrete_function()])
        with unsupported_if(_CANNOT_CONVERT):
            return bytes(converter.convert())


class Interpreter(Program):
    def __init__(self, interpreter: Any) -> None:
        self.interpreter = interpreter
        with unsupported_if(_NO_KERNEL):
            interpreter.allocate_tensors()

    def run(self, inputs: Sequence[Tensor]) -> list[Tensor]:
        for details, tensor in zip(self.interpreter.get_input_details(), inputs, strict=True):
            self.interpreter.set_tensor(details["index"], tensor.array)
        with unsupported_if(_NO_KERNEL):
            self.interpreter.invoke()
        with unsupported_if("Invalid data-type for array"):  # it cannot hand out a bfloat16 tensor
            return [self._output(details) for details in self.interpreter.get_output_details()]

    def _output(self, details: Mapping[str, Any]) -> Tensor:
        if not details["shape"].all():  # get_tensor refuses an empty one
            return Tensor.of(np.empty(details["shape"], details["dtype"]))
        return Tensor.of(self.interpreter.get_tensor(details["index"]))

    def nodes(self, inputs: Sequence[Tensor]) -> list[Node]:
        try:
            ops = self.interpreter._get_ops_details()
        except ValueError:  # it cannot describe a bfloat16 tensor
            return []
        delegated = _delegated(ops)
        return [
            Node(
                f"{op['op_name']}_{op['index']}",
                op["op_name"],
                "xnnpack" if op["index"] in delegated else "cpu",
                narrowest_float([dtype.__name__ for dtype in op["operand_types"] if dtype]),
            )
            for op in ops
            if op["op_name"] not in _MOVES
        ]


def _delegated(ops: list[dict[str, Any]]) -> set[int]:
    """The interpreter lists a delegate beside the ops that it replaced: those between its inputs and its outputs."""
    producers = {tensor: op for op in ops if op["op_name"] != "DELEGATE" for tensor in op["outputs"]}
    covered: set[int] = set()
    for delegate in (op for op in ops if op["op_name"] == "DELEGATE"):
        pending = list(delegate["outputs"])
        while pending:
            tensor = pending.pop()
            op = producers.get(tensor)
            if op is not None and tensor not in delegate["inputs"] and op["index"] not in covered:
                covered.add(op["index"])
                pending += list(op["inputs"])
    return covered


class LiteRt(Backend):
    name = "litert"
    format = "tensorflow"
    install = "pip install ai-edge-litert tensorflow"
    distributions = ("ai-edge-litert",)
    options = {"kernels": Option("xnnpack", tuple(_RESOLVERS), "XNNPACK where it can, or one set of built-in kernels")}
    by_default = ("", "kernels=reference")
    converter = LiteRtConverter
    flushes_subnormals = True
    rank = 70

    def __init__(self) -> None:
        from ai_edge_litert import interpreter

        self.litert = interpreter

    def build(self, model: Model, options: Mapping[str, str]) -> Program:
        resolver = self.litert.OpResolverType[_RESOLVERS[options["kernels"]]]
        with unsupported_if(_NO_KERNEL):
            return Interpreter(
                self.litert.Interpreter(model_content=model.data, experimental_op_resolver_type=resolver)
            )
