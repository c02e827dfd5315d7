"""ONNX Runtime on its WebGPU provider."""

from __future__ import annotations

from ..worker.backend import OPSET_21_OR_LATER, Evidence
from .onnxruntime import OPTIMIZER, OnnxRuntime


class OnnxRuntimeWebGpu(OnnxRuntime):
    name = "onnxruntime-webgpu"
    install = "pip install onnxruntime onnxruntime-ep-webgpu"
    options = {"opset": OPSET_21_OR_LATER, "optimizer": OPTIMIZER}
    by_default = ()
    arithmetic = ("wgsl", "onnxruntime-webgpu")
    quantized = ("qint8",)
    lacks = ("bfloat16", "float64")  # WGSL has neither
    evidence = Evidence.SIMULATED
    memory_gb = 2.0
    rank = 90
    package = "onnxruntime_ep_webgpu"
