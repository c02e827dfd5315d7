"""The TensorRT backends as far as they go without a GPU: TensorRT-RTX builds real engines, and cannot load them."""

import sys
from types import SimpleNamespace

from opdiff.backends import _cuda, _tensorrt_build
from opdiff.backends.tensorrt import TensorRt, TensorRtDla
from opdiff.worker.backend import Unsupported


def pretend_to_have_a_gpu(cudart=None):
    _tensorrt_build.load()
    _cuda.first_gpu = lambda: _cuda.Gpu("none", (8, 9), "0")
    import polygraphy.cuda

    sys.modules[polygraphy.cuda.wrapper.__module__].G_CUDA = cudart or SimpleNamespace()


class RtxBuilds(TensorRt):
    name = "rtx-builds"

    def __init__(self):
        pretend_to_have_a_gpu()
        super().__init__()

    def load(self, built):
        assert built.serialized.nbytes > 1000
        raise Unsupported(f"built, with {built.serialized.nbytes} bytes")


class RtxOnANewerGpu(RtxBuilds):
    name = "rtx-on-a-newer-gpu"

    def __init__(self):
        trt = _tensorrt_build.load()

        def fail(builder, network, config):
            builder.logger.log(
                trt.ILogger.Severity.ERROR,
                "IBuilder::buildSerializedNetwork: Error Code 9: API Usage Error "
                "(Target GPU SM 120 is not supported by this TensorRT release.)",
            )

        trt.Builder.build_serialized_network = fail
        super().__init__()


class RtxWithoutDla(TensorRtDla):
    """It parses for the DLA, and then every build fails, as does one with a layer that the DLA lacks."""

    name = "rtx-without-dla"

    def __init__(self):
        pretend_to_have_a_gpu()
        TensorRt.__init__(self)

    def serialize(self, definition, profile, dtype, options):
        parser, _ = definition.parts[2]
        flags = [name for name, flag in self.trt.OnnxParserFlag.__members__.items() if parser.get_flag(flag)]

        def fail(*_, use_dla, allow_gpu_fallback=False):
            raise RuntimeError(f"parsed with {flags}; fallback {'allowed' if allow_gpu_fallback else 'forbidden'}")

        self.builder.serialize = fail
        return super().serialize(definition, profile, dtype, options)


class RtxWithoutQdqOnDla(RtxWithoutDla):
    name = "rtx-without-qdq-on-dla"

    def __init__(self):
        super().__init__()
        del self.trt.OnnxParserFlag.ENABLE_UINT8_AND_ASYMMETRIC_QUANTIZATION_DLA
