"""The interface of a backend. The parent reads its class attributes; only a worker makes an instance."""

from __future__ import annotations

import os
import re
import tempfile
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from enum import Enum
from importlib import metadata
from itertools import islice
from typing import Any, ClassVar

from ..core.dtypes import QUANTIZED as QUANTIZED
from ..core.placement import PlacedNode
from ..core.tensor import Tensor

ONNX, ATEN, TFLITE, GRAPH_DEF = "onnx", "aten", "tflite", "graphdef"
"""The formats of whole models."""

GPU, SIMULATOR = "gpu", "simulator"
"""Among a result's versions: the GPU's name, and what stood in for the hardware, if anything did."""


class Unavailable(Exception):
    """The backend cannot run here: no such device, or a runtime that does not load."""


class ChangedInput(Exception):
    """The run has written to the input at this place."""

    def __init__(self, place: int) -> None:
        super().__init__(f"the run changes its input {place}")


class Unsupported(Exception):
    """The runtime says that it has no such op or dtype. Raise it only with the runtime's own words."""


@contextmanager
def unsupported_if(pattern: str) -> Iterator[None]:
    """Turns an error that matches into `Unsupported`, with the line that matched; any other stays an error."""
    try:
        yield
    except Exception as error:
        for line in str(error).splitlines():
            if re.search(pattern, line):
                raise Unsupported(line.rpartition(": error: ")[2].strip()) from error
        raise


def scratch() -> str:
    """A folder for temporary files. The parent removes it with the worker, also after a crash."""
    return os.environ.get("OPDIFF_SCRATCH") or tempfile.gettempdir()


def storage_dtype(dtype: str) -> str:
    """The dtype of the graph's inputs and outputs: a quantized graph takes and gives float32."""
    return "float32" if dtype in QUANTIZED else dtype


@dataclass(frozen=True)
class Spec:
    """An input of a model."""

    name: str
    dtype: str
    shape: tuple[int, ...]


@dataclass(frozen=True)
class Model:
    """What to build: `data` in the ONNX format or after a converter, and a Python builder in the other formats."""

    dtype: str
    inputs: Sequence[Spec]
    data: bytes = b""
    builder: Callable[..., Any] | None = None
    operands: Sequence[Spec | Tensor | None] = ()
    attributes: Mapping[str, Any] = field(default_factory=dict)
    folder: str = ""
    """Holds a model's weights. For an ONNX model it is the working folder during the build."""
    calibration: Sequence[Sequence[Tensor]] = ()
    """Sets of inputs, for a backend that quantizes the model itself."""
    format: str = ""
    """For a user's model, the format of `data`: one of the backend's `model_formats`."""
    is_borrowed: bool = False
    """The builder was not written for any backend, so one that cannot trace it does not support it."""

    def bind(self, library: Any, convert: Callable[[Tensor], Any]) -> Callable[..., tuple[Any, ...]]:
        """The builder as a function of the inputs alone, with the constants converted once."""
        builder = self.builder
        assert builder is not None
        fixed = [convert(operand) if isinstance(operand, Tensor) else None for operand in self.operands]
        is_input = [isinstance(operand, Spec) for operand in self.operands]
        attributes = dict(self.attributes)

        def function(*inputs: Any) -> tuple[Any, ...]:
            feed = iter(inputs)
            operands = [next(feed) if is_fed else constant for is_fed, constant in zip(is_input, fixed)]
            outputs = builder(library, *operands, **attributes)
            return tuple(outputs) if isinstance(outputs, (tuple, list)) else (outputs,)

        return function


Node = PlacedNode
"""What `Program.nodes` returns."""

_NARROWEST_FIRST = ("bfloat16", "float16", "float32", "float64")


def narrowest_float(dtypes: Sequence[str]) -> str:
    return next((name for name in _NARROWEST_FIRST if name in dtypes), "")


@dataclass(frozen=True)
class Reproduction:
    """A model's files, and the source of a `run(inputs)` that needs only those, numpy and the runtime."""

    files: Mapping[str, bytes] = field(default_factory=dict)
    code: str = ""
    why_not: str = ""


class Program:
    """A built model."""

    placement: Sequence[Node] = ()
    """What will run, where the build already shows it."""

    def run(self, inputs: Sequence[Tensor]) -> list[Tensor]:
        raise NotImplementedError

    def in_other_layouts(self, inputs: Sequence[Tensor]) -> dict[str, list[Tensor]]:
        """For a runtime that takes strides: the outputs for the same values, by the name of their layout."""
        return {}

    def nodes(self, inputs: Sequence[Tensor]) -> list[Node]:
        """What really ran. Asked once, after the first run, with that run's inputs."""
        return list(self.placement)

    def close(self) -> None:
        """Frees what the garbage collector would not."""


def installed_versions(names: Iterable[str]) -> dict[str, str]:
    """The version of each of these packages that is installed."""
    return {name: found.version for name in names for found in islice(metadata.distributions(name=name), 1)}


