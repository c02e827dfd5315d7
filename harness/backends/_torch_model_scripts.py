"""The reproduction of a fault in a user's torch model: a part as its ATen calls, or the whole with its calls."""

from __future__ import annotations

import inspect
import io
import json
from pathlib import Path

import torch

from ..worker import returned, torch_models
from ..worker.backend import Model, Reproduction
from ..worker.torch_tensors import from_torch
from . import _torch_script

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


def _of_a_part(part: torch_models.PartOfAModel, device: str, compiler: str | None) -> Reproduction:
    source = f"DEVICE = {device!r}\n{part.source}"
    call = f"(lambda *given: call({_compiled('model', compiler)}, *given))"
    return _torch_script.reproduction(source, call, [from_torch(weight) for weight in part.weights], device)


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
    loaded = torch_models.load(model)
    if isinstance(loaded, torch_models.PartOfAModel):
        return _of_a_part(loaded, device, compiler)
    return _of_the_whole(loaded, device, compiler)
