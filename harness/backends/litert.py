"""LiteRT's interpreter, on a model converted from the TensorFlow function."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from ..core.tensor import Tensor
from ..worker.backend import (
    QUANTIZED,
    TFLITE,
    Backend,
    Converter,
    Evidence,
    Model,
    Node,
    Option,
    Program,
    Reproduction,
    Unavailable,
    narrowest_float,
    unsupported_if,
)
from . import _scripts, tensorflow

_RESOLVERS = {
    "xnnpack": "AUTO",
    "xnnpack-only": "AUTO",
    "builtin": "BUILTIN_WITHOUT_DEFAULT_DELEGATES",
    "reference": "BUILTIN_REF",
}
_MOVES = {"CAST", "DEQUANTIZE", "EXPAND_DIMS", "QUANTIZE", "RESHAPE", "SHAPE", "SQUEEZE", "TRANSPOSE"}
_CANNOT_CONVERT = (
    r"is neither a custom op nor a flex op|failed to legalize operation|Unsupported TensorFlow type"
    r"|op (operand|result) #\d+ must be|Quantization .*not yet supported for op"
)
NO_KERNEL = (
    r"(?i)not (currently |yet )?supported|unsupported|only (.*supported|supports)|Didn't find op for builtin opcode"
    r"|->type [!=]= kTfLite"  # a kernel's assertion on its input's type
)


class LiteRtConverter(tensorflow.WithTensorFlow, Converter):
    def convert(self, model: Model, options: Mapping[str, str]) -> bytes:
        # Traced first and apart, so that a builder's mistake cannot pass for a limit of the converter.
        traced = tensorflow.Function(self.tf, model).traced()
        converter = self.tf.lite.TFLiteConverter.from_concrete_functions([traced.get_concrete_function()])
        if model.dtype in QUANTIZED:
            sets = self.tf.lite.OpsSet
            ops = (
                sets.TFLITE_BUILTINS_INT8
                if model.dtype == "qint8"
                else sets.EXPERIMENTAL_TFLITE_BUILTINS_ACTIVATIONS_INT16_WEIGHTS_INT8
            )
            converter.optimizations = [self.tf.lite.Optimize.DEFAULT]
            converter.target_spec.supported_ops = [ops]  # and no float kernel in its place
            converter.representative_dataset = lambda: (
                [tensor.array for tensor in frame] for frame in model.calibration
            )
        with unsupported_if(_CANNOT_CONVERT):
            return bytes(converter.convert())


class LiteRtInterpreter(Program):
    def __init__(self, interpreter: Any, delegate: str, must_delegate: bool) -> None:
        self.interpreter = interpreter
        self.delegate = delegate
        self.must_delegate = must_delegate
        with unsupported_if(NO_KERNEL):
            interpreter.allocate_tensors()

    def run(self, inputs: Sequence[Tensor]) -> list[Tensor]:
        for details, tensor in zip(self.interpreter.get_input_details(), inputs, strict=True):
            self.interpreter.set_tensor(details["index"], tensor.array)
        with unsupported_if(NO_KERNEL):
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
            return [Node("the model", "", "unknown", fallback=True)] if self.must_delegate else []
        delegated = _delegated(ops)
        return [self._node(op, op["index"] in delegated) for op in ops if op["op_name"] != "DELEGATE"]

    def _node(self, op: Mapping[str, Any], is_delegated: bool) -> Node:
        only_moves = op["op_name"] in _MOVES
        precision = "" if only_moves else _precision([dtype.__name__ for dtype in op["operand_types"] if dtype])
        return Node(
            f"{op['op_name']}_{op['index']}",
            op["op_name"],
            self.delegate if is_delegated else "cpu",
            precision,
            fallback=self.must_delegate and not is_delegated,
            only_moves=only_moves,
        )


def _precision(dtypes: Sequence[str]) -> str:
    return narrowest_float(dtypes) or next((name for name in ("int16", "int8") if name in dtypes), "")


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
    model_formats = (TFLITE,)
    install = "pip install ai-edge-litert tensorflow"
    distributions = ("ai-edge-litert",)
    options = {
        "kernels": Option(
            "xnnpack", tuple(_RESOLVERS), "XNNPACK where it can or for all, or a set of built-in kernels"
        ),
        "delegate": Option("", help="the path of a delegate's library, which must take the whole model"),
    }
    quantized = ("qint8", "qint16")
    calibrates = True
    evidence = Evidence.RAN
    by_default = ("", "kernels=reference")
    converter = LiteRtConverter
    arithmetic = ("flush-to-zero",)
    rank = 70

    def __init__(self) -> None:
        from ai_edge_litert import interpreter

        self.litert = interpreter

    @classmethod
    def arithmetic_for(cls, options: Mapping[str, str], cpu_features: Collection[str]) -> tuple[str, ...]:
        uses_xnnpack = options["kernels"].startswith("xnnpack") and not options["delegate"]
        return (*cls.arithmetic, "xnnpack-arm") if uses_xnnpack and "asimdhp" in cpu_features else cls.arithmetic

    def build(self, model: Model, options: Mapping[str, str]) -> Program:
        path = options["delegate"]
        try:
            delegates = [self.litert.load_delegate(path)] if path else []
        except (OSError, ValueError, AttributeError) as error:
            raise Unavailable(f"the delegate does not load: {error}") from error
        # Beside another delegate, XNNPACK would take what is left and hide it.
        resolver = self.litert.OpResolverType[_RESOLVERS["builtin" if path else options["kernels"]]]
        with unsupported_if(NO_KERNEL):
            interpreter = self.litert.Interpreter(
                model_content=model.data, experimental_delegates=delegates, experimental_op_resolver_type=resolver
            )
        for details, spec in zip(interpreter.get_input_details(), model.inputs):
            if model.format == TFLITE and tuple(details["shape"]) != spec.shape:  # it has a dynamic dimension
                interpreter.resize_tensor_input(details["index"], spec.shape)
        must_delegate = bool(path) or options["kernels"] == "xnnpack-only"
        return LiteRtInterpreter(interpreter, Path(path).name or "xnnpack", must_delegate)

    def reproduction(self, model: Model, options: Mapping[str, str]) -> Reproduction:
        return Reproduction({"model.tflite": model.data}, _scripts.LITERT)
