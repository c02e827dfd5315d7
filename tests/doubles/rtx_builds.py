"""The tensorrt backend as far as it goes without a GPU: it builds a real engine with TensorRT-RTX and stops there."""

from opdiff.backends import _cuda, _tensorrt_build
from opdiff.backends.tensorrt import TensorRt
from opdiff.worker.backend import Unsupported


class RtxBuilds(TensorRt):
    name = "rtx-builds"

    def __init__(self):
        self.builder = _tensorrt_build.EngineBuilder(_tensorrt_build.load())
        self.trt = self.builder.trt
        self.gpu = _cuda.Gpu("none", (8, 9), "0")

    def load(self, model, serialized, outputs):
        assert serialized.nbytes > 1000
        raise Unsupported(f"built, with {len(outputs)} outputs")
