"""The example arguments that the user gave."""

from __future__ import annotations

import inspect
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch.utils._pytree import tree_leaves, tree_map_only

from ...core import dtypes
from ...core.errors import UsageError
from ...graphs.aten.arrays import as_torch
from ...worker.layouts import order_in_memory
from ...worker.torch_calls import Function
from ...worker.torch_tensors import dtype_name
from .sample import Arguments


def arguments_from(function: Function, examples: Any) -> Arguments:
    """The examples are a tuple of positional arguments, a dictionary of keywords, or one tensor."""
    examples = tree_map_only(np.ndarray, as_torch, examples)
    if isinstance(examples, Mapping):
        arguments = Arguments.of({}, examples)
    else:
        listed_examples = examples if isinstance(examples, (tuple, list)) else [examples]
        arguments = Arguments.of(dict(zip(_parameter_names(function, len(listed_examples)), listed_examples)), {})
    if not arguments.tensors:
        raise UsageError("inputs holds no tensor; give the arguments of one call, as in inputs=(q, k, v)")
    orders = {name: order for name, values in arguments.tensors.items() if (order := order_in_memory(values))}
    on_the_cpu = frozenset(name for name, values in arguments.tensors.items() if values.is_cpu)
    is_mixed = len(on_the_cpu) < len(arguments.tensors)
    return replace(arguments, orders=orders, on_the_host=on_the_cpu if is_mixed else frozenset())


def dtype_of_examples(examples: Any) -> str:
    names = (str(leaf.dtype).removeprefix("torch.") for leaf in tree_leaves(examples) if hasattr(leaf, "dtype"))
    return next((name for name in names if name in dtypes.ALL_FLOATS), "float32")


def _parameter_names(function: Function, count: int) -> list[str]:
    try:
        signature = inspect.signature(function.forward if isinstance(function, torch.nn.Module) else function)
    except ValueError:  # torch's builtins have none
        signature = inspect.Signature()
    names = [name for name, one in signature.parameters.items() if one.kind <= one.POSITIONAL_OR_KEYWORD]
    return [names[index] if index < len(names) else f"input{index}" for index in range(count)]


def in_dtype(examples: Arguments, dtype: str) -> Arguments:
    """The tensors on the CPU. The floats that have the first one's dtype get this one, unless one has it already.

    A module's weights are its parameters themselves, which are cast with the module.
    """
    tensors = {name: values.detach().cpu().contiguous() for name, values in examples.tensors.items()}
    given = {name: tensors[name] for name in examples.given_tensors}
    floats = [values.dtype for values in given.values() if dtype_name(values) in dtypes.ALL_FLOATS]
    wanted = getattr(torch, dtype)
    if floats and wanted not in floats and wanted.is_floating_point:
        tensors |= {name: values.to(wanted) for name, values in given.items() if values.dtype == floats[0]}
    return examples.changed(tensors)
