"""Has torch's own exporter make an ONNX model."""

from __future__ import annotations

import contextlib
import io
import logging
import warnings
from collections.abc import Iterator
from pathlib import Path

import torch

from ...core.errors import UsageError
from ...core.text import shortened
from ...graphs.onnx import file as onnx_file
from ...inputs.for_calls.later_calls import call_with
from ...worker.torch_calls import Functional
from .opening import Stored, TorchProgram


@contextlib.contextmanager
def _quietly() -> Iterator[None]:
    before = logging.root.manager.disable
    logging.disable(max(before, logging.WARNING))
    try:
        with warnings.catch_warnings(action="ignore"), contextlib.redirect_stderr(io.StringIO()):
            yield
    finally:
        logging.disable(before)


def exported(program: TorchProgram, opset: int | None, folder: Path) -> Stored:
    """Through torch's own exporter, with its defaults. What the model changes in place becomes further outputs."""
    call = program.model.recorded(call_with(program.examples)).call.to(program.model.home)
    path = folder / f"{program.model.name.replace(':', '.')}.onnx"
    folder.mkdir()
    module, tensors = Functional(program.model.function, call), tuple(x.contiguous() for x in call.tensors.values())
    try:
        with _quietly(), torch.no_grad():
            names = list(call.names)
            torch.onnx.export(module, tensors, path, input_names=names, opset_version=opset, dynamo=True, verbose=False)
    except ModuleNotFoundError as error:
        raise UsageError(f"torch's exporter needs {error.name}: pip install onnxscript") from None
    except torch.onnx.OnnxExporterError as error:
        reason = str(error.__cause__ or error).strip().partition("\n")[0]
        raise UsageError(f"torch.onnx.export refuses {program.model.name}: {shortened(reason, 300)}") from error
    return Stored(onnx_file.load(path, folder / "weights"))
