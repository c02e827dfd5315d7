"""The `run(inputs)` of a script that reproduces a fault of torch's. `_scripts` says what it can rely on.

A builder, or a part of a user's model, is written as its ATen calls. A whole model is built by the user's own file.
"""

from __future__ import annotations

import inspect
import io
import json
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch.fx.experimental.proxy_tensor import make_fx

from ..core.tensor import Tensor
from ..worker import returned, torch_models
from ..worker.backend import ATEN, Model, Reproduction
from ..worker.torch_tensors import from_torch, to_torch, zeros_for

_CALLS = """
from contextlib import nullcontext
from math import inf, nan

import torch
from torch import device
from torch.nn.attention import SDPBackend, sdpa_kernel

{model}


def run(inputs):
    import torch.ao.quantization.fx._decomposed  # registers the quantized_decomposed ops

    torch.backends.cuda.matmul.allow_tf32 = torch.backends.cudnn.allow_tf32 = OPTIONS.get("tf32") == "on"
    torch.backends.cuda.matmul.allow_fp16_reduced_precision_reduction = OPTIONS.get("reduced") == "on"
    torch.backends.cuda.matmul.allow_bf16_reduced_precision_reduction = OPTIONS.get("reduced") == "on"
    arrays, dtypes = [*inputs, *load("weights.npz")], [*DTYPES, *{weight_dtypes!r}]
    tensors = [torch.from_numpy(x).view(getattr(torch, dtype)).to({device!r}) for x, dtype in zip(arrays, dtypes)]
    kernel = {{"flash": "FLASH_ATTENTION", "efficient": "EFFICIENT_ATTENTION", "cudnn": "CUDNN_ATTENTION", "math": "MATH"}}.get(OPTIONS.get("sdpa"))
    with torch.no_grad(), sdpa_kernel(getattr(SDPBackend, kernel)) if kernel else nullcontext():
        outputs = {call}(*tensors)
    return [(y.float() if y.dtype == torch.bfloat16 else y).cpu().numpy() for y in outputs]
"""

_WHOLE = """
def run(inputs):
    import random
    import runpy

    import torch
    from torch.utils._pytree import tree_leaves

    with open("model.json", encoding="utf-8") as file:
        about = json.load(file)
    if len(sys.argv) != 2:
        sys.exit(f"give the absolute path of {{about['file']}}, which builds the model")
    sys.path.append(os.path.dirname(sys.argv[1]))

    def seed():
        for function in (random.seed, np.random.seed, torch.manual_seed):
            function(0)

    seed()
    build = runpy.run_path(sys.argv[1])[about["name"]]
    seed()
    model, _ = build()
    runnable = {compiled}
    for positional, keywords in torch.load("calls.pt", map_location={device!r}):
        with torch.no_grad():
            returned = runnable(*positional, **keywords)
    outputs = [leaf.value for leaf in leaves_of(returned)]
    arguments = [leaf for leaf in tree_leaves((positional, keywords)) if torch.is_tensor(leaf)]
    outputs = map(torch.as_tensor, [*outputs, *(arguments[place] for place in about["changed"])])
    return [(y.float() if y.dtype == torch.bfloat16 else y).cpu().numpy() for y in outputs]
"""


def _compiled(model: str, compiler: str | None) -> str:
    return f"torch.compile({model}, backend={compiler!r})" if compiler else model


def _of_source(source: str, call: str, weights: Sequence[Tensor], device: str) -> Reproduction:
    """`source` defines the model. `call` is the code of the function that gets the inputs and then the weights."""
    saved = io.BytesIO()
    np.savez(saved, *(weight.array for weight in weights))
    code = _CALLS.format(model=source, weight_dtypes=[weight.dtype for weight in weights], device=device, call=call)
    return Reproduction({"weights.npz": saved.getvalue()}, code)


def _of_a_builder(model: Model, device: str, compiler: str | None) -> Reproduction:
    """The builder as the ATen calls that it makes, with its weights as further arguments."""
    weights = [operand for operand in model.operands if isinstance(operand, Tensor)]
    count = len(model.inputs)

    def flat(*tensors: Any) -> tuple[Any, ...]:
        given = iter(tensors[count:])
        return model.bind(torch, lambda _: next(given))(*tensors[:count])

    zeros = [zeros_for(spec, device) for spec in model.inputs]
    samples = [*zeros, *(to_torch(weight, device) for weight in weights)]
    graph = make_fx(flat, tracing_mode="fake")(*samples).graph
    if any(node.op == "get_attr" for node in graph.nodes):
        return Reproduction(why_not="the builder makes tensors from Python data")
    graph.set_codegen(torch.fx.graph.CodeGen())
    method = re.sub(r";  .* = None", "", graph.python_code("self").src)  # fx frees tensors after their last use
    source = method.strip().replace("forward(self, ", "model(")
    call = f"torch.compile(model, backend={compiler!r}, fullgraph=True, dynamic=False)" if compiler else "model"
    return _of_source(source, call, weights, device)


def _of_a_part(part: torch_models.PartOfAModel, device: str, compiler: str | None) -> Reproduction:
    source = f"DEVICE = {device!r}\n{part.source}"
    call = f"(lambda *given: call({_compiled('model', compiler)}, *given))"
    return _of_source(source, call, [from_torch(weight) for weight in part.weights], device)


def _of_the_whole(whole: torch_models.WholeModel, device: str, compiler: str | None) -> Reproduction:
    definition = whole.described["model"]
    calls = [whole.call(file) for file in (*whole.earlier, whole.last)]
    last = calls[-1]
    if "file" not in definition or last.gradients or not set(last.changed) <= set(last.names):
        return Reproduction(why_not="only a model from a file, without gradients or changing buffers, gets one")
    saved = io.BytesIO()
    torch.save([(call.positional, call.keywords) for call in calls], saved)
    changed = [last.names.index(name) for name in last.changed]
    about = {"file": Path(definition["file"]).name, "name": definition["name"], "changed": changed}
    model = "model" if device == "cpu" else f"(model.to({device!r}) if isinstance(model, torch.nn.Module) else model)"
    code = inspect.getsource(returned) + "\n" + _WHOLE.format(compiled=_compiled(model, compiler), device=device)
    return Reproduction({"calls.pt": saved.getvalue(), "model.json": json.dumps(about).encode()}, code)


def reproduction(model: Model, device: str, compiler: str | None) -> Reproduction:
    if model.format != ATEN:
        return _of_a_builder(model, device, compiler)
    loaded = torch_models.load(model)
    if isinstance(loaded, torch_models.PartOfAModel):
        return _of_a_part(loaded, device, compiler)
    return _of_the_whole(loaded, device, compiler)
