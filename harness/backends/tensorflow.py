"""TensorFlow in eager mode."""

from __future__ import annotations

import json
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, ClassVar

from ..core.tensor import Tensor
from ..worker.backend import (
    GRAPH_DEF,
    Backend,
    Evidence,
    Model,
    Node,
    Program,
    Reproduction,
    Runtime,
    narrowest_float,
    unsupported_if,
)
from . import _scripts

_MOVES = {"Cast", "Const", "ExpandDims", "Identity", "NoOp", "Placeholder", "Reshape", "Shape", "Squeeze", "Transpose"}


class WithTensorFlow(Runtime):
    """TensorFlow in a worker, kept off the GPU."""

    environment: ClassVar[Mapping[str, str]] = {"TF_CPP_MIN_LOG_LEVEL": "2"}

    def __init__(self) -> None:
        import tensorflow

        self.tf: Any = tensorflow
        self.tf.config.set_visible_devices([], "GPU")

    def versions(self) -> dict[str, str]:
        return {"tensorflow": self.tf.__version__}


def device_name(device: str) -> str:
    """TensorFlow's name for the first `cpu` or `gpu`."""
    return f"/{device.upper()}:0"


def no_kernel(dtype: str) -> str:
    """How TensorFlow says that an op lacks the dtype under test. The same words about another dtype are an error."""
    short = {"float16": "half", "float32": "float", "float64": "double"}.get(dtype, dtype)
    return (
        rf"has DataType {dtype} not in list of allowed values"
        rf"|Value for attr '\w+' of {short} is not in the list of allowed values"
        rf"|(Could not find device for node|No registered '\w+' OpKernel).*=DT_{short.upper()}\b"
    )


def _with_a_builder(tf: Any, model: Model) -> Model:
    """A user's graph as a builder. Grappler is off, so that it runs op by op as in eager mode."""
    graph = tf.compat.v1.GraphDef.FromString(model.data)
    outputs = [f"{node.name}:0" for node in graph.node if node.name.startswith("output_")]
    tf.config.optimizer.set_experimental_options({"disable_meta_optimizer": True})

    def imported(*tensors: Any) -> Any:
        feed = {f"input_{index}:0": tensor for index, tensor in enumerate(tensors)}
        return tf.graph_util.import_graph_def(graph, feed, outputs)

    eager = tf.function(imported, autograph=False)
    specs = [replace(spec, name=f"input_{index}") for index, spec in enumerate(model.inputs)]

    def builder(_: Any, *tensors: Any) -> Any:
        return (eager if tf.executing_eagerly() else imported)(*tensors)

    return replace(model, builder=builder, inputs=specs, operands=specs, format="")


class Function(Program):
    """A case's TensorFlow builder, bound to its constants."""

    def __init__(self, tf: Any, model: Model, device: str = "cpu", tf32: bool = False) -> None:
        self.tf = tf
        self.model = _with_a_builder(tf, model) if model.format == GRAPH_DEF else model
        self.device = device
        self.tf32 = tf32
        self.ran_on = device
        self.call = self.model.bind(tf, self.to_tf)

    def to_tf(self, tensor: Tensor) -> Any:
        return self.tf.constant(tensor.array.view(self.tf.as_dtype(tensor.dtype).as_numpy_dtype))

    def traced(self, jit_compile: bool = False) -> Any:
        signature = [self.tf.TensorSpec(spec.shape, spec.dtype, spec.name) for spec in self.model.inputs]
        function = self.tf.function(self.call, signature, autograph=False, jit_compile=jit_compile)
        with unsupported_if(no_kernel(self.model.dtype)):
            function.get_concrete_function()
        return function

    def run(self, inputs: Sequence[Tensor]) -> list[Tensor]:
        self.tf.config.experimental.enable_tensor_float_32_execution(self.tf32)  # it is on by default
        no_gpu_kernel = r"|Could not satisfy (explicit )?device specification"
        with unsupported_if(no_kernel(self.model.dtype) + no_gpu_kernel), self.tf.device(device_name(self.device)):
            outputs = self.call(*map(self.to_tf, inputs))
        # backing_device: the GPU's int32 kernels keep their tensors, and do their work, on the host.
        places = {
            self.tf.DeviceSpec.from_string(output.backing_device).device_type.lower()
            for output in outputs
            if output.dtype.name != "int32" or self.model.dtype == "int32"
        }
        self.ran_on = min(places - {self.device}, default=self.device)
        return [Tensor.of(output.numpy()) for output in outputs]

    def node(self, name: str, op: str, precision: str) -> Node:
        return Node(name, op, self.ran_on, precision, fallback=self.ran_on != self.device)

    def nodes(self, inputs: Sequence[Tensor]) -> list[Node]:
        return [
            self.node(op.name, op.type, narrowest_float([tensor.dtype.name for tensor in op.inputs]))
            for op in self.traced().get_concrete_function().graph.get_operations()
            if op.type not in _MOVES
        ]


class TensorFlow(WithTensorFlow, Backend):
    name = "tensorflow"
    format = "tensorflow"
    model_formats = (GRAPH_DEF,)
    install = "pip install tensorflow"
    arithmetic = ("flush-to-zero",)
    program: ClassVar[type[Function]] = Function
    evidence = Evidence.RAN
    rank = 50

    def build(self, model: Model, options: Mapping[str, str]) -> Program:
        return self.program(self.tf, model)

    def reproduction(self, model: Model, options: Mapping[str, str]) -> Reproduction:
        # Bound while it is traced, so that the weights are constants of the graph.
        function = Function(self.tf, model)
        function.call = lambda *inputs: function.model.bind(self.tf, function.to_tf)(*inputs)
        traced = function.traced().get_concrete_function()
        ends = {
            "inputs": [tensor.name for tensor in traced.inputs],
            "outputs": [tensor.name for tensor in traced.outputs],
            "jit_compile": self.program is not Function,
            "device": device_name(self.device),
        }
        files = {"model.pbtxt": str(traced.graph.as_graph_def()).encode(), "graph.json": json.dumps(ends).encode()}
        return Reproduction(files, _scripts.TENSORFLOW)
