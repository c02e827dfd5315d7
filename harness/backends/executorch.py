"""ExecuTorch: its own CPU kernels, its XNNPACK delegate, or its TOSA delegate on Arm's reference model."""

from __future__ import annotations

import gc
import re
from collections.abc import Collection, Mapping
from importlib import import_module, metadata

from ..worker import modules
from ..worker.backend import (
    ATEN,
    SIMULATOR,
    Backend,
    Converter,
    Evidence,
    Model,
    Option,
    Program,
    Reproduction,
    Unavailable,
    Unsupported,
)
from . import _scripts
from ._executorch_lowered import Lowered, PteProgram, TosaProgram

# tosa-tools asks for an older numpy than it needs, and the reference model uses none of its other requirements.
_INSTALL_TOSA = "pip install --no-deps tosa-tools==2026.5.0"


class ExecuTorchConverter(Converter):
    distributions = ("torch", "executorch", "torchao", "tosa-tools")
    uses = ("delegate",)

    def __init__(self) -> None:
        from . import _executorch_export

        self.lower = _executorch_export.lower
        # The passes make so many objects that the collector would spend a fifth of the time on the libraries' own.
        gc.freeze()
        gc.set_threshold(100_000)

    def convert(self, model: Model, options: Mapping[str, str]) -> bytes:
        try:
            return self.lower(model, options["delegate"]).to_bytes()
        except Exception as error:  # torch's pass manager raises a plain one, which lists passes and hides the reason
            if model.is_borrowed and not modules.is_own_fault(error):
                raise Unsupported(f"it cannot be lowered: {modules.describe(error).splitlines()[0]}") from error
            failed_pass = re.match(r"An error occurred when running the '(\w+)' pass", str(error))
            if not failed_pass:
                raise
            reason = str(error.__cause__).partition("\n")[0]
            raise RuntimeError(f"{failed_pass[1]} failed: {reason}") from error


class ExecuTorch(Backend):
    name = "executorch"
    format = "torch"
    model_formats = (ATEN,)
    install = "pip install executorch"
    distributions = ("executorch",)
    options = {
        "delegate": Option("none", ("none", "xnnpack", "tosa"), "what must take the whole model; TOSA is simulated")
    }
    by_default = ()
    quantized = ("qint8",)
    calibrates = True
    evidence = Evidence.RAN
    converter = ExecuTorchConverter
    rank = 75

    @classmethod
    def takes(cls, dtype: str, options: Mapping[str, str]) -> bool:
        """Only the delegates have a quantizer."""
        return super().takes(dtype, options) and (dtype not in cls.quantized or options["delegate"] != "none")

    @classmethod
    def arithmetic_for(cls, options: Mapping[str, str], cpu_features: Collection[str]) -> tuple[str, ...]:
        if options["delegate"] == "xnnpack":
            return ("flush-to-zero", "xnnpack-arm" if "asimdhp" in cpu_features else "xnnpack-float16")
        return ("tosa",) if options["delegate"] == "tosa" else ()

    def __init__(self) -> None:
        from executorch.runtime import Runtime

        import_module("executorch.kernels.quantized")  # the kernels that quantize outside a delegate
        self.runtime = Runtime.get()

    def open_device(self, options: Mapping[str, str]) -> dict[str, str]:
        if options["delegate"] != "tosa":
            return {"kernels": self._kernel_library()}
        try:
            import_module("tosa_reference_model")
        except ImportError as error:
            raise Unavailable(f"Arm's TOSA reference model does not load ({error}); {_INSTALL_TOSA}") from error
        return {SIMULATOR: "Arm's TOSA reference model", "tosa-tools": metadata.version("tosa-tools")}

    def _kernel_library(self) -> str:
        """A build links one library. The optimized one, which the wheel has, is portable for all but about 20 ops."""
        only_optimized = "aten::linear.out"
        is_optimized = only_optimized in self.runtime.operator_registry.operator_names
        return "optimized and portable" if is_optimized else "portable"

    def build(self, model: Model, options: Mapping[str, str]) -> Program:
        lowered = Lowered.from_bytes(model.data)
        if options["delegate"] == "tosa":
            return TosaProgram(lowered)
        return PteProgram(self.runtime, lowered, model.dtype)

    def reproduction(self, model: Model, options: Mapping[str, str]) -> Reproduction:
        lowered = Lowered.from_bytes(model.data)
        if options["delegate"] == "tosa":
            return Reproduction(lowered.files, lowered.source + _scripts.TOSA)
        return Reproduction(lowered.files, _scripts.EXECUTORCH)
