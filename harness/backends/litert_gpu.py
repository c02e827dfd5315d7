"""LiteRT's GPU accelerator, which compiles a model to WebGPU shaders."""

from __future__ import annotations

import math
import re
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from importlib import import_module
from typing import Any

from ..core.tensor import Tensor
from ..worker.backend import (
    TFLITE,
    Backend,
    Evidence,
    Model,
    Node,
    Option,
    Program,
    Reproduction,
    Spec,
    Unsupported,
    unsupported_if,
)
from ..worker.native_log import native_log
from . import _scripts, _vulkan, litert, tensorflow

_LEFT_TO_THE_CPU = re.compile(r"^([A-Z][A-Z0-9_]*(?: \w+)?): (.+)$", re.MULTILINE)
_REFUSALS = "Following operations are not supported by GPU delegate:"
_PARTLY_ON_THE_GPU = re.compile(r"^[1-9]\d* operations will run on the GPU", re.MULTILINE)
_COMPLAINT = re.compile(r"^(?:ERROR: |E\d{4} .*?\] )(?:\[.*?\] ?)?(.+)$", re.MULTILINE)


def _widened(operand: Spec | Tensor | None) -> Any:
    if isinstance(operand, Spec) and operand.dtype == "float16":
        return replace(operand, dtype="float32")
    if isinstance(operand, Tensor) and operand.dtype == "float16":
        return Tensor.of(operand.array.astype("float32"))
    return operand


class Float32Converter(litert.LiteRtConverter):
    """The GPU takes float32 graphs. float16 is a switch of the accelerator, so that dtype gets a float32 graph too."""

    def convert(self, model: Model, options: Mapping[str, str]) -> bytes:
        if model.dtype == "float16":
            outputs = tensorflow.Function(self.tf, model).traced().get_concrete_function().outputs
            if any(output.dtype.name == "float32" for output in outputs):
                raise Unsupported("the accelerator has one precision for a whole graph, and this one mixes two")
            inputs, operands = list(map(_widened, model.inputs)), list(map(_widened, model.operands))
            model = replace(model, dtype="float32", inputs=inputs, operands=operands)
        return super().convert(model, options)


def _on_the_gpu(op: Node, in_float16: bool, device: str = "gpu") -> Node:
    return replace(op, device=device, precision="float16" if in_float16 and op.precision == "float32" else op.precision)


def _with_fallbacks(ops: Sequence[Node], log: str, in_float16: bool) -> list[Node]:
    """The placement of a model that did not compile for the GPU alone, from the log of that attempt."""
    after_the_heading = log.partition(_REFUSALS)[2]
    refused_ops = after_the_heading.partition("operations will run")[0]
    reasons = dict(_LEFT_TO_THE_CPU.findall(refused_ops))
    if reasons.keys() & {op.op for op in ops} and _PARTLY_ON_THE_GPU.search(log):
        # The accelerator takes only its largest partition, and the log does not say which ops those are.
        return [
            replace(op, fallback=True, note=reasons[op.op])
            if op.op in reasons
            else _on_the_gpu(op, in_float16, "unknown")
            for op in ops
        ]
    complaint = "" if reasons else next(iter(_COMPLAINT.findall(log)), "")
    return [replace(op, fallback=True, note=reasons.get(op.op, complaint)) for op in ops]


class Shaders(Program):
    def __init__(self, compiled: Any, has_float16_ends: bool, placement: list[Node]) -> None:
        self.compiled = compiled
        self.has_float16_ends = has_float16_ends
        self.placement = placement
        self.inputs = compiled.create_input_buffers(0)
        self.outputs = compiled.create_output_buffers(0)

    def run(self, inputs: Sequence[Tensor]) -> list[Tensor]:
        for buffer, tensor in zip(self.inputs, inputs, strict=True):
            buffer.write((_widened(tensor) if self.has_float16_ends else tensor).array)
        self.compiled.run_by_index(0, self.inputs, self.outputs)
        return [self._read(buffer) for buffer in self.outputs]

    def _read(self, buffer: Any) -> Tensor:
        details = buffer.get_tensor_details()
        array = buffer.read(math.prod(details["shape"]), details["dtype"]).reshape(details["shape"])
        return Tensor.of(array.astype("float16") if self.has_float16_ends and array.dtype == "float32" else array)

    def close(self) -> None:
        for buffer in (*self.inputs, *self.outputs):
            buffer.destroy()
        self.compiled.close()


def _has_float16_ends(model: Model) -> bool:
    """Whether its inputs and outputs are float16, though `Float32Converter` has made a float32 graph of it."""
    return model.dtype == "float16" and model.format != TFLITE


def _computes_in_float16(model: Model, options: Mapping[str, str]) -> bool:
    return options["precision"] == "float16" or _has_float16_ends(model)


class LiteRtGpu(Backend):
    name = "litert-gpu"
    format = "tensorflow"
    model_formats = (TFLITE,)
    options = {
        "precision": Option("float32", ("float32", "float16"), "that in which a .tflite file's floats are computed")
    }
    install = litert.LiteRt.install
    distributions = ("ai-edge-litert",)
    by_default = ()
    arithmetic = ("wgsl", "litert-gpu")
    converter = Float32Converter
    lacks = ("bfloat16", "float64")
    evidence = Evidence.SIMULATED
    memory_gb = 2.0
    rank = 100

    def __init__(self) -> None:
        self.api = import_module("ai_edge_litert.compiled_model")
        self.settings = import_module("ai_edge_litert.options")
        self.cpu = litert.LiteRt()
        self.adapter_versions = _vulkan.choose_adapter()
        self.shared = import_module("ai_edge_litert.environment").Environment.create()

    @classmethod
    def arithmetic_for(cls, options: Mapping[str, str], cpu_features: Collection[str]) -> tuple[str, ...]:
        return (*cls.arithmetic, "litert-gpu-float16") if options["precision"] == "float16" else cls.arithmetic

    def versions(self) -> dict[str, str]:
        return {**super().versions(), **self.adapter_versions}

    def _compile(self, model: Model, accelerators: Any, in_float16: bool) -> Any:
        on_the_gpu = self.settings.GpuOptions(enforce_f32=not in_float16)
        options = self.settings.Options(accelerators, gpu_options=on_the_gpu)
        return self.api.CompiledModel.from_buffer(model.data, environment=self.shared, options=options)

    def build(self, model: Model, options: Mapping[str, str]) -> Program:
        """A model that compiles with no CPU to fall back on is proof of its placement.

        `is_fully_accelerated()` is no proof: it is also true of a model that XNNPACK runs.
        """
        on_the_cpu = self.cpu.build(model, {"kernels": "builtin", "delegate": ""})
        ops = on_the_cpu.nodes([])
        kinds = self.settings.HardwareAccelerator
        in_float16 = _computes_in_float16(model, options)
        has_float16_ends = _has_float16_ends(model)
        try:
            with native_log() as log:
                compiled = self._compile(model, kinds.GPU, in_float16)
        except RuntimeError:
            with unsupported_if(litert.NO_KERNEL):
                compiled = self._compile(model, kinds.GPU | kinds.CPU, in_float16)
            return Shaders(compiled, has_float16_ends, _with_fallbacks(ops, log.getvalue(), in_float16))
        return Shaders(compiled, has_float16_ends, [_on_the_gpu(op, in_float16) for op in ops])

    def reproduction(self, model: Model, options: Mapping[str, str]) -> Reproduction:
        code = _scripts.LITERT_GPU.replace("IN_FLOAT16", str(_computes_in_float16(model, options)))
        return Reproduction({"model.tflite": model.data}, _scripts.SOFTWARE_VULKAN + code)
