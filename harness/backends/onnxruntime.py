"""ONNX Runtime on its CPU provider, or on any other that is named, plugins included."""

from __future__ import annotations

import ctypes
import io
import json
import os
import pkgutil
import platform
import re
from collections.abc import Collection, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace
from importlib import import_module
from pathlib import Path
from typing import Any, ClassVar

import numpy as np

from ..core.tensor import BITS, Tensor
from ..worker.backend import (
    ONNX_OPTIONS,
    QUANTIZED,
    SIMULATOR,
    SWITCH,
    Backend,
    Evidence,
    Model,
    Node,
    Option,
    Program,
    Reproduction,
    Unavailable,
    installed_versions,
    narrowest_float,
    scratch,
    unsupported_if,
)
from ..worker.native_log import native_log
from . import _scripts, _vulkan

_NO_KERNEL = (
    r": NOT_IMPLEMENTED :|Unsupported model IR version|is under development and support for this is limited"
    r"|(Status Message|Exception during initialization): .*(not supported|does not support|Unsupported)"
    r"|is not a registered function/op|Provider type for \w+ node .* is not set"
)
_ONNX_TYPES = {"bfloat16": 16, "float8_e4m3fn": 17, "float8_e5m2": 19}
_INFO = 1
_PROVIDERS_OWN = "provider."

Provider = tuple[str, dict[str, str]]
OPTIMIZER = Option("on", SWITCH, "every graph optimization, or none")

QNN, WEBGPU = "QNNExecutionProvider", "WebGpuExecutionProvider"
_PACKAGE_PREFIXES = ("onnxruntime_ep_", "onnxruntime_qnn")
_BEST_FIRST = ("NPU", "GPU", "CPU")

CPU = "CPUExecutionProvider"
_TYPE_NAMES = {"float": "float32", "double": "float64", "float8e4m3fn": "float8_e4m3fn", "float8e5m2": "float8_e5m2"}

_MOVES = {"Cast", "CastLike", "Flatten", "Identity", "Reshape", "Shape", "Squeeze", "Transpose", "Unsqueeze"}
_MOVES |= {"DequantizeLinear", "QuantizeLinear", "MemcpyFromHost", "MemcpyToHost"}
_QUANTIZED_OPS = ("QLinear", "QGemm", "MatMulInteger", "ConvInteger", "NhwcMaxPool")
_KEPT_ON_THE_CPU = re.compile(r"Force fallback to CPU execution for node:? (.*?) because the CPU execution path")


@dataclass(frozen=True)
class Plugin:
    provider: str
    package: str | None
    """The Python package that holds it, unless it was named by the path of its library."""
    ep_device: Any
    versions: dict[str, str]


def _source_of(written: str) -> str | None:
    """The package or library that a `provider` option stands for; None for a provider that is no installed plugin."""
    if not written.endswith("ExecutionProvider"):
        return written
    packages = [found.name for found in pkgutil.iter_modules() if found.name.startswith(_PACKAGE_PREFIXES)]
    return next((name for name in packages if written in import_module(name).get_ep_names()), None)


def _library_of(source: str, package: str) -> str:
    try:
        return str(import_module(package).get_library_path())
    except ModuleNotFoundError:
        raise Unavailable(f"{source} is not installed") from None
    except AttributeError:
        raise Unavailable(f"{source} is no plugin provider: it has no get_library_path()") from None


def _register(ort: Any, source: str) -> Plugin:
    is_a_path = os.sep in source or source.endswith((".so", ".dylib"))
    package = None if is_a_path else source.replace("-", "_")
    library = os.path.abspath(os.path.expanduser(source)) if package is None else _library_of(source, package)
    if not hasattr(ort, "register_execution_provider_library"):
        raise Unavailable(f"onnxruntime {ort.__version__} takes no plugin providers")
    versions = installed_versions([package.replace("_", "-")]) if package else {}
    if "providers_webgpu" in library:
        versions |= _vulkan.choose_adapter()
        # Without this the provider lists no device where the runtime's own search finds no GPU, as in many containers.
        os.environ["ORT_WEBGPU_EP_ALLOW_SOFTWARE_ADAPTER"] = "1"
    name = QNN if "providers_qnn" in library else "PluginExecutionProvider"  # most keep a name of their own
    try:
        ort.register_execution_provider_library(name, library)
    except Exception as error:  # the runtime's exceptions have no common base
        raise Unavailable(f"the plugin does not load: {error}") from error
    own = [one for one in ort.get_ep_devices() if one.ep_metadata.get("library_path") == library]
    if not own:
        raise Unavailable(f"{source} finds no device")
    best = min(own, key=lambda one: _BEST_FIRST.index(one.device.type.name))
    if best.ep_name == QNN and platform.machine() == "x86_64":  # Qualcomm's x86 libraries drive no hardware
        versions[SIMULATOR] = "Qualcomm's HTP simulator"
    elif best.ep_name != WEBGPU:
        versions["device"] = best.device.metadata.get("Description", f"{best.device.vendor} {best.device.type.name}")
    return Plugin(best.ep_name, package, best, versions)


