"""TensorFlow and XLA on a GPU."""

from __future__ import annotations

from collections.abc import Mapping

from ..worker.backend import SWITCH, Evidence, Model, Option, Program, Unavailable
from . import _cuda
from .tensorflow import TensorFlow
from .xla import Xla


class TensorFlowGpu(TensorFlow):
    name = "tensorflow-gpu"
    install = "pip uninstall tensorflow-cpu && pip install 'tensorflow[and-cuda]'"
    options = {"tf32": Option("off", SWITCH, "TF32 in float32 products and convolutions")}
    environment = {**TensorFlow.environment, "TF_FORCE_GPU_ALLOW_GROWTH": "true"}  # other workers share the GPU
    by_default = ()
    device = "gpu"
    evidence = Evidence.API
    memory_gb = 8.0
    rank = 190

    def __init__(self) -> None:
        self.gpu = _cuda.first_gpu()
        import tensorflow

        self.tf = tensorflow
        if not self.tf.config.list_physical_devices("GPU"):
            raise Unavailable(f"TensorFlow {self.tf.__version__} cannot use the {self.gpu.name}")
        self.tf.config.set_soft_device_placement(False)  # or an op without a GPU kernel runs on the CPU, silently

    def versions(self) -> dict[str, str]:
        return {**super().versions(), **self.gpu.versions}

    def build(self, model: Model, options: Mapping[str, str]) -> Program:
        self.gpu.require(model.dtype)
        return self.program(self.tf, model, self.device, tf32=options["tf32"] == "on")


class XlaGpu(TensorFlowGpu):
    name = "xla-gpu"
    program = Xla.program
    rank = 200
