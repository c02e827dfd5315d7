"""TensorRT 10, 11 and TensorRT-RTX on a GPU, and TensorRT on a DLA."""

from __future__ import annotations

import json
import os
import sys
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from importlib import import_module
from pathlib import Path
from typing import Any, ClassVar

from ..core.tensor import Tensor, storage
from ..worker.backend import (
    ONNX_OPTIONS,
    SWITCH,
    Backend,
    Evidence,
    Model,
    Node,
    Option,
    Program,
    Reproduction,
    Unavailable,
    Unsupported,
)
from . import _cuda, _scripts, _tensorrt_build, _tensorrt_layers
from ._tensorrt_build import TYPES, Definition, Profile

Loaded = tuple[Any, list[Node]]
"""Polygraphy's runner of an engine, and the engine's layers."""

_DTYPES = {name: dtype for dtype, name in TYPES.items()}
_SHARED = {
    **ONNX_OPTIONS,
    "route": Option("onnx", ("onnx", "native"), "the ONNX parser, or the case's builder for the layer API"),
    "timing_cache": Option("", help="a file that keeps tactic timings between builds"),
}


@dataclass(frozen=True)
class Built:
    serialized: Any
    fell_back: bool = False
    """The engine did not build for the DLA alone."""


class RebuildingProgram(Program):
    """One network, and an engine that is built anew whenever the inputs lie outside its profile.

    Tensors go in and come out as raw bytes, since Polygraphy can hold bfloat16 only in torch tensors.
    """

    def __init__(self, definition: Definition, names: Sequence[str], build: Callable[[Profile], Loaded]) -> None:
        self.definition = definition
        self.names = names
        self.build = build
        self.profile: Profile | None = None
        """That of the engine, while there is one."""

    def prepare_for(self, needed: Profile) -> None:
        if self.profile is None or not self.profile.admits(needed):
            profile = self.profile.widened_to(needed) if self.profile else needed
            self.close()  # the GPU may have room for only one
            runner, self.placement = self.build(profile)
            runner.activate()
            self.runner, self.profile = runner, profile

    def _dtype_of(self, name: str) -> str:
        own_name: str = self.runner.engine.get_tensor_dtype(name).name
        return _DTYPES.get(own_name, own_name)

    def run(self, inputs: Sequence[Tensor]) -> list[Tensor]:
        given = {name: tensor for name, tensor in zip(self.names, inputs) if name in self.definition.inputs}
        self.prepare_for(self.definition.profile_of(given))
        for name, tensor in given.items():
            if tensor.dtype != self._dtype_of(name):
                raise RuntimeError(f"the engine takes {name} as {self._dtype_of(name)}, not as {tensor.dtype}")
        feed = {name: tensor.array for name, tensor in given.items()}
        results = self.runner.infer(feed, check_inputs=False, return_raw_buffers=True)
        return [self._tensor(results[name], self._dtype_of(name)) for name in self.definition.outputs]

    @staticmethod
    def _tensor(raw: Any, dtype: str) -> Tensor:
        own_bytes = raw.array.copy()  # the runner reuses its buffers
        return Tensor(dtype, own_bytes.view(storage(dtype)).reshape(tuple(raw.shape)))

    def close(self) -> None:
        if self.profile:
            self.runner.deactivate()
            self.runner = self.profile = None