@dataclass(frozen=True)
class ProfiledKernel:
    """One node of the profile."""

    name: str
    op: str
    provider: str
    input_types: Sequence[str]
    is_unnamed: bool

    @classmethod
    def of(cls, event: Mapping[str, Any]) -> ProfiledKernel:
        name, args = event["name"].removesuffix("_kernel_time"), event["args"]
        types = [_TYPE_NAMES.get(one, one) for typed in args.get("input_type_shape", []) for one in typed]
        is_unnamed = name == f"{args['op_name']}_{args['node_index']}"  # what the profile calls a node without a name
        return cls(name, args["op_name"], args["provider"], types, is_unnamed)

    @property
    def is_compiled(self) -> bool:
        """Whether it is a whole subgraph, of which the provider has made one node."""
        return self.op.startswith((self.provider, "TRTKernel"))

    @property
    def precision(self) -> str:
        if self.op in _MOVES or self.is_compiled:  # a subgraph's inputs say nothing of its inside
            return ""
        if self.op.startswith(_QUANTIZED_OPS):
            return next((name.removeprefix("u") for name in self.input_types if name in ("int8", "uint8", "int16")), "")
        return narrowest_float(self.input_types)


def _shape_arithmetic(kernels: Sequence[ProfiledKernel], log: str, tests_integers: bool) -> set[str]:
    """The nodes that are on the CPU by design: those that the runtime keeps there since they only work on shapes."""
    kept = _KEPT_ON_THE_CPU.findall(log)
    names = set(kept)
    names |= {one.name for one in kernels if one.op == "Shape" or one.op.startswith("Memcpy")}
    if not tests_integers:
        names |= {one.name for one in kernels if set(one.input_types) <= {"int64"}}
    # The log cannot tell nodes without a name apart, so those are excused only if it counts them all.
    unnamed = {one.name for one in kernels if one.is_unnamed and one.provider == CPU and one.op != "Shape"}
    return names | unnamed if len(unnamed) <= kept.count("") else names


def placed_nodes(events: Sequence[Mapping[str, Any]], log: str, wanted: str, tests_integers: bool) -> list[Node]:
    """`log` is what the runtime printed while it made the session, and `wanted` the provider that was asked for."""
    kernels = [
        ProfiledKernel.of(one) for one in events if one["cat"] == "Node" and one["name"].endswith("_kernel_time")
    ]
    uses_the_device = any(kernel.provider == wanted for kernel in kernels)
    by_design = _shape_arithmetic(kernels, log, tests_integers) if uses_the_device else set()
    return [
        Node(
            kernel.name,
            kernel.op,
            device=kernel.provider.removesuffix("ExecutionProvider").lower(),
            precision=kernel.precision,
            fallback=kernel.provider != wanted and kernel.name not in by_design,
            only_moves=kernel.op in _MOVES or (kernel.provider != wanted and kernel.name in by_design),
        )
        for kernel in kernels
    ]


def given_to_the_provider(options: Mapping[str, str]) -> dict[str, str]:
    return {key.removeprefix(_PROVIDERS_OWN): value for key, value in options.items() if key.startswith(_PROVIDERS_OWN)}


def session_settings(ort: Any, model: Model, optimizes: bool) -> Any:
    settings = ort.SessionOptions()
    levels = ort.GraphOptimizationLevel
    settings.graph_optimization_level = levels.ORT_ENABLE_ALL if optimizes else levels.ORT_DISABLE_ALL
    settings.add_session_config_entry("session.intra_op.allow_spinning", "0")
    if model.folder:
        settings.add_session_config_entry("session.model_external_initializers_file_folder_path", model.folder)
    return settings


