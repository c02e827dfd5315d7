"""A folder that shows a kernel's failure with torch alone."""

from __future__ import annotations

import inspect
import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch

from ..core import dtypes
from ..core.names import places_among
from ..core.verdicts import Symptom
from ..inputs.for_calls.sample import Sample
from ..worker import returned
from ..worker.torch_calls import Function, upstream_for
from .evaluation import UPSTREAM
from .shrinking import Shrunk

# No name or message is written into the script: it reads those from about.json and case.pt.
_SCRIPT = '''\
"""Calls the kernel on the tensors in case.pt. It exits with 1 if the fault shows.

Run it from a folder in which the kernel's module can be imported, or import `shows` and pass it the kernel.
"""

import functools
import importlib
import json
import os
import sys
from collections.abc import Sequence

import torch
from torch.utils._pytree import tree_map_only

HERE = os.path.dirname(os.path.abspath(__file__))
with open(os.path.join(HERE, "about.json"), encoding="utf-8") as file:
    ABOUT = json.load(file)


# HELPERS


def tensors_in(returned):
    leaves, names = leaves_of(returned), ABOUT["outputs"]
    if len(names) == len(leaves):
        leaves = [leaves[place] for place in places_among(names, [leaf.name for leaf in leaves])]
    return [torch.as_tensor(leaf.value) for leaf in leaves]


def call(kernel, case):
    tensors = case["tensors"]
    for name in case["gradients"]:
        tensors[name].requires_grad_()
    copies = {id(tensors[name]): tensors[name].clone() for name in case["copied"]}  # autograd's leaves cannot change
    given = (tensors, case["weights"], case["positional"], case["keywords"])
    passed, weights, positional, keywords = tree_map_only(torch.Tensor, lambda x: copies.get(id(x), x), given)
    if weights:
        returned = torch.func.functional_call(kernel, weights, positional, keywords)
    else:
        returned = kernel(*positional, **keywords)
    outputs = {f"output {index}": output for index, output in enumerate(tensors_in(returned))}
    ends = [label for label, output in outputs.items() if output.requires_grad and label in case["upstream"]]
    if ends:
        leaves = [tensors[name] for name in case["gradients"]]
        upstream = [case["upstream"][label] for label in ends]
        found = torch.autograd.grad([outputs[label] for label in ends], leaves, upstream, materialize_grads=True)
        outputs |= {f"gradient of {name}": gradient for name, gradient in zip(case["gradients"], found)}
    return outputs | {f"changed {name}": tensor for name, tensor in passed.items()}


def memory_of(tensor, without_its_own):
    """The bytes of the whole buffer in which the tensor lies."""
    memory = tensor.new_empty(0).set_(tensor.untyped_storage().clone())
    if without_its_own:
        memory.as_strided(tensor.shape, tensor.stride(), tensor.storage_offset()).zero_()
    return memory.view(torch.uint8)


def shows(kernel):
    case = torch.load(os.path.join(HERE, "case.pt"), map_location=ABOUT["device"])
    for name in ABOUT["on the host"]:
        case["tensors"][name].data = case["tensors"][name].data.cpu()
    torch.set_deterministic_debug_mode("warn")  # then torch.empty gives NaN
    before = {name: tensor.detach().clone() for name, tensor in case["tensors"].items()}
    if case["earlier"]:
        for name, values in case["earlier"]["tensors"].items():
            case["tensors"][name].detach().copy_(values)
        call(kernel, {**case, **case["earlier"]["call"]})
        for name, values in before.items():
            case["tensors"][name].detach().copy_(values)
    memory = {name: memory_of(tensor, name in case["may change"]) for name, tensor in case["tensors"].items()}
    outputs, wrong = call(kernel, case), False
    for name, tensor in case["tensors"].items():
        if not torch.equal(memory_of(tensor, name in case["may change"]), memory[name]):
            print("it changes", name, "or the memory around it")
            wrong = True
    for label, (exact, allowed) in case["expected"].items():
        got = outputs[label].detach()
        got = (torch.view_as_real(got) if got.is_complex() else got).to(exact.dtype)
        right = got.shape == exact.shape
        if right:
            is_met = (got == exact) | (got.isnan() & exact.isnan())
            right = (is_met | ((got.double() - exact.double()).abs() <= allowed)).all()
        print(label, "got     ", got)
        print(label, "expected", exact)
        wrong = wrong or not right
    print("WRONG" if wrong else "right")
    return wrong


if __name__ == "__main__":
    sys.path.insert(0, os.getcwd())
    if not ABOUT["module"]:
        sys.exit("the kernel cannot be imported by its name; import shows from this file, and pass it the kernel")
    module = importlib.import_module(ABOUT["module"])
    sys.exit(int(shows(functools.reduce(getattr, ABOUT["function"].split("."), module))))
'''
_NOT_IN_ONE_CALL = {Symptom.BIAS, Symptom.OVERWRITTEN, Symptom.DTYPE, Symptom.OUTPUTS, Symptom.SELECTION}


