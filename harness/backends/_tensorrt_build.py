"""From a model to a serialized TensorRT engine, through Polygraphy. TensorRT-RTX can do this much without a GPU."""

from __future__ import annotations

import glob
import os
import re
import sys
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from importlib import import_module
from importlib.util import find_spec
from typing import Any

import numpy as np

from ..core.tensor import Array, Tensor
from ..worker.backend import Model, Spec, Unavailable, Unsupported, storage_dtype

TYPES = {"float32": "FLOAT", "float16": "HALF", "bfloat16": "BF16", "float8_e4m3fn": "FP8", "bool": "BOOL"}
TYPES |= {"int8": "INT8", "uint8": "UINT8", "int32": "INT32", "int64": "INT64"}
# The parser's error codes tell nothing: it gives UNSUPPORTED_NODE for most failures, and INVALID_NODE for a missing op.
_NO_SUPPORT = re.compile(
    r"not (currently |yet )?supported|(does not|doesn't) (currently )?support|\bunsupported\b|only supports?\b"
    r"|\bonly [^.\n]* (is|are) supported|(must|required to) be an initializer|cannot be used together"
    r"|has no runners that implement|plugin (was )?not found"
    r"|In function check\w+:\s+\[8\] false\s*$",  # the check of an op that the parser lacks can only fail
    re.IGNORECASE,
)
_ABOUT_THE_MACHINE = re.compile(r"Target GPU SM|Cuda (Runtime|Driver)")

Sizes = tuple[int, ...]
"""An input's shape. For a shape tensor, whose values decide the shape of another tensor, it is those values."""
_ROOM = 256
"""An axis that has changed once may grow at least to this, since each new engine takes seconds or minutes."""


def is_refusal(message: str) -> bool:
    """Whether a logged error says that TensorRT lacks an op, an attribute or a dtype."""
    return bool(_NO_SUPPORT.search(message)) and not _ABOUT_THE_MACHINE.search(message)


def load() -> Any:
    """TensorRT, or else TensorRT-RTX. POLYGRAPHY_USE_TENSORRT_RTX=1 picks the latter where both are installed."""
    rtx = next((name for name in ("tensorrt_rtx", "tensorrt_rtx_bindings") if find_spec(name)), None)
    if os.environ.get("POLYGRAPHY_USE_TENSORRT_RTX", "0") == "0" and (find_spec("tensorrt") or not rtx):
        return import_module("tensorrt")
    os.environ["POLYGRAPHY_USE_TENSORRT_RTX"] = "1"
    return sys.modules.setdefault("tensorrt_rtx", import_module(rtx or "tensorrt_rtx"))


@dataclass(frozen=True)
class ShapeRange:
    least: Sizes
    tuned_for: Sizes
    most: Sizes

    @classmethod
    def only(cls, sizes: Sizes) -> ShapeRange:
        return cls(sizes, sizes, sizes)

    def admits(self, sizes: Sizes) -> bool:
        return all(least <= size <= most for least, size, most in zip(self.least, sizes, self.most))

    def widened_to(self, shape: Sizes) -> ShapeRange:
        """An axis that has never changed stays fixed: the network may allow it no other size."""
        bounds = [
            (size, size) if least == size == most else (min(least, size, 1), max(most, 2 * size, _ROOM))
            for least, size, most in zip(self.least, shape, self.most)
        ]
        return ShapeRange(tuple(least for least, _ in bounds), shape, tuple(most for _, most in bounds))


