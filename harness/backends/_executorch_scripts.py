"""The `run(inputs)` of a script that reproduces a fault of ExecuTorch's. `_scripts` says what it can rely on."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from ._executorch_lowered import LoweredStep

PTE_SCRIPT = """
def run(inputs):
    import torch
    from executorch.runtime import Runtime
    import executorch.kernels.quantized  # the kernels that quantize outside a delegate

    program = Runtime.get().load_program("model.pte")
    tensors = [torch.from_numpy(x).view(getattr(torch, dtype)) for x, dtype in zip(inputs, DTYPES)]
    outputs = program.load_method("forward").execute(tensors)
    return [(y.float() if y.dtype == torch.bfloat16 else y).numpy() for y in outputs]
"""

_TOSA = """
from math import inf, nan
import operator

import executorch.exir  # registers the ops of ExecuTorch's own
import torch
import tosa_reference_model


def constant(file, dtype):
    return torch.from_numpy(np.load(file)).view(getattr(torch, dtype))


def tosa(file, operands, wanted):
    arrays = [(x.view(torch.uint16) if x.dtype == torch.bfloat16 else x).contiguous().numpy() for x in operands]
    with open(file, "rb") as graph:
        outputs, status = tosa_reference_model.run(graph.read(), arrays)
    assert status == tosa_reference_model.GraphStatus.TOSA_VALID, status
    return [
        torch.frombuffer(bytearray(y.tobytes()), dtype=getattr(torch, dtype)).reshape(shape)
        for y, (dtype, shape) in zip(outputs, wanted)
    ]


def run(inputs):
    def input(index):
        return torch.from_numpy(inputs[index]).view(getattr(torch, DTYPES[index]))

{calls}
    return [(y.float() if y.dtype == torch.bfloat16 else y).numpy() for y in {outputs}]
"""


_OWN_FUNCTIONS = {"input": "input", "constant": "constant", "tosa": "tosa", "getitem": "operator.getitem"}


def tosa(steps: Sequence[LoweredStep]) -> str:
    *calls, output = steps
    return _TOSA.format(calls="\n".join(f"    {_line(step)}" for step in calls), outputs=_source(output.args))


def _line(step: LoweredStep) -> str:
    function = _OWN_FUNCTIONS.get(step.op, f"torch.ops.{step.op}")
    keywords = [f"{key}={_source(value)}" for key, value in step.kwargs.items()]
    return f"{step.name} = {function}({', '.join([*map(_source, step.args), *keywords])})"


def _source(argument: Any) -> str:
    if isinstance(argument, list):
        return f"[{', '.join(map(_source, argument))}]"
    if isinstance(argument, dict):
        return str(argument["step"]) if "step" in argument else f"torch.{argument['torch']}"
    return repr(argument)