def _call(sample: Sample, tensors: dict[str, torch.Tensor]) -> dict[str, Any]:
    positional, keywords = sample.arguments.changed(tensors).unpacked()
    weights = {name: tensors[name] for name in sample.arguments.weights}
    return {"positional": tuple(positional), "keywords": keywords, "weights": weights}


def _case(failure: Shrunk) -> dict[str, Any]:
    """torch.save keeps strides and offsets, and that two entries are one tensor."""
    sample, earlier, judged, gradients = failure.calls.sample, failure.calls.earlier, failure.judged, failure.gradients
    tensors = sample.arguments.in_layout(sample.layout).tensors
    expected, upstream = {}, {}
    for label, (exact, allowed) in judged.right_answers().items():
        expected[label] = torch.from_numpy(np.array(exact)), torch.from_numpy(np.array(allowed))
        dtype = str(judged.expected[label].dtype)
        if gradients and label.startswith("output") and dtypes.is_float(dtype):
            drawn = upstream_for(label, expected[label][0].to(getattr(torch, dtype)), gradients.seed)
            upstream[label], _ = sample.arguments.placed(UPSTREAM, drawn, sample.layout)
    return {
        **_call(sample, tensors),
        "tensors": tensors,
        "earlier": earlier and {"tensors": earlier.arguments.tensors, "call": _call(earlier, tensors)},
        "gradients": list(gradients.inputs) if gradients else [],
        "upstream": upstream,
        "expected": expected,
        "copied": sorted(gradients.changed & tensors.keys()) if gradients else [],
        "may change": sorted(failure.may_change & tensors.keys()),
    }


def has_a_script(failure: Shrunk) -> bool:
    """Whether one call's values show the failure."""
    result = failure.judged.result
    is_of_the_whole = result.symptoms == (Symptom.VALUE,) and not result.mismatched
    lacks_expected_values = Symptom.SHAPE in result.symptoms or Symptom.PADDED in result.symptoms
    return _NOT_IN_ONE_CALL.isdisjoint(result.symptoms) and not is_of_the_whole and not lacks_expected_values


def write(failure: Shrunk, kernel: Function, device: str, diagnosis: Sequence[str], folder: Path) -> None:
    module, function = getattr(kernel, "__module__", None), getattr(kernel, "__qualname__", "<module>")
    if isinstance(owner := getattr(kernel, "__self__", None), type):  # the `apply` of an autograd function
        module, function = owner.__module__, f"{owner.__qualname__}.{kernel.__name__}"
    is_importable = module != "__main__" and "<" not in function
    about = {
        "check": failure.judged.result.id,
        "module": module if is_importable else None,
        "function": function,
        "device": device,
        "on the host": sorted(failure.calls.sample.arguments.on_the_host),
        "outputs": list(failure.output_names),
        "torch": torch.__version__,
        "diagnosis": list(diagnosis),
    }
    torch.save(_case(failure), folder / "case.pt")
    (folder / "about.json").write_text(json.dumps(about, indent=2) + "\n", encoding="utf-8")
    if has_a_script(failure):
        helpers = "\n\n".join((inspect.getsource(returned), inspect.getsource(places_among)))
        (folder / "repro.py").write_text(_SCRIPT.replace("# HELPERS\n", helpers), encoding="utf-8")