@dataclass(frozen=True)
class Profile:
    """The optimization profile: the shapes for which an engine with dynamic axes is built."""

    shapes: Mapping[str, ShapeRange]
    shape_tensors: Mapping[str, Sizes]
    """The values of the inputs that are shape tensors. They get no range, since -1 and 0 have meanings of their own."""

    @classmethod
    def only(cls, shapes: Mapping[str, Sizes], shape_tensors: Mapping[str, Sizes]) -> Profile:
        return cls({name: ShapeRange.only(shape) for name, shape in shapes.items()}, shape_tensors)

    @property
    def ranges(self) -> dict[str, ShapeRange]:
        return {**self.shapes, **{name: ShapeRange.only(values) for name, values in self.shape_tensors.items()}}

    def admits(self, run: Profile) -> bool:
        """`run` is the profile of one set of inputs."""
        shapes_fit = all(self.shapes[name].admits(given.tuned_for) for name, given in run.shapes.items())
        return shapes_fit and run.shape_tensors == self.shape_tensors

    def widened_to(self, run: Profile) -> Profile:
        shapes = {name: self.shapes[name].widened_to(given.tuned_for) for name, given in run.shapes.items()}
        return Profile(shapes, run.shape_tensors)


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
        return getattr(self.trt.DataType, TYPES[dtype])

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


