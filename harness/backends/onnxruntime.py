"""ONNX Runtime on its CPU provider, or on any other that is named, plugins included."""

from __future__ import annotations

import ctypes
import json
import os
from collections.abc import Collection, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from typing import Any, ClassVar

import numpy as np

from ..core.tensor import BITS, Tensor
from ..worker.backend import (
    ONNX_OPTIONS,
    QUANTIZED,
    SWITCH,
    Backend,
    Evidence,
    Model,
    Node,
    Option,
    Program,
    Reproduction,
    scratch,
    unsupported_if,
)
from ..worker.native_log import NativeLog, native_log
from . import _onnxruntime_placement as placement
from . import _onnxruntime_plugins as plugins
from . import _scripts
from ._onnxruntime_plugins import Plugin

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
        # Only the profile shows the casts that the runtime inserts, and so the types that its kernels get.
        settings.enable_profiling = True
        settings.profile_file_prefix = os.path.join(scratch(), f"profile-{os.getpid()}-{id(self)}")
        self.log = NativeLog()
        with unsupported_if(_NO_KERNEL), ExitStack() as stack:
            if self.wanted != placement.CPU:  # only the log says which nodes stay on the CPU by design
                settings.log_severity_level = _INFO
                self.log = stack.enter_context(native_log())
            self.session = self._create(model, settings, providers, plugin)
        self.session.disable_fallback()  # or a failed run is repeated on another provider

    def _create(self, model: Model, settings: Any, providers: Sequence[Provider], plugin: Plugin | None) -> Any:
        names, options = map(list, zip(*providers))
        if plugin is None:
            return self.ort.InferenceSession(model.data, settings, providers=names, provider_options=options)
        settings.add_provider_for_devices([plugin.ep_device], options[0])
        return self.ort.InferenceSession(model.data, settings, enable_fallback=0)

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
        nodes = placement.nodes(events, self.log.text, self.wanted, self.tests_integers)
        if self.wanted not in self.session.get_providers():  # it warns, and gives a working session on the CPU
            note = f"{self.wanted} did not load"
            return [replace(node, fallback=True, note=note) for node in nodes or [Node("the model", "", "cpu")]]
        return nodes


def load() -> Any:
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    import onnxruntime

    onnxruntime.disable_telemetry_events()
    return onnxruntime


def _tensor(value: Any) -> Tensor:
    name = value.data_type().removeprefix("tensor(").removesuffix(")")
    name = placement.TYPE_NAMES.get(name, name)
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
        "provider": Option(placement.CPU, help="another provider: its full name, or a plugin's package or library"),
    }
    option_prefix = _PROVIDERS_OWN
    by_default: ClassVar[tuple[str, ...]] = ("", "optimizer=off")
    quantized: ClassVar[tuple[str, ...]] = QUANTIZED
    evidence = Evidence.RAN
    rank = 30
    plugin: Plugin | None = None

    def __init__(self) -> None:
        self.ort = load()

    @classmethod
    def arithmetic_for(cls, options: Mapping[str, str], cpu_features: Collection[str]) -> tuple[str, ...]:
        has_half_kernels = options.get("provider") == placement.CPU and "asimdhp" in cpu_features
        return ("mlas-arm",) if has_half_kernels else super().arithmetic_for(options, cpu_features)

    def plugin_source(self, options: Mapping[str, str]) -> str | None:
        """The package or library of the provider, unless that is built in."""
        provider = options.get("provider", placement.CPU)
        return None if provider in self.ort.get_available_providers() else plugins.source_of(provider)

    def open_device(self, options: Mapping[str, str]) -> dict[str, str]:
        if source := self.plugin_source(options):
            self.plugin = plugins.register(self.ort, source)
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
        is_a_package = self.plugin is not None and not plugins.is_a_path(self.plugin.source)
        how = {
            "providers": self.providers(model, options),
            "fixed_axes": self.fixed_axes(model),
            "is_a_plugin": self.plugin is not None,
            "package": self.plugin.source.replace("-", "_") if self.plugin and is_a_package else None,
        }
        files = {"model.onnx": model.data, "providers.json": json.dumps(how).encode()}
        return Reproduction(files, _scripts.SOFTWARE_VULKAN + _scripts.ONNXRUNTIME)