class TensorRt(Backend):
    name = "tensorrt"
    format = "onnx"
    install = "pip install tensorrt polygraphy  # or tensorrt-rtx in the place of tensorrt"
    distributions = ("polygraphy",)
    options = {
        **_SHARED,
        "typing": Option("strong", ("strong", "weak"), "weak typing is in TensorRT 10 only"),
        "tf32": Option("off", SWITCH, "TF32 in float32 products and convolutions"),
    }
    by_default = ()
    quantized: ClassVar[tuple[str, ...]] = ("qint8", "float8")
    evidence = Evidence.BUILDS
    arithmetic = ("flush-to-zero", "half-sums")
    memory_gb = 16.0
    rank = 150
    on_dla = False

    def __init__(self) -> None:
        self.builder = _tensorrt_build.EngineBuilder(_tensorrt_build.load())
        self.trt = self.builder.trt
        self.gpu = _cuda.first_gpu()
        # Polygraphy looks for libcudart on this path, and does not know where the CUDA 13 wheels keep it.
        wheels = [str(folder) for entry in sys.path if (folder := Path(entry, "nvidia/cu13/lib")).is_dir()]
        os.environ["LD_LIBRARY_PATH"] = os.pathsep.join(filter(None, [os.environ.get("LD_LIBRARY_PATH"), *wheels]))
        import_module("polygraphy.cuda").wrapper()
        self.builder.check_that_it_builds()

    @classmethod
    def format_for(cls, options: Mapping[str, str]) -> str:
        return "tensorrt" if options["route"] == "native" else "onnx"

    @classmethod
    def takes(cls, dtype: str, options: Mapping[str, str]) -> bool:
        return super().takes(dtype, options) and not (dtype in cls.quantized and options["route"] == "native")

    def versions(self) -> dict[str, str]:
        package = "tensorrt-rtx" if "rtx" in self.trt.__name__ else "tensorrt"
        return {package: self.trt.__version__, **super().versions(), **self.gpu.versions}

    def build(self, model: Model, options: Mapping[str, str]) -> Program:
        self.gpu.require(model.dtype)
        definition = self.define(model, options)

        def engine(profile: Profile) -> Loaded:
            return self.load(self.serialize(definition, profile, model.dtype, options))

        engines = RebuildingProgram(definition, [spec.name for spec in model.inputs], engine)
        if profile := definition.profile_before_a_run(model.inputs):
            engines.prepare_for(profile)
        return engines

    def define(self, model: Model, options: Mapping[str, str]) -> Definition:
        return self.builder.define(model, options["typing"], self.on_dla)

    def serialize(self, definition: Definition, profile: Profile, dtype: str, options: Mapping[str, str]) -> Built:
        return Built(self.builder.serialize(definition, profile, dtype, options))

    def load(self, built: Built) -> Loaded:
        log = list(self.builder.messages)
        with self.builder.with_logged_errors(may_refuse=False):
            engine = self.builder.loaders.EngineFromBytes(built.serialized)()
        inspected = engine.create_engine_inspector().get_engine_information(self.trt.LayerInformationFormat.JSON)
        layers = _tensorrt_layers.nodes(inspected, log, self.on_dla, built.fell_back)
        return self.builder.loaders.TrtRunner(engine), layers

    def reproduction(self, model: Model, options: Mapping[str, str]) -> Reproduction:
        files = {"model.onnx": model.data} if model.data else {}
        try:
            definition = self.define(model, options)
            profile = definition.profile_before_a_run(model.inputs)
            if profile is None:
                return Reproduction(files, why_not="the engine depends on the values of inputs that are shapes")
            built = self.serialize(definition, profile, model.dtype, options)
        except RuntimeError:
            return Reproduction(files, why_not="the engine does not build; see build.log")
        files |= {"model.engine": bytes(built.serialized), "outputs.json": json.dumps(definition.outputs).encode()}
        return Reproduction(files, _scripts.TENSORRT)


class TensorRtDla(TensorRt):
    name = "tensorrt-dla"
    install = "JetPack's TensorRT (10.7 or earlier, or 11.4.1), then pip install polygraphy"
    options = {**_SHARED, "typing": Option("auto", ("auto", "strong", "weak"), "auto is weak where the version has it")}
    quantized = ("qint8",)
    evidence = Evidence.API
    rank = 160
    on_dla = True

    def __init__(self) -> None:
        super().__init__()
        builder, _ = self.builder.loaders.CreateNetwork()()
        if not getattr(builder, "num_DLA_cores", 0):  # the DLA's API is there on every machine
            raise Unavailable(f"TensorRT {self.trt.__version__} finds no DLA core")

    def define(self, model: Model, options: Mapping[str, str]) -> Definition:
        if model.dtype not in ("float16", "qint8"):
            raise Unsupported("the DLA computes in float16 and int8 only")
        return super().define(model, options)

    def serialize(self, definition: Definition, profile: Profile, dtype: str, options: Mapping[str, str]) -> Built:
        # With no fallback allowed, an engine that builds is the proof of its placement. But linear inputs and outputs
        # may need the GPU to reformat them, and then the inspector says where each layer went.
        try:
            return Built(self.builder.serialize(definition, profile, dtype, options, use_dla=True))
        except (RuntimeError, Unsupported) as error:
            if dtype == "qint8" and not self.builder.has_qdq_on_the_dla:
                raise Unsupported(f"TensorRT {self.trt.__version__} runs no Q/DQ graph on the DLA: {error}") from error
        serialized = self.builder.serialize(definition, profile, dtype, options, use_dla=True, allow_gpu_fallback=True)
        return Built(serialized, fell_back=True)