class InferenceSession(Program):
    def __init__(
        self, ort: Any, model: Model, settings: Any, providers: Sequence[Provider], plugin: Plugin | None
    ) -> None:
        self.ort = ort
        self.wanted = providers[0][0]
        self.tests_integers = "int" in model.dtype and model.dtype not in QUANTIZED
        self.names = [spec.name for spec in model.inputs]
        self.subgraphs: Mapping[str, list[Node]] = {}
        """The ops inside each node that a provider has made of a whole subgraph, where it tells them."""
        # Only the profile shows the casts that the runtime inserts, and so the types that its kernels get.
        settings.enable_profiling = True
        settings.profile_file_prefix = os.path.join(scratch(), f"profile-{os.getpid()}-{id(self)}")
        self.log = io.StringIO()
        with unsupported_if(_NO_KERNEL), ExitStack() as stack:
            if self.wanted != CPU:  # only the log says which nodes stay on the CPU by design
                settings.log_severity_level = _INFO
                self.log = stack.enter_context(native_log())
            names, options = map(list, zip(*providers))
            if plugin is None:
                self.session = ort.InferenceSession(model.data, settings, providers=names, provider_options=options)
            else:
                settings.add_provider_for_devices([plugin.ep_device], options[0])
                self.session = ort.InferenceSession(model.data, settings, enable_fallback=0)
        self.session.disable_fallback()  # or a failed run is repeated on another provider

    def run(self, inputs: Sequence[Tensor]) -> list[Tensor]:
        feed = {name: self._value(tensor) for name, tensor in zip(self.names, inputs)}
        with unsupported_if(_NO_KERNEL):
            return [_tensor(value) for value in self.session.run_with_ort_values(None, feed)]

    def _value(self, tensor: Tensor) -> Any:
        if tensor.dtype in _ONNX_TYPES:
            return self.ort.OrtValue.ortvalue_from_numpy_with_onnx_type(tensor.array, _ONNX_TYPES[tensor.dtype])
        return self.ort.OrtValue.ortvalue_from_numpy(tensor.array)

    def nodes(self, inputs: Sequence[Tensor]) -> list[Node]:
        profile = Path(self.session.end_profiling())
        events = json.loads(profile.read_bytes())
        profile.unlink()
        nodes = placed_nodes(events, self.log.getvalue(), self.wanted, self.tests_integers)
        if self.wanted not in self.session.get_providers():  # it warns, and gives a working session on the CPU
            note = f"{self.wanted} did not load"
            return [replace(node, fallback=True, note=note) for node in nodes or [Node("the model", "", "cpu")]]
        return [op for node in nodes for op in self.subgraphs.get(node.name, [node])]


def load() -> Any:
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    import onnxruntime

    onnxruntime.disable_telemetry_events()
    return onnxruntime


def _tensor(value: Any) -> Tensor:
    name = value.data_type().removeprefix("tensor(").removesuffix(")")
    name = _TYPE_NAMES.get(name, name)
    if name not in BITS:
        return Tensor.of(value.numpy().copy())
    bits = np.empty(value.shape(), BITS[name])  # numpy() refuses a dtype that numpy lacks
    if bits.size:
        ctypes.memmove(bits.ctypes.data, value.data_ptr(), bits.nbytes)
    return Tensor(name, bits)


class OnnxRuntime(Backend):
    name = "onnxruntime"
    format = "onnx"
    install = "pip install onnxruntime"
    options = {
        **ONNX_OPTIONS,
        "optimizer": OPTIMIZER,
        "provider": Option(CPU, help="another provider: its full name, or a plugin's package or library"),
    }
    option_prefix = _PROVIDERS_OWN
    by_default: ClassVar[tuple[str, ...]] = ("", "optimizer=off")
    quantized: ClassVar[tuple[str, ...]] = QUANTIZED
    evidence = Evidence.RAN
    rank = 30
    package: ClassVar[str] = ""
    """The plugin that holds its provider, for a backend that has no `provider` option."""
    plugin: Plugin | None = None

    def __init__(self) -> None:
        self.ort = load()

    @classmethod
    def arithmetic_for(cls, options: Mapping[str, str], cpu_features: Collection[str]) -> tuple[str, ...]:
        has_half_kernels = options.get("provider") == CPU and "asimdhp" in cpu_features
        return ("mlas-arm",) if has_half_kernels else super().arithmetic_for(options, cpu_features)

    def open_device(self, options: Mapping[str, str]) -> dict[str, str]:
        provider = options.get("provider", CPU)
        source = self.package if provider in self.ort.get_available_providers() else _source_of(provider)
        if source:
            self.plugin = _register(self.ort, source)
        return self.plugin.versions if self.plugin else {}

    def providers(self, model: Model, options: Mapping[str, str]) -> list[Provider]:
        """The one that is asked for comes first."""
        return [(self.plugin.provider if self.plugin else options["provider"], given_to_the_provider(options))]

    def versions(self) -> dict[str, str]:
        return {"onnxruntime": self.ort.__version__}  # whichever of its packages is installed

    def fixed_axes(self, model: Model) -> dict[str, int]:
        """The length of each named axis that the provider cannot leave dynamic."""
        return {}

    def session(self, model: Model, options: Mapping[str, str], providers: Sequence[Provider]) -> InferenceSession:
        settings = session_settings(self.ort, model, optimizes=options["optimizer"] == "on")
        for axis, length in self.fixed_axes(model).items():
            settings.add_free_dimension_override_by_name(axis, length)
        return InferenceSession(self.ort, model, settings, providers, self.plugin)

    def build(self, model: Model, options: Mapping[str, str]) -> Program:
        return self.session(model, options, self.providers(model, options))

    def reproduction(self, model: Model, options: Mapping[str, str]) -> Reproduction:
        # A library's path is not written out, since it may show the user's folders. The script has it in OPTIONS.
        how = {
            "providers": self.providers(model, options),
            "fixed_axes": self.fixed_axes(model),
            "is_a_plugin": self.plugin is not None,
            "package": self.plugin.package if self.plugin else None,
        }
        files = {"model.onnx": model.data, "providers.json": json.dumps(how).encode()}
        return Reproduction(files, _scripts.SOFTWARE_VULKAN + _scripts.ONNXRUNTIME)
