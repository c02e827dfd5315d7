"""TensorFlow in eager mode."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from ..worker.backend import Backend, Model, Node, Program, narrowest_float, unsupported_if
from ..worker.wire import Tensor

ENVIRONMENT = {"TF_CPP_MIN_LOG_LEVEL": "2"}
_MOVES = {"Cast", "Const", "ExpandDims", "Identity", "NoOp", "Placeholder", "Reshape", "Shape", "Squeeze", "Transpose"}


def load() -> Any:
    import tensorflow as tf

    tf.config.set_visible_devices([], "GPU")
    return tf


def no_kernel(dtype: str) -> str:
    """How TensorFlow says that an op lacks the dtype under test. The same words about another dtype are an error."""
    short = {"float16": "half", "float32": "float", "float64": "double"}.get(dtype, dtype)
    return (
        rf"has DataType {dtype} not in list of allowed values"
        rf"|Value for attr '\w+' of {short} is not in the list of allowed values"
        rf"|(Could not find device for node|No registered '\w+' OpKernel).*=DT_{short.upper()}\b"
    )


class Function(Program):
    """A case's TensorFlow builder, bound to its constants."""

    def __init__(self, tf: Any, model: Model) -> None:
        self.tf = tf
        self.model = model
        self.call = model.bind(tf, self.to_tf)

    def to_tf(self, tensor: Tensor) -> Any:
        return self.tf.constant(tensor.array.view(self.tf.as_dtype(tensor.dtype).as_numpy_dtype))

    def traced(self, jit_compile: bool = False) -> Any:
        signature = [self.tf.TensorSpec(spec.shape, spec.dtype, spec.name) for spec in self.model.inputs]
        function = self.tf.function(self.call, signature, autograph=False, jit_compile=jit_compile)
        with unsupported_if(no_kernel(self.model.dtype)):
            function.get_concrete_function()
        return function

    def run(self, inputs: Sequence[Tensor]) -> list[Tensor]:
        with unsupported_if(no_kernel(self.model.dtype)):
            return [Tensor.of(output.numpy()) for output in self.call(*map(self.to_tf, inputs))]

    def nodes(self, inputs: Sequence[Tensor]) -> list[Node]:
        return [
            Node(op.name, op.type, "cpu", narrowest_float([tensor.dtype.name for tensor in op.inputs]))
            for op in self.traced().get_concrete_function().graph.get_operations()
            if op.type not in _MOVES
        ]


class TensorFlow(Backend):
    name = "tensorflow"
    format = "tensorflow"
    install = "pip install tensorflow"
    environment = ENVIRONMENT
    flushes_subnormals = True
    rank = 50

    def __init__(self) -> None:
        self.tf = load()

    def versions(self) -> dict[str, str]:
        return {"tensorflow": self.tf.__version__}

    def build(self, model: Model, options: Mapping[str, str]) -> Program:
        return Function(self.tf, model)
