"""The CUDA backends' own code, with the CPU in the GPU's place."""

from opdiff.backends import _cuda
from opdiff.backends.onnxruntime import OnnxRuntime
from opdiff.backends.onnxruntime_gpu import OnnxRuntimeCuda, OnnxRuntimeTensorRt
from opdiff.backends.tensorflow import TensorFlow
from opdiff.backends.tensorflow_gpu import TensorFlowGpu
from opdiff.backends.torch import Torch
from opdiff.backends.torch_cuda import TorchCuda

TURING = _cuda.Gpu("Tesla T4", (7, 5), "12.4")


class TorchOnCpu(TorchCuda):
    name, device, gpu = "torch-on-cpu", "cpu", TURING
    __init__ = Torch.__init__


class CudaNotLoaded(OnnxRuntimeCuda):
    name, gpu = "cuda-not-loaded", TURING
    __init__ = OnnxRuntime.__init__


class TensorRtNotLoaded(OnnxRuntimeTensorRt):
    name, gpu = "tensorrt-not-loaded", TURING
    __init__ = OnnxRuntime.__init__


class TensorFlowPlacesSoftly(TensorFlowGpu):
    """With TensorFlow's default, under which /GPU:0 silently means the CPU."""

    name, gpu = "tensorflow-soft", TURING
    __init__ = TensorFlow.__init__
