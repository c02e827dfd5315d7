"""Writes a partitioned ExecuTorch program as plain steps, which can run where the program itself cannot."""

from __future__ import annotations

import io
from typing import Any

import numpy as np

from ..worker.torch_tensors import dtype_name, from_torch
from ._executorch_lowered import LoweredStep
from ._executorch_placement import DELEGATE_CALL


def tosa_steps(program: Any) -> tuple[list[LoweredStep], dict[str, bytes]]:
    """The steps of a partitioned edge program, and the files that they name."""
    user_inputs = list(program.graph_signature.user_inputs)
    stored = {**program.state_dict, **program.constants}
    stored_as = {spec.arg.name: spec.target for spec in program.graph_signature.input_specs}
    steps: list[LoweredStep] = []
    files: dict[str, bytes] = {}
    for node in program.graph.nodes:
        if node.op == "placeholder" and node.name in user_inputs:
            steps.append(LoweredStep(node.name, "input", [user_inputs.index(node.name)]))
        elif node.op == "placeholder":
            constant = from_torch(stored[stored_as[node.name]])
            saved = io.BytesIO()
            np.save(saved, constant.array)
            files[f"{node.name}.npy"] = saved.getvalue()
            steps.append(LoweredStep(node.name, "constant", [f"{node.name}.npy", constant.dtype]))
        elif node.op == "output":
            steps.append(LoweredStep(node.name, "output", _encoded(node.args[0])))
        elif node.op == "call_function" and node.target.__name__ == DELEGATE_CALL:
            delegate, *operands = node.args
            files[f"{node.name}.tosa"] = getattr(program.graph_module, delegate.target).processed_bytes
            results = [[dtype_name(value), list(value.shape)] for value in node.meta["val"]]
            steps.append(LoweredStep(node.name, "tosa", [f"{node.name}.tosa", _encoded(operands), results]))
        elif node.op == "call_function":
            keywords = {key: _encoded(value) for key, value in node.kwargs.items()}
            steps.append(LoweredStep(node.name, _name_in_torch_ops(node.target), _encoded(node.args), keywords))
    return steps, files


def _name_in_torch_ops(op: Any) -> str:
    """An edge op's name has its namespace, and a plain ATen op's lacks it."""
    import torch

    return str(op) if isinstance(op, torch._ops.OpOverload) else str(op.__name__)


def _encoded(argument: Any) -> Any:
    import torch

    if isinstance(argument, (list, tuple)):
        return [_encoded(item) for item in argument]
    if isinstance(argument, torch.fx.Node):
        return {"step": argument.name}
    if isinstance(argument, (torch.dtype, torch.layout, torch.memory_format)):
        return {"torch": str(argument).removeprefix("torch.")}
    return str(argument) if isinstance(argument, torch.device) else argument