class Definition:
    """A finished network, from which any number of engines can be built."""

    def __init__(self, builder: Any, network: Any, owner_of_weights: object) -> None:
        self.parts = (builder, network, owner_of_weights)
        self.network = network
        tensors = [network.get_input(index) for index in range(network.num_inputs)]
        self.inputs = {tensor.name: tensor for tensor in tensors}
        self.outputs: list[str] = [network.get_output(index).name for index in range(network.num_outputs)]
        self.shape_tensors = {tensor.name for tensor in tensors if tensor.is_shape_tensor}

    def profile_of(self, inputs: Mapping[str, Tensor]) -> Profile:
        arrays = {name: tensor.array for name, tensor in inputs.items()}
        shapes = {name: array.shape for name, array in arrays.items() if name not in self.shape_tensors}
        return Profile.only(shapes, {name: tuple(map(int, arrays[name].flat)) for name in self.shape_tensors})

    def profile_before_a_run(self, specs: Sequence[Spec]) -> Profile | None:
        """None if only the inputs can tell: the engine depends on their values, or the specs leave the shapes open."""
        shapes = {spec.name: spec.shape for spec in specs if spec.name in self.inputs}
        ranks_agree = all(len(shape) == len(self.inputs[name].shape) for name, shape in shapes.items())
        return Profile.only(shapes, {}) if ranks_agree and not self.shape_tensors else None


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

    def _is_strong(self, typing: str) -> bool:
        return not self.has_weak_typing if typing == "auto" else typing == "strong"

    @property
    def has_qdq_on_the_dla(self) -> bool:
        """The parser's flag came with the first release that is known to run Q/DQ layers there."""
        return hasattr(self.trt.OnnxParserFlag, "ENABLE_UINT8_AND_ASYMMETRIC_QUANTIZATION_DLA")

    def check_that_it_builds(self) -> None:
        """On a GPU that is too new or too old for this TensorRT, every build fails."""

        def relu(network: Network, x: Any) -> Any:
            return network.add_activation(x, self.trt.ActivationType.RELU).get_output(0)

        spec = Spec("x", "float32", (1, 8))
        try:
            definition = self.define(Model("float32", [spec], builder=relu, operands=[spec]), "strong")
            options = {"typing": "strong", "timing_cache": ""}
            self.serialize(definition, Profile.only({spec.name: spec.shape}, {}), "float32", options)
        except (RuntimeError, Unsupported) as error:
            raise Unavailable(f"TensorRT {self.trt.__version__} cannot build one Relu here: {error}") from error

    @contextmanager
    def with_logged_errors(self, may_refuse: bool = True) -> Iterator[None]:
        """Puts the logged errors into an exception, since TensorRT only logs what went wrong and returns None.

        Without `may_refuse` it is never `Unsupported`, as befits a native builder's own calls.
        """
        self.errors.clear()
        try:
            yield
        except Exception as error:
            lines = [line.strip() for message in self.errors for line in message.splitlines() if line.strip()]
            refusal = next((text for text in self.errors if is_refusal(text)), "") if may_refuse else ""
            if refusal:
                raise Unsupported(" ".join(refusal.split())) from error
            raise RuntimeError("\n".join([*lines[-3:], str(error)])) from error

    def define(self, model: Model, typing: str, for_dla: bool = False) -> Definition:
        dtype, strongly_typed = storage_dtype(model.dtype), self._is_strong(typing)
        if dtype not in TYPES:
            raise Unsupported(f"TensorRT's DataType has no {dtype}")
        if not strongly_typed and not self.has_weak_typing:
            raise Unsupported(f"TensorRT {self.trt.__version__} has only strongly typed networks")
        if model.builder is None:
            return self._parse(model.data, strongly_typed, for_dla)
        builder, definition = self.loaders.CreateNetwork(strongly_typed=strongly_typed)()
        network = Network(self.trt, definition)
        with self.with_logged_errors(may_refuse=False):
            inputs = [network.add_input(spec.name, network.type_of(spec.dtype), spec.shape) for spec in model.inputs]
            for index, output in enumerate(model.bind(network, network.tensor)(*inputs)):
                output.name = f"output_{index}"
                definition.mark_output(output)
                if not strongly_typed and output.dtype in (self.trt.float32, self.trt.float16, self.trt.bfloat16):
                    output.dtype = network.type_of(dtype)  # a weakly typed output is float32 unless it is told
        return Definition(builder, definition, network)

    def _parse(self, data: bytes, strongly_typed: bool, for_dla: bool) -> Definition:
        flags = [self.trt.OnnxParserFlag.NATIVE_INSTANCENORM]  # the parser's default, which Polygraphy would clear
        if for_dla and hasattr(self.trt.OnnxParserFlag, "ADJUST_FOR_DLA"):
            flags.append(self.trt.OnnxParserFlag.ADJUST_FOR_DLA)
        with self.with_logged_errors():
            builder, network, parser = self.loaders.NetworkFromOnnxBytes(data, flags, strongly_typed=strongly_typed)()
        for layer in network:
            if layer.type.name == "ATTENTION_INPUT":
                layer.__class__ = self.trt.IAttentionInputLayer  # how the bindings cast a layer
                layer.attention.decomposable = True  # or only what a fused kernel takes can be built
        return Definition(builder, network, (parser, data))

    def serialize(
        self, definition: Definition, profile: Profile, dtype: str, options: Mapping[str, str], **more: bool
    ) -> Any:
        self.messages.clear()
        ranges = self.loaders.Profile()
        for name, sizes in profile.ranges.items():
            ranges.add(glob.escape(name), sizes.least, sizes.tuned_for, sizes.most)  # Polygraphy takes a pattern
        settings = {"tf32": options.get("tf32") == "on", "load_timing_cache": options["timing_cache"] or None, **more}
        if not self._is_strong(options["typing"]):
            flag = {"float16": "fp16", "bfloat16": "bf16", "qint8": "int8", "float8": "fp8"}.get(dtype)
            if flag:
                settings[flag] = True
            if dtype in ("float16", "bfloat16"):
                # The flag only permits the type. A constraint asks for it, and the log then tells of each refusal.
                self._constrain(definition.network, getattr(self.trt.DataType, TYPES[dtype]))
                settings["precision_constraints"] = "prefer"
        with self.with_logged_errors():
            config = self.loaders.CreateConfig(profiles=[ranges], **settings)
            return self.loaders.EngineBytesFromNetwork(
                definition.parts, config, save_timing_cache=settings["load_timing_cache"]
            )()

    def _constrain(self, definition: Any, wanted: Any) -> None:
        untouched = (self.trt.LayerType.CAST, self.trt.LayerType.CONSTANT, self.trt.LayerType.NORMALIZATION)
        for layer in definition:
            first = layer.get_input(0) if layer.num_inputs else None
            if layer.type not in untouched and first is not None and first.dtype == wanted:
                layer.precision = wanted
