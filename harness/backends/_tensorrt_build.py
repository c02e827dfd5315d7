"""From a model to a serialized TensorRT engine, through Polygraphy. TensorRT-RTX can do this much without a GPU."""

from __future__ import annotations

import os
import re
import sys
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from importlib import import_module
from importlib.util import find_spec
from typing import Any

import numpy as np

from ..core.tensor import Array, Tensor
from ..worker.backend import Model, Unsupported, storage_dtype

_TYPES = {"float32": "FLOAT", "float16": "HALF", "bfloat16": "BF16", "int8": "INT8", "uint8": "UINT8"}
_TYPES |= {"int32": "INT32", "int64": "INT64", "bool": "BOOL"}
_NO_SUPPORT = (
    r"(?i)not (currently |yet )?supported|does not support|unsupported|only supports?\b|has no runners that implement"
    r"|\n\[8\] "  # the parser's code for UNSUPPORTED_NODE
)


def load() -> Any:
    """TensorRT, or else TensorRT-RTX. POLYGRAPHY_USE_TENSORRT_RTX=1 picks the latter where both are installed."""
    rtx = next((name for name in ("tensorrt_rtx", "tensorrt_rtx_bindings") if find_spec(name)), None)
    if os.environ.get("POLYGRAPHY_USE_TENSORRT_RTX", "0") == "0" and (find_spec("tensorrt") or not rtx):
        return import_module("tensorrt")
    os.environ["POLYGRAPHY_USE_TENSORRT_RTX"] = "1"
    return sys.modules.setdefault("tensorrt_rtx", import_module(rtx or "tensorrt_rtx"))


class Network:
    """What a native builder is handed: TensorRT's network definition, with `trt` and a few short cuts."""

    def __init__(self, trt: Any, definition: Any) -> None:
        self.trt = trt
        self.definition = definition
        self._weights: list[Array] = []  # TensorRT reads them when it builds, and keeps only their addresses

    def __getattr__(self, name: str) -> Any:
        method = getattr(self.definition, name)

        def checked(*arguments: Any) -> Any:
            layer = method(*arguments)
            if layer is None:
                raise RuntimeError(f"TensorRT refused {name}")
            return layer

        return checked

    def type_of(self, dtype: str) -> Any:
        return getattr(self.trt.DataType, _TYPES[dtype])

    def tensor(self, tensor: Tensor) -> Any:
        array = tensor.array.copy()
        self._weights.append(array)
        weights = self.trt.Weights(self.type_of(tensor.dtype), array.ctypes.data, array.size)
        return self.add_constant(array.shape, weights).get_output(0)

    def constant(self, values: Any, dtype: str, like: Any = None) -> Any:
        """With `like`, cast to that tensor's type."""
        tensor = self.tensor(Tensor.of(np.asarray(values, dtype)))
        return tensor if like is None or like.dtype == tensor.dtype else self.add_cast(tensor, like.dtype).get_output(0)

    def reshape(self, tensor: Any, shape: Any) -> Any:
        layer = self.add_shuffle(tensor)
        layer.reshape_dims = tuple(shape)
        return layer.get_output(0)

    def with_rank(self, tensor: Any, rank: int) -> Any:
        """TensorRT broadcasts only between tensors of one rank."""
        missing = rank - len(tensor.shape)
        return self.reshape(tensor, (1,) * missing + tuple(tensor.shape)) if missing else tensor