class Runtime:
    """Something that lives in a worker. Its constructor imports the runtime."""

    distributions: ClassVar[tuple[str, ...]] = ()
    """The packages whose versions each result records."""
    environment: ClassVar[Mapping[str, str]] = {}
    """Set before the worker starts."""
    memory_gb: ClassVar[float] = 1.0
    """How far one build and its runs may grow the worker, beyond what the tensors account for."""

    def versions(self) -> dict[str, str]:
        return installed_versions(self.distributions)

    def open_device(self, options: Mapping[str, str]) -> dict[str, str]:
        """Opens the device that the options choose, and describes it. It is called once, before `versions`."""
        return {}


class Converter(Runtime):
    """Turns a builder into the bytes that a backend loads, in a worker of its own."""

    uses: ClassVar[tuple[str, ...]] = ()
    """The options that change its result. Backends that agree on these share one conversion."""

    def convert(self, model: Model, options: Mapping[str, str]) -> bytes:
        raise NotImplementedError


@dataclass(frozen=True)
class Option:
    """A backend option. Without `choices` it takes any text."""

    default: str
    choices: tuple[str, ...] = ()
    help: str = ""


SWITCH = ("on", "off")
_OPSETS = ("18", "19", "20", "21", "22", "23")
ONNX_OPTIONS = {"opset": Option("23", _OPSETS, "an older opset, for an older runtime")}
OPSET_21_OR_LATER = Option("21+", ("21+", *_OPSETS), "21+ is 21, and the newest for an op that 21 lacks")
"""The opset option of a provider that registers many of its kernels up to that opset only."""


class Evidence(Enum):
    """How far a backend's code has been checked."""

    RAN = "ran on an x86-64 CPU"
    RAN_ON_A_GPU = "ran on an NVIDIA H100"
    SIMULATED = "ran on a simulator; it has not run on its hardware"
    BUILDS = "builds only: engines were built with TensorRT-RTX, and none was run"
    API = "checked against the API only; it has not run on its hardware"
    DOUBLE = "checked against the API only, through a test double; it has not run on its hardware"
    UNSTATED = ""


class Backend(Runtime):
    name: ClassVar[str]
    format: ClassVar[str]
    model_formats: ClassVar[tuple[str, ...]] = ()
    """The whole models that it takes, besides those of ONNX if that is its format."""
    install: ClassVar[str] = ""
    """The command that installs the runtime."""
    options: ClassVar[Mapping[str, Option]] = {}
    option_prefix: ClassVar[str] = ""
    """An option that starts with it is the runtime's own, and needs no entry in `options`."""
    by_default: ClassVar[tuple[str, ...]] = ("",)
    """The option sets that run when the user names no backend; none for a backend that needs special hardware."""
    slow: ClassVar[bool] = False
    """Builds take seconds: it is not part of the quick suite unless it is named."""
    compiles: ClassVar[bool] = False
    """It compiles a torch model on its first call, and again as later calls need."""
    differentiates: ClassVar[bool] = False
    """It runs torch's autograd."""
    device: ClassVar[str] = "cpu"
    """For a backend of torch or TensorFlow, that library's name for the type of device on which it runs."""
    arithmetic: ClassVar[tuple[str, ...]] = ()
    """The names in tolerances.yaml that say how its device departs from IEEE arithmetic."""
    quantized: ClassVar[tuple[str, ...]] = ()
    """The quantized dtypes that it takes."""
    lacks: ClassVar[tuple[str, ...]] = ()
    """The other dtypes that its device does not have. No checks are planned in them."""
    is_built_for_integers: ClassVar[bool] = False
    """Its device runs an op and the Q/DQ nodes around it as one kernel. Its quick suite has the quantized dtypes."""
    calibrates: ClassVar[bool] = False
    """It quantizes a float model itself. Other ONNX backends get a graph with Q/DQ nodes."""
    evidence: ClassVar[Evidence] = Evidence.UNSTATED
    converter: ClassVar[type[Converter] | None] = None
    rank: ClassVar[int] = 100
    """Its place in listings."""

    @classmethod
    def format_for(cls, options: Mapping[str, str]) -> str:
        return cls.format

    @classmethod
    def arithmetic_for(cls, options: Mapping[str, str], cpu_features: Collection[str]) -> tuple[str, ...]:
        """The names of its arithmetic, which may depend on the options and on the worker's CPU."""
        return (*cls.arithmetic, "tf32") if options.get("tf32") == "on" else cls.arithmetic

    @classmethod
    def takes(cls, dtype: str, options: Mapping[str, str]) -> bool:
        """Whether to plan checks in this dtype at all. What the runtime itself refuses is `Unsupported`."""
        return dtype in cls.quantized if dtype in QUANTIZED else dtype not in cls.lacks

    @classmethod
    def check_options(cls, options: Mapping[str, str]) -> None:
        """Raises ValueError for options that contradict each other."""

    def build(self, model: Model, options: Mapping[str, str]) -> Program:
        raise NotImplementedError

    def reproduction(self, model: Model, options: Mapping[str, str]) -> Reproduction:
        return Reproduction({"model.onnx": model.data} if model.data else {}, why_not=f"{self.name} writes none")
