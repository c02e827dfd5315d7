"""torch's ONNX exporter, which brings a call of a torch function to the backends that take ONNX."""

from __future__ import annotations

import logging
import warnings
from collections.abc import Mapping
from typing import Any

from ..core.text import shortened
from ..worker.backend import Converter, Model, Unsupported
from ..worker.torch_tensors import to_torch, zeros_for


def _root_cause(error: BaseException) -> str:
    """The first line of the innermost exception."""
    while error.__cause__:
        error = error.__cause__
    return shortened(str(error).strip().partition("\n")[0], 200)


class TorchExporter(Converter):
    distributions = ("torch", "onnxscript")
    memory_gb = 2.0

    def __init__(self) -> None:
        import onnxscript  # noqa: F401  (torch would ask for it only at the first export)
        import torch

        logging.disable(logging.WARNING)
        warnings.simplefilter("ignore")
        self.torch = torch

    def convert(self, model: Model, options: Mapping[str, str]) -> bytes:
        import onnx

        torch, function = self.torch, model.bind(self.torch, to_torch)

        class Call(torch.nn.Module):  # type: ignore[name-defined, misc]
            def forward(self, *inputs: Any) -> Any:
                return function(*inputs)

        examples = tuple(zeros_for(spec) for spec in model.inputs)
        names = [spec.name for spec in model.inputs]
        opset = int(options["opset"]) if options["opset"] else None
        try:
            program = torch.onnx.export(Call().eval(), examples, input_names=names, opset_version=opset, verbose=False)
            assert program is not None
            exported: onnx.ModelProto = program.model_proto
            onnx.checker.check_model(exported, full_check=True)
        except torch.onnx.OnnxExporterError as error:
            raise Unsupported(f"torch's exporter refuses it: {_root_cause(error)}") from error
        except (onnx.checker.ValidationError, onnx.shape_inference.InferenceError) as error:
            raise Unsupported(f"ONNX's checker refuses what torch's exporter writes: {_root_cause(error)}") from error
        return bytes(exported.SerializeToString())