class EngineBuilder:
    def __init__(self, trt: Any) -> None:
        from polygraphy.backend import trt as loaders
        from polygraphy.backend.trt import util
        from polygraphy.logger import G_LOGGER

        self.trt = trt
        self.loaders = loaders
        self.messages: list[str] = []
        self.errors: list[str] = []
        builder = self

        class Recorder(trt.ILogger):  # type: ignore[misc]
            """Polygraphy's own logger drops a warning that it has seen before, in an earlier build too."""

            def log(self, severity: Any, message: str) -> None:
                if int(severity) <= int(trt.ILogger.Severity.INFO):
                    builder.messages.append(message)
                    print(message, file=sys.stderr)
                if int(severity) <= int(trt.ILogger.Severity.ERROR):
                    builder.errors.append(message)

        util.TRT_LOGGER = Recorder()
        G_LOGGER.module_severity = G_LOGGER.WARNING

    @property
    def has_weak_typing(self) -> bool:
        return hasattr(self.trt.BuilderFlag, "FP16") and "rtx" not in self.trt.__name__

    @contextmanager
    def in_its_words(self, ours: bool = False) -> Iterator[None]:
        """TensorRT logs what went wrong and returns None. A native builder's own calls are never `unsupported`."""
        self.errors.clear()
        try:
            yield
        except Exception as error:
            lines = [line.strip() for message in self.errors for line in message.splitlines() if line.strip()]
            refusal = "" if ours else next((text for text in self.errors if re.search(_NO_SUPPORT, text)), "")
            if refusal:
                raise Unsupported(" ".join(refusal.split())) from error
            raise RuntimeError("\n".join([*lines[-3:], str(error)])) from error

    def network(self, model: Model, strongly_typed: bool) -> tuple[Any, Any, Any]:
        """The builder, the network, and what must live as long as they do."""
        self.messages.clear()
        dtype = storage_dtype(model.dtype)
        if dtype not in _TYPES:
            raise Unsupported(f"TensorRT's DataType has no {dtype}")
        if not strongly_typed and not self.has_weak_typing:
            raise Unsupported(f"TensorRT {self.trt.__version__} has only strongly typed networks")
        if model.builder is None:
            with self.in_its_words():
                builder, definition, parser = self.loaders.NetworkFromOnnxBytes(
                    model.data, strongly_typed=strongly_typed
                )()
            return builder, definition, parser
        builder, definition = self.loaders.CreateNetwork(strongly_typed=strongly_typed)()
        network = Network(self.trt, definition)
        with self.in_its_words(ours=True):
            inputs = [network.add_input(spec.name, network.type_of(spec.dtype), spec.shape) for spec in model.inputs]
            for index, output in enumerate(model.bind(network, network.tensor)(*inputs)):
                output.name = f"output_{index}"
                definition.mark_output(output)
                if not strongly_typed and output.dtype in (self.trt.float32, self.trt.float16, self.trt.bfloat16):
                    output.dtype = network.type_of(dtype)  # a weakly typed output is float32 unless it is told
        return builder, definition, network

    def serialize(self, network: tuple[Any, Any, Any], dtype: str, options: Mapping[str, str], **more: Any) -> Any:
        settings = {"tf32": options.get("tf32") == "on", "load_timing_cache": options["timing_cache"] or None, **more}
        if options["typing"] == "weak":
            flag = {"float16": "fp16", "bfloat16": "bf16", "qint8": "int8", "float8": "fp8"}.get(dtype)
            settings |= {flag: True} if flag else {}
            if dtype in ("float16", "bfloat16"):
                # The flag only permits the type. A constraint asks for it, and the log then tells of each refusal.
                self._constrain(network[1], getattr(self.trt.DataType, _TYPES[dtype]))
                settings["precision_constraints"] = "prefer"
        with self.in_its_words():
            config = self.loaders.CreateConfig(**settings)
            return self.loaders.EngineBytesFromNetwork(
                network, config, save_timing_cache=settings["load_timing_cache"]
            )()

    def _constrain(self, definition: Any, wanted: Any) -> None:
        untouched = (self.trt.LayerType.CAST, self.trt.LayerType.CONSTANT, self.trt.LayerType.NORMALIZATION)
        for layer in definition:
            first = layer.get_input(0) if layer.num_inputs else None
            if layer.type not in untouched and first is not None and first.dtype == wanted:
                layer.precision = wanted
